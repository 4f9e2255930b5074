"""Stock L3 agents' captured requests, through the dispatcher."""

import json

import pytest

from moorage.messaging import wire
from moorage.networks.records import NetworkSpec
from moorage.records import parse
from moorage_rpc import exceptions
from tests.harness import host, result_of
from tests.openstack.l3_agents.stock_agent import (
    EDGE,
    PRIVATE,
    PUBLIC,
    SERVING,
    capture,
    report,
    server,
)


def send(app, captured):
    text = {name: captured.get(name) for name in ("method", "args", "version")} | {"_msg_id": "m"}
    request = wire.read_request(json.dumps(text).encode())
    request.topic = captured["topic"]
    pending = app.dispatcher.prepare(request)
    app.dispatcher.apply([pending])
    return result_of(pending.outcome)


def sync(app, name="net-1", router_ids=None):
    records = send(app, capture("sync_routers.plain", host=name, router_ids=router_ids))
    return {record["id"]: record for record in records}


def ports(app):
    return sorted(
        (port["device_id"], port["fixed_ips"][0]["ip_address"])
        for port in app.call("list_ports")
        if port["device_owner"] in ("network:router_interface", "network:router_gateway")
    )


def networks(app):
    for network in (PUBLIC, PRIVATE):
        app.call("create_network", network=network)


def update(app, router_id, **fields):
    app.call("update_router", router_id=router_id, router=fields)


def floating_ip(app):
    app.call("update_inventory", hosts=[host("compute")])
    app.call("create_floating_ip", network="public", id="f")
    app.call("apply_server", server=server("f"))
    app.settle()


