"""What Nova and Neutron are asked for."""

import pytest

from moorage_rpc.exceptions import Conflict, InvalidRequest
from tests.openstack.servers.fake import IMAGES

VOLUME = {"source_type": "volume", "destination_type": "volume", "delete_on_termination": False}
LOCAL = {"destination_type": "local", "delete_on_termination": True}


def test_nova_gets_the_devices_the_password_and_the_display_name(site):
    mapping = [{"volume_id": "v", "boot_index": -1}, {"swap_size": 512}]
    fields = {"admin_pass": "pw1", "disk_config": "MANUAL", "display_name": "member"}
    made = site.cloud.all["servers"][site.apply(block_device_mapping_v2=mapping, **fields)["id"]]
    assert [made[key] for key in ("adminPass", "OS-DCF:diskConfig", "name")] == [*fields.values()]
    assert made["block_device_mapping_v2"] == [
        LOCAL | {"source_type": "image", "uuid": IMAGES["plain"], "boot_index": 0},
        VOLUME | {"uuid": "v", "boot_index": -1},
        LOCAL
        | {"source_type": "blank", "guest_format": "swap", "volume_size": 512, "boot_index": -1},
    ]
    with pytest.raises(Conflict, match="volume v belongs to"):
        site.ask(name="db", block_device_mapping_v2=mapping)


def test_a_server_that_boots_from_a_volume_has_no_image(site):
    fields = {"image": None, "block_device_mapping_v2": [{"image": "other", "volume_size": 5}]}
    made = site.cloud.all["servers"][site.apply(**fields)["id"]]
    root = {"source_type": "image", "uuid": IMAGES["other"], "volume_size": 5, "boot_index": 0}
    assert ("imageRef" in made, made["block_device_mapping_v2"]) == (False, [VOLUME | root])
    with pytest.raises(InvalidRequest, match="lose the server's volumes"):
        site.ask(**fields, flavor="huge")


def test_what_the_back_end_cannot_do_is_refused_at_once(site):
    doomed = {"volume_id": "v", "boot_index": -1, "delete_on_termination": True}
    item = {"network": "front", "fixed_ip": "2001:db8::9", "floating_ip": "f1"}
    for fields, words in [
        ({"key_name": "k", "public_key": "ssh-rsa A"}, "public_key"),
        ({"security_group_rules": {"web": []}}, "security_group_rules"),
        ({"block_device_mapping_v2": [doomed]}, "delete_on_termination"),
        ({"networks": [item]}, "must lead to an IPv4 address"),
    ]:
        with pytest.raises(InvalidRequest, match=words):
            site.ask(**fields)


def test_a_floating_ip_leads_to_an_ipv4_address(site):
    dual, floating = {"network": "dual"}, {"floating_ip": "f1"}
    site.tenant.create(
        "port", "six", network_id=site.tenant.network("dual", "2001:db8::/64", "10.7.0.0/24")
    )
    assert ":" in site.apply([dual])["nics"][0]["ip_address"]
    for item in ({"subnet": "dual-0"}, {"port": "six"}):
        assert "must lead to an IPv4 address" in site.apply([item | floating])["fault"]
    assert site.apply([dual | floating])["nics"][0]["ip_address"] == "10.7.0.2"
    port = site.cloud.all["ports"][site.tenant.ids["six"]]
    port["fixed_ips"].append({"subnet_id": site.tenant.ids["dual-1"], "ip_address": "10.7.0.9"})
    assert site.apply([{"port": "six"} | floating])["nics"][0]["ip_address"] == "10.7.0.9"
    assert site.tenant.floating_ips()[site.tenant.ids["f1"]]["fixed_ip_address"] == "10.7.0.9"
