import pytest

from moorage_rpc import exceptions as errors

MAC = "02:00:00:00:00:01"
INNER = {"id": "n", "subnets": [{"id": "s", "cidr": "10.0.0.0/24"}]}
PORT = {"id": "p", "network": "n", "fixed_ip": "10.0.0.9", "mac_address": MAC}
OUTER = {
    "id": "out",
    "name": "twin",
    "external": True,
    "subnets": [{"cidr": "2001:db8::/64"}, {"cidr": "203.0.113.0/24"}],
}
CREATIONS = [
    ("create_network", {"network": INNER}),
    ("create_network", {"network": OUTER}),
    ("create_network", {"network": {"id": "bare", "name": "twin"}}),
    ("create_port", {"port": PORT}),
    ("create_floating_ip", {"network": "out", "id": "f"}),
]


@pytest.fixture
def made(app):
    return [app.call(method, **arguments) for method, arguments in CREATIONS]


def listings(app):
    return [app.call(f"list_{kind}") for kind in ("networks", "ports", "floating_ips")]


def port(**fields):
    return "create_port", {"port": {"network": "n", **fields}}


def test_creating_the_same_again_changes_nothing(app, made):
    before = listings(app)
    assert [app.call(method, **arguments) for method, arguments in CREATIONS] == made
    assert listings(app) == before


def test_a_floating_ip_prefers_ipv4(made):
    assert made[-1]["floating_ip_address"] == "203.0.113.2"


def test_an_empty_address_or_mac_counts_as_absent(app, made):
    created = app.call("create_port", port={"network": "n", "fixed_ip": "", "mac_address": ""})
    assert created["fixed_ips"] == [{"subnet_id": "s", "ip_address": "10.0.0.2"}]


REFUSALS = {
    "other-network": ("create_network", {"network": {"id": "n"}}, errors.NetworkExists),
    "subnet-id-taken": ("create_network", {"network": INNER | {"id": "m"}}, errors.NetworkExists),
    "other-address": (*port(id="p", fixed_ip="10.0.0.8"), errors.PortExists),
    "other-groups": (*port(id="p", security_groups=["web"]), errors.PortExists),
    "address-taken": (*port(fixed_ip="10.0.0.9"), errors.IpAddressInUse),
    "mac-taken": (*port(mac_address=MAC.replace(":", "-")), errors.MacAddressInUse),
    "no-subnet": (*port(network="bare"), errors.InvalidRequest),
    "ambiguous-name": (*port(network="twin"), errors.InvalidRequest),
    "not-external": ("create_floating_ip", {"network": "n"}, errors.InvalidRequest),
    "has-a-port": ("delete_network", {"network": "n"}, errors.NetworkInUse),
    "has-a-floating-ip": ("delete_network", {"network": "out"}, errors.NetworkInUse),
    "unnamed-network": ("delete_network", {"network": ""}, errors.NetworkNotFound),
    "unnamed-port": ("delete_port", {"port": ""}, errors.PortNotFound),
    "no-floating-ip": ("delete_floating_ip", {"id": "x"}, errors.FloatingIpNotFound),
}


@pytest.mark.parametrize(("method", "arguments", "error"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_changes_nothing(app, made, method, arguments, error):
    before = listings(app)
    with pytest.raises(error):
        app.call(method, **arguments)
    assert listings(app) == before


def test_what_is_no_longer_used_can_be_deleted(app, made):
    app.call("delete_port", port="p")
    app.call("delete_floating_ip", id="f")
    for network in ("n", "out", "twin"):
        app.call("delete_network", network=network)
    assert listings(app) == [[], [], []]