def differences(ours, theirs, path=""):
    """Where our record has a field that neutron-server's lacks, or has with another type."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for name, value in ours.items():
            if name in theirs:
                yield from differences(value, theirs[name], f"{path}.{name}")
            elif value != []:
                yield f"{path}.{name}"
    elif isinstance(ours, list) and isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=False):
            yield from differences(*pair, path)
    elif type(ours) is not type(theirs):
        yield path


@pytest.fixture
def app(make_app):
    app = make_app(l3=SERVING, DEFAULT={"min_l3_agents_per_router": 1})
    assert send(app, capture("report_state.new")) == "new"
    yield app
    assert app.call("audit") == []


def test_an_agents_first_words(make_app):
    app = make_app(l3=SERVING)
    app.routers("r")
    assert send(app, capture("get_host_ha_router_count")) == 0
    assert send(app, capture("report_state.new")) == "new"
    assert send(app, capture("get_router_ids")) == ["r"]
    assert send(app, capture("update_floatingip_statuses")) is None


@pytest.mark.parametrize("name", ["get_router_ids", "sync_routers.plain"])
def test_an_unknown_host_gets_an_error_and_never_an_empty_list(app, name):
    with pytest.raises(exceptions.AgentNotFound):
        send(app, capture(name, host="stranger"))


@pytest.mark.parametrize("agent_type", ["DHCP agent", "Open vSwitch agent", "compute"])
def test_other_agents_are_answered_and_not_recorded(app, agent_type):
    assert send(app, report("other", agent_type, agent_mode=7)) == "alive"
    assert [agent["host"] for agent in app.call("list_agents")] == ["net-1"]
    assert app.events("rpc.error") == []


@pytest.mark.parametrize(
    ("topic", "method", "version", "saying"),
    [
        ("q-l3-plugin", "list_routers", None, "No method"),
        ("q-reports-plugin", "delete_agent", "1.4", "No method"),
        ("q-reports-plugin", "sync_routers", "1.0", "No method"),
        ("moorage", "get_router_ids", "1.0", "No method"),
        ("moorage", "ping", "1.4", "ask for 1.0"),
        ("q-l3-plugin", "get_router_ids", "1.14", "ask for 1.13"),
        ("q-l3-plugin", "get_router_ids", "2.0", "ask for 1.13"),
    ],
)
def test_each_topic_has_its_own_methods_and_version(app, topic, method, version, saying):
    with pytest.raises(exceptions.InvalidRequest, match=saying):
        send(app, {"topic": topic, "method": method, "version": version})


@pytest.mark.parametrize(
    ("kind", "fields"), [("plain", {}), ("gateway", EDGE), ("ha", {"ha": True})]
)
def test_records_are_shaped_as_neutron_servers(app, kind, fields):
    networks(app)
    app.routers("r", **fields)
    floating_ip(app)
    ours, [theirs] = sync(app)["r"], capture(f"sync_routers.{kind}")["reply"]
    assert list(differences(ours, theirs)) == []
    assert all(ours[name] for name in theirs if name.startswith("_") or name == "gw_port")


def test_a_router_is_served_with_its_addresses(app):
    networks(app)
    route = {"destination": "192.0.2.0/24", "nexthop": "10.0.0.9"}
    app.routers("r", **EDGE, routes=[route])
    floating_ip(app)
    record = sync(app)["r"]
    assert [port["fixed_ips"] for port in (record["gw_port"], *record["_interfaces"])] == [
        [{"subnet_id": "out", "ip_address": "203.0.113.2", "prefixlen": 24}],
        [{"subnet_id": "a", "ip_address": "10.0.0.1", "prefixlen": 24}],
    ]
    [floating] = record["_floatingips"]
    assert floating["floating_ip_address"] == "203.0.113.3"
    assert floating["fixed_ip_address"] == "10.0.0.2"
    assert record["routes"] == [route]


def test_a_floating_ip_belongs_to_the_router_of_its_ports_subnet(app):
    networks(app)
    app.routers("r", **EDGE)
    app.routers("other", **EDGE | {"subnet_ids": ["b"]})
    floating_ip(app)
    assert [len(each["_floatingips"]) for each in sync(app).values()] == [0, 1]
    app.call("apply_server", server=server("f", subnet="b"))
    app.settle()
    assert [len(each["_floatingips"]) for each in sync(app).values()] == [1, 0]


def test_a_floating_ip_leads_to_the_first_ipv4_address_of_its_port(app):
    six = {
        "id": "six",
        "cidr": "2001:db8::/64",
        "gateway_ip": "2001:db8::",
        "ipv6_ra_mode": "slaac",
    }
    for network in (PUBLIC, PRIVATE | {"subnets": [six, *PRIVATE["subnets"]]}):
        app.call("create_network", network=network)
    app.routers("r", **EDGE)
    app.routers("other", **EDGE | {"subnet_ids": ["six", "b"]})
    floating_ip(app)
    app.call(
        "create_port", port={"id": "p", "fixed_ips": [{"subnet": s} for s in ("six", "b", "a")]}
    )
    app.call("apply_server", server=server() | {"networks": [{"port": "p", "floating_ip": "f"}]})
    app.settle()
    records = sync(app)
    assert records["r"]["_floatingips"] == []
    assert [each["fixed_ip_address"] for each in records["other"]["_floatingips"]] == ["10.0.1.2"]
    assert records["other"]["_interfaces"][0]["subnets"][0]["ipv6_ra_mode"] == "slaac"
    assert app.call("audit") == []


@pytest.mark.parametrize("fields", [{"gateway_ip": "fe80::1"}, {"ipv6_address_mode": "slaac"}])
def test_a_subnet_with_a_router_elsewhere_takes_a_gateway_but_no_interface(app, fields):
    subnet = {"id": "six", "cidr": "2001:db8::/64"} | fields
    app.call("create_network", network=PUBLIC | {"subnets": [subnet]})
    with pytest.raises(exceptions.InvalidRequest, match="outside"):
        app.routers("r", subnet_ids=["six"])
    app.routers("r", **EDGE | {"subnet_ids": []})
    assert [router for router, _ in ports(app)] == ["r"]


def test_ports_follow_the_routers_updates(app):
    networks(app)
    app.routers("r", **EDGE)
    gateway = sync(app)["r"]["gw_port"]
    update(app, "r", subnet_ids=["b", "b", "unknown"])
    assert ports(app) == [("r", "10.0.1.1"), ("r", "203.0.113.2")]
    assert sync(app)["r"]["gw_port"] == gateway
    with pytest.raises(exceptions.NetworkInUse):
        app.call("delete_network", network="private")
    with pytest.raises(exceptions.PortInUse):
        app.call("delete_port", port=gateway["id"])
    update(app, "r", external_gateway_info=None)
    assert ports(app) == [("r", "10.0.1.1")]
    app.call("delete_router", router_id="r")
    assert ports(app) == []


def test_a_network_may_come_after_its_router_and_go_by_name(app):
    app.routers("r", external_gateway_info={"network_id": "world"}, subnet_ids=["a"])
    assert "gw_port" not in sync(app)["r"]
    app.forget_sent()
    app.call("create_network", network=PUBLIC | {"name": "world"})
    app.call("create_network", network=PRIVATE)
    assert ports(app) == [("r", "10.0.0.1"), ("r", "203.0.113.2")]
    assert app.told("net-1") == [("routers_updated", ["r"])] * 2


def test_an_interface_follows_its_subnets_gateway(app):
    networks(app)
    app.routers("r", subnet_ids=["a"])
    changed = {"subnets": [{"id": "a", "cidr": "10.0.0.0/24", "gateway_ip": "10.0.0.254"}]}
    with app.store.writing() as tx:
        app.components.networks.replace(tx, "private", parse(changed, NetworkSpec))
    assert ports(app) == [("r", "10.0.0.254")]


def test_routers_from_before_the_mode_get_what_they_can(make_app):
    before = make_app(DEFAULT={"min_l3_agents_per_router": 1})
    before.agent("net-1")
    networks(before)
    before.routers("first", **EDGE, ha=True)
    before.routers("second", subnet_ids=["a"], routes=[{"destination": "x", "nexthop": "y"}])
    before.routers("no/name")
    assert ports(before) == []

    app = make_app(l3=SERVING)
    served = sync(app)
    assert list(served) == ["first", "second"]
    assert (served["first"]["ha_vr_id"], served["second"]["routes"]) == (1, [])
    assert ports(app) == [("first", "10.0.0.1"), ("first", "203.0.113.2")]
    update(app, "second", name="still waiting for the subnet")
    app.call("delete_router", router_id="first")
    assert ports(app) == [("second", "10.0.0.1")]
    assert app.call("audit") == []


def test_with_the_mode_off_again_ports_go_and_none_comes(app, make_app):
    networks(app)
    app.routers("r", **EDGE)
    after = make_app()
    update(after, "r", subnet_ids=["b"])
    assert ports(after) == [("r", "203.0.113.2")]
    after.call("delete_router", router_id="r")
    assert ports(after) == []


@pytest.mark.parametrize(
    ("fields", "saying"),
    [
        ({"id": ".."}, "needs an id"),
        ({"id": "a/b"}, "needs an id"),
        ({"subnet_ids": ["a"]}, "gateway address of the subnet a is in use by first"),
        ({"subnet_ids": ["bare"]}, "no gateway address"),
        ({"subnet_ids": ["b", "wide"]}, "10.0.0.0/16 overlaps 10.0.1.0/24"),
        ({"subnet_ids": ["twin"]}, "ambiguous"),
        ({"external_gateway_info": {"network_id": "private"}}, "not external"),
        ({"external_gateway_info": {"network_id": "full"}}, "is full"),
        ({"external_gateway_info": {"enable_snat": "no"}}, "enable_snat"),
        ({"routes": [{"destination": "10.9.0.0/24", "nexthop": "::1"}]}, "same IP version"),
    ],
)
def test_what_an_agent_could_not_build_is_refused(app, fields, saying):
    networks(app)
    odd = [
        {"id": "bare", "name": "twin", "cidr": "10.5.0.0/24", "gateway_ip": None},
        {"id": "wide", "name": "twin", "cidr": "10.0.0.0/16"},
    ]
    app.call("create_network", network={"subnets": odd})
    full = {"id": "full", "external": True, "subnets": [{"cidr": "192.0.2.0/30"}]}
    app.call("create_network", network=full)
    app.routers("first", subnet_ids=["a"], external_gateway_info={"network_id": "full"})
    before = ports(app)
    with pytest.raises(exceptions.MoorageError, match=saying):
        app.call("create_routers", routers=[{"id": "r"} | fields])
    assert (list(app.bindings()), ports(app)) == (["first"], before)


def test_a_router_that_is_down_or_allocating_is_left_out(app):
    app.routers("up")
    app.routers("down", admin_state_up=False)
    app.routers("early", status="ALLOCATING")
    assert send(app, capture("get_router_ids")) == list(sync(app)) == ["up"]
    assert sync(app, router_ids=["down", "gone"]) == {}


def test_a_distributed_router_is_served_as_a_central_one(app):
    send(app, report("snat", agent_mode="dvr_snat"))
    app.routers("r", distributed=True)
    assert sync(app, "snat")["r"]["distributed"] is False


def test_a_full_sync_leaves_a_router_that_was_unbound_by_hand(app):
    app.routers("r")
    app.call("router_removed_from_agent", router_id="r", host="net-1")
    assert send(app, capture("get_router_ids")) == []


def test_vrrp_ids_are_stable_and_unique_in_a_project(app):
    def vr_ids(name="net-1"):
        return {key: record["ha_vr_id"] for key, record in sync(app, name).items()}

    app.routers("a", "b", ha=True, project_id="p")
    app.routers("c", ha=True, project_id="q")
    app.call("delete_router", router_id="a")
    update(app, "b", name="renamed")
    send(app, report("net-2"))
    assert vr_ids() == vr_ids("net-2") == {"b": 2, "c": 1}
    app.routers("d", ha=True, project_id="p")
    with pytest.raises(exceptions.InvalidRequest, match="admin_state_up to false first"):
        update(app, "c", project_id="p")
    update(app, "c", admin_state_up=False)
    update(app, "c", project_id="p", admin_state_up=True)
    assert vr_ids() == {"b": 2, "c": 3, "d": 1}


def test_a_project_has_room_for_254_ha_routers(app):
    app.routers(*(f"r{number}" for number in range(254)), ha=True)
    with pytest.raises(exceptions.Conflict, match="VRRP ids"):
        app.routers("more", ha=True)


def test_a_replicas_state_is_kept_until_its_machine_restarts(app):
    app.routers("r", ha=True)
    send(app, capture("update_ha_routers_states", host="net-1", states={"r": "active"}))
    assert sync(app)["r"]["_ha_state"] == "active"
    assert send(app, capture("get_host_ha_router_count")) == 1
    send(app, capture("update_all_ha_network_port_statuses"))
    assert sync(app)["r"]["_ha_state"] == "standby"


@pytest.mark.parametrize(
    ("counts", "syncs_at"),
    [
        pytest.param([3] * 4, [], id="in-step"),
        pytest.param([0, 1, 2, 3], [], id="at-work"),
        pytest.param([2] * 9, [2, 4, 8], id="stuck"),
        pytest.param([4, 3, 4, 4], [4], id="a-removal-was-lost"),
    ],
)
def test_an_agent_that_missed_a_cast_is_asked_to_sync(app, counts, syncs_at):
    app.routers("a", "b", "c")
    answers = [send(app, report("net-1", routers=count)) for count in counts]
    assert [n for n, answer in enumerate(answers, 1) if answer == "revived"] == syncs_at


def test_a_missed_cast_is_noticed_while_other_routers_come(app):
    answers = []
    for running, name in enumerate("ab"):  # always one too few
        app.routers(name)
        answers.append(send(app, report("net-1", routers=running)))
    assert answers == ["alive", "revived"]


def test_a_count_that_is_no_number_costs_no_heartbeat(app):
    app.routers("r")
    assert [send(app, report("net-1", routers=odd)) for odd in ("x", "x", None)] == ["alive"] * 3


def is_held(app, name):
    try:
        send(app, capture("get_router_ids", host=name))
        sync(app, name)
    except exceptions.WrongDatabase:
        return True
    return False


def test_an_agent_that_comes_with_routers_gets_no_sync_until_the_database_is_accepted(app):
    send(app, report("old", routers=40))
    app.routers("a", "b")
    assert {send(app, report("old", routers=count)) for count in (40, 40, 0, 0)} == {"alive"}
    assert is_held(app, "old")
    assert app.bindings() == {"a": ["net-1"], "b": ["net-1"]}
    assert "moorage db accept" in str(app.call("show_status")["stuck"])
    assert app.call("accept_database") == ["old"]
    assert [send(app, report("old", routers=40)) for _ in range(2)] == ["alive", "revived"]
    assert not is_held(app, "old")


def test_a_deleted_agent_that_returns_is_told_to_drop_its_routers(app):
    app.routers("a")
    app.call("delete_agent", agent_id=app.call("list_agents")[0]["id"])
    assert send(app, report("net-1", routers=1)) == "new"
    assert not is_held(app, "net-1")


@pytest.mark.parametrize(("running", "held"), [(1, False), (2, True)])
def test_a_restored_backup_takes_no_newer_router_from_an_agent(app, running, held):
    app.routers("a")
    app.database.now += 3600
    send(app, report("net-1", routers=running))
    assert is_held(app, "net-1") == held
    send(app, report("net-1", routers=1))  # it was only a removal that the agent had yet to hear of
    assert not is_held(app, "net-1")


def test_a_router_that_is_down_only_for_a_moment_is_still_rebuilt(app):
    app.routers("r")
    app.forget_sent()
    update(app, "r", admin_state_up=False)
    update(app, "r", admin_state_up=True, ha=True)
    told = app.told("net-1")
    assert told[0] == ("router_removed_from_agent", {"router_id": "r"})
    assert told[-1] == ("routers_updated", ["r"])


def test_only_a_gateway_lists_the_other_subnets_of_its_network(app):
    second = {"id": "more", "cidr": "198.51.100.0/24"}
    app.call("create_network", network=PUBLIC | {"subnets": [*PUBLIC["subnets"], second]})
    app.call("create_network", network=PRIVATE)
    app.routers("r", **EDGE)
    record = sync(app)["r"]
    assert [each["id"] for each in record["gw_port"]["extra_subnets"]] == ["more"]
    assert record["_interfaces"][0]["extra_subnets"] == []
