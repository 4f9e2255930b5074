"""Floating IPs, SLAAC and ports with several addresses, on a network with both IP versions."""

import pytest

from moorage_rpc.exceptions import InvalidRequest
from tests.servers.rig import spec, with_mac

DUAL, FLOATING = {"network": "dual"}, {"floating_ip": "f1"}
SUBNETS = [
    {"id": "v6", "cidr": "2001:db8:7::/64"},
    {"id": "v4", "cidr": "10.7.0.0/30"},  # room for one port
    {"id": "auto", "cidr": "2001:db8:8::/64", "ipv6_address_mode": "slaac"},
]


@pytest.fixture(autouse=True)
def dual(site):
    site.call("create_network", network={"id": "dual", "subnets": SUBNETS})


def addresses(server):
    return [nic["ip_address"] for nic in server["nics"]]


def test_an_item_gets_ipv4_for_its_floating_ip_or_fails(site):
    assert addresses(site.apply([DUAL, DUAL | FLOATING])) == ["2001:db8:7::2", "10.7.0.2"]
    assert "is full" in site.apply([DUAL | {"floating_ip": "f2"}], name="db")["fault"]


def test_an_ipv6_port_is_not_kept_for_a_floating_ip(site):
    site.apply([DUAL])
    plan = site.call("plan_server", server=spec([DUAL | FLOATING]))
    assert [port["action"] for port in plan["ports"]] == ["create", "delete"]
    assert addresses(site.apply([DUAL | FLOATING])) == ["10.7.0.2"]
    site.check()


def test_the_item_with_a_floating_ip_takes_the_ipv4_port(site):
    site.apply([{"subnet": "v4"}, {"subnet": "v6"}])
    assert addresses(site.apply([DUAL, DUAL | FLOATING])) == ["2001:db8:7::2", "10.7.0.2"]


def test_an_item_with_no_ipv4_address_is_refused(site):
    site.call("create_port", port={"id": "p", **DUAL})
    for item, place in [
        ({"network": "six"}, "network six"),
        ({"subnet": "v6"}, "subnet v6"),
        (DUAL | {"fixed_ip": "2001:db8:7::9"}, "subnet of 2001:db8:7::9"),
        ({"port": "p"}, "port p"),
    ]:
        for method in ("apply_server", "plan_server"):
            with pytest.raises(InvalidRequest, match=f"IPv4 address, and the {place} has none"):
                site.call(method, server=spec([item | FLOATING]))


def test_a_supplied_port_shows_all_its_addresses_and_is_present_in_their_subnets(site):
    port = {"id": "p", "fixed_ips": [{"subnet": "v6"}, {"subnet": "v4"}]}
    fixed_ips = site.call("create_port", port=port)["fixed_ips"]
    server = site.apply([{"port": "p", "subnet": "v4"} | FLOATING])
    [nic] = server["nics"]
    assert (nic["ip_address"], nic["fixed_ips"]) == ("10.7.0.2", fixed_ips)
    assert site.compute.last_built["nics"] == [nic]
    assert len(site.app.components.ports.on_host[server["host"], "v4"]) == 1


def test_a_slaac_address_follows_a_new_mac_and_a_rollback(site):
    item = {"subnet": "auto"}
    old = site.apply([item])
    assert site.apply([with_mac(**item)], image="broken")["nics"] == old["nics"]
    [nic] = site.apply([with_mac(**item)])["nics"]
    assert (nic["port_id"], nic["ip_address"]) == (
        old["nics"][0]["port_id"],
        "2001:db8:8::ff:fe00:1",
    )
    first, second = addresses(site.apply([item | {"tag": "x"}, with_mac(**item) | {"tag": "y"}]))
    assert (first.startswith("2001:db8:8:0:f816:3eff:"), second) == (True, nic["ip_address"])
    site.check()
