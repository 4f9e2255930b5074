"""What an item of `networks` may say, and what it gets."""

import pytest

from moorage_rpc import exceptions as errors
from tests.harness import host
from tests.servers.rig import MAC, Site, spec, with_mac

FRONT = {"network": "front"}


def extra(**properties):
    return FRONT | {"port_extra_properties": properties}


INVALID = {
    "empty": ({}, "needs network"),
    "unknown-key": (FRONT | {"colour": "red"}, "colour"),
    "network-and-uuid": (FRONT | {"uuid": "front"}, "uuid"),
    "subnet-elsewhere": (FRONT | {"subnet": "back-0"}, "subnet back-0"),
    "no-address": (FRONT | {"fixed_ip": "ten"}, "fixed_ip"),
    "address-outside-network": (FRONT | {"fixed_ip": "10.1.0.5"}, "fixed_ip"),
    "address-outside-subnet": ({"subnet": "front-0", "fixed_ip": "10.0.1.5"}, "fixed_ip"),
    "address-of-other-version": (FRONT | {"fixed_ip": "::a00:5"}, "fixed_ip"),
    "broadcast": (FRONT | {"fixed_ip": "10.0.0.255"}, "fixed_ip"),
    "port-and-address": ({"port": "mine", "fixed_ip": "10.1.0.99"}, "fixed_ip"),
    "port-and-extra": ({"port": "mine", "port_extra_properties": {"a": 1}}, "port_extra"),
    "port-elsewhere": (FRONT | {"port": "mine"}, "port mine"),
    "extra-network": (extra(network_id="back"), "network_id"),
    "extra-addresses": (extra(fixed_ips=[]), "fixed_ips"),
    "extra-groups": (extra(security_groups=[]), "security_groups"),
    "extra-in-value-specs": (extra(value_specs={"fixed_ips": []}), "fixed_ips"),
    "multicast-mac": (extra(mac_address="01:00:00:00:00:01"), "mac_address"),
    "allocate-beside-others": ({"allocate_network": "auto"}, "only item"),
}


@pytest.mark.parametrize(("item", "words"), INVALID.values(), ids=INVALID)
def test_an_invalid_item_is_named_and_creates_nothing(site, item, words):
    with pytest.raises(errors.InvalidRequest, match=words) as caught:
        site.ask([{"network": "back"}, item])
    assert "networks[1]" in str(caught.value)
    assert site.call("list_servers") == []
    site.check()


@pytest.mark.parametrize(
    ("item", "error"),
    [
        ({"network": "x"}, errors.NetworkNotFound),
        ({"subnet": "x"}, errors.SubnetNotFound),
        ({"port": "x"}, errors.PortNotFound),
        (FRONT | {"floating_ip": "x"}, errors.FloatingIpNotFound),
        ({"network": "back", "fixed_ip": "10.1.0.99"}, errors.IpAddressInUse),
        ({"network": "public", "fixed_ip": "203.0.113.2"}, errors.IpAddressInUse),
    ],
    ids=str,
)
def test_what_is_missing_or_taken_is_refused(site, item, error):
    with pytest.raises(error, match=r"networks\[0\]"):
        site.ask([item])


@pytest.mark.parametrize(
    ("item", "error"),
    [
        ({"port": "mine"}, errors.PortInUse),
        (FRONT | {"fixed_ip": "10.0.0.7"}, errors.IpAddressInUse),
        (FRONT | {"floating_ip": "f1"}, errors.FloatingIpInUse),
        (with_mac(network="front"), errors.MacAddressInUse),
    ],
    ids=["port", "address", "floating-ip", "mac"],
)
def test_one_item_has_a_thing_from_the_moment_of_the_request(site, item, error):
    with pytest.raises(errors.InvalidRequest, match="given twice"):
        site.ask([item, item])
    site.ask([item])
    for _ in ("queued", "built"):
        with pytest.raises(error):
            site.ask([item], name="rival")
        site.app.settle()
    site.delete()
    assert site.apply([item], name="rival")["status"] == "ACTIVE"


def test_a_supplied_port_cannot_go_with_security_groups(site):
    with pytest.raises(errors.InvalidRequest, match="security_groups"):
        site.ask([{"port": "mine"}], security_groups=["web"])


def test_an_owned_port_cannot_be_supplied(site):
    site.apply([FRONT])
    for name in ("web", "rival"):
        with pytest.raises(errors.PortInUse):
            site.ask([{"port": "web-port-0"}], name=name)


ADDRESSES = {
    "absent": (None, []),
    "empty": ([], []),
    "none": ([{"allocate_network": "none"}], []),
    "oldest-subnet": ([FRONT], ["10.0.0.2"]),
    "old-name": ([{"uuid": "back"}], ["10.1.0.2"]),
    "subnet-alone": ([{"subnet": "front-1"}], ["10.0.1.2"]),
    "address-picks-subnet": ([FRONT | {"fixed_ip": "10.0.1.9"}], ["10.0.1.9"]),
    "later-item-has-its-address": (
        [FRONT, FRONT | {"fixed_ip": "10.0.0.2"}],
        ["10.0.0.3", "10.0.0.2"],
    ),
    "ipv6": ([{"network": "six", "fixed_ip": "2001:DB8:0::0A"}], ["2001:db8::a"]),
    "supplied": ([{"port": "mine"}], ["10.1.0.99"]),
}


@pytest.mark.parametrize(("items", "addresses"), ADDRESSES.values(), ids=ADDRESSES)
def test_addresses(site, items, addresses):
    server = site.apply(items)
    assert (server["status"], [n["ip_address"] for n in server["nics"]]) == ("ACTIVE", addresses)
    site.check()


def test_an_owned_port_takes_its_name_groups_and_properties(site):
    items = [FRONT, extra(mac_address=MAC, value_specs={"qos": "q"})]
    _, nic = site.apply(items, security_groups=["web"])["nics"]
    port = site.ports()[nic["port_id"]]
    assert (port["name"], port["security_groups"]) == ("web-port-1", ["web"])
    assert (port["mac_address"], port["qos"]) == (MAC, "q")


def test_an_allocated_network_is_chosen_once(app):
    def apply(name):
        app.call("apply_server", server=spec([{"allocate_network": "auto"}], name))
        app.settle()
        return app.call("show_server", name=name)["nics"]

    app.call("update_inventory", hosts=[host("a")])
    app.call("create_network", network={"id": "only", "subnets": [{"cidr": "10.0.0.0/24"}]})
    [nic] = apply("web")
    app.call("create_network", network={"id": "later"})
    assert nic["network_id"] == "only"
    assert apply("web") == [nic]
    with pytest.raises(errors.InvalidRequest, match="ambiguous"):
        apply("other")


def test_a_network_is_allocated_where_there_is_none(app):
    app.call("apply_server", server=spec([{"allocate_network": "auto"}]))
    assert [network["name"] for network in app.call("list_networks")] == ["auto_allocated_network"]


def test_nova_network_has_floating_ips_but_not_neutrons_keys(make_app):
    site = Site(make_app, servers={"backend": "nova_network"})
    for item in ({"subnet": "front-0"}, {"port": "mine"}, extra(qos="q")):
        with pytest.raises(errors.InvalidRequest, match=f"has no {list(item)[-1]}"):
            site.ask([item])
    assert site.apply([FRONT | {"floating_ip": "f1"}])["nics"][0]["floating_ip"] == "203.0.113.2"
