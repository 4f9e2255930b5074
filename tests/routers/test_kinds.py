"""Plain, HA, distributed and distributed HA routers."""

import pytest

from moorage.networks.records import Location
from moorage_rpc import exceptions
from tests.harness import host
from tests.routers.watch import Watch


def agents(app, hosts, **settings):
    return [app.agent(host, **settings) for host in hosts]


def hosting(app, router_id="r"):
    return app.call("list_l3_agents_hosting_router", router_id=router_id)["agents"]


@pytest.mark.parametrize(
    ("kind", "hosts"),
    [
        pytest.param({}, ["legacy"], id="plain"),
        pytest.param({"ha": True}, ["legacy", "snat1", "snat2"], id="HA"),
        pytest.param({"distributed": True}, ["snat1"], id="distributed"),
        pytest.param({"distributed": True, "ha": True}, ["snat1", "snat2"], id="distributed HA"),
    ],
)
def test_each_kind_goes_to_the_agents_whose_mode_suits_it(app, kind, hosts):
    app.agent("dvr", agent_mode="dvr")
    app.agent("legacy")
    agents(app, ["snat1", "snat2"], agent_mode="dvr_snat")
    app.routers("r", **kind)
    assert app.bindings()["r"] == app.call("get_hosts_to_notify", router_id="r") == hosts
    assert [bool(agent["ha_port"]) for agent in hosting(app)] == ["ha" in kind] * len(hosts)


@pytest.mark.parametrize(
    ("hosts", "most", "replicas"), [("a", 3, 0), ("ab", 3, 2), ("abcd", 3, 3), ("abcde", 0, 5)]
)
def test_an_ha_router_gets_between_the_minimum_and_the_maximum(make_app, hosts, most, replicas):
    app = make_app(DEFAULT={"max_l3_agents_per_router": most, "l3_ha": True})
    agents(app, hosts)
    app.routers("r")
    assert [agent["binding_index"] for agent in hosting(app)] == list(range(1, replicas + 1))


def test_a_sync_fills_the_gap_and_only_a_hand_goes_beyond_the_maximum(app):
    agents(app, "abcde")
    app.routers("r", ha=True)
    app.call("router_removed_from_agent", router_id="r", host="b")
    assert [app.call("auto_schedule_routers", host=host) for host in "de"] == [["r"], []]
    app.call("router_added_to_agent", router_id="r", host="e")
    assert {a["binding_index"]: a["host"] for a in hosting(app)} == dict(enumerate("adce", 1))


def test_a_sync_does_not_start_an_ha_router_whose_zones_have_too_few_agents(make_app):
    app = make_app(DEFAULT={"router_scheduler_driver": "az_least_routers"})
    for name in "ab":
        app.agent(name, zone=name)
    app.routers("r", ha=True, availability_zone_hints=["a"])
    assert app.call("auto_schedule_routers", host="a") == []


def test_a_project_has_one_ha_network_for_as_long_as_it_needs_it(app):
    agents(app, "ab")
    app.routers("r", "s", ha=True, project_id="p")
    app.routers("t", ha=True, project_id="q")
    ports = [agent["ha_port"] for name in "rs" for agent in hosting(app, name)]
    assert len({port["network_id"] for port in ports}) == 1
    assert len({port["ip_address"] for port in ports}) == 4
    left = []
    for name in "rst":
        app.call("delete_router", router_id=name)
        left.append((len(app.call("list_networks")), len(app.call("list_ports"))))
    assert left == [(2, 4), (1, 2), (0, 0)]


def test_a_full_ha_network_refuses_the_router_whole(make_app):
    app = make_app(DEFAULT={"l3_ha_net_cidr": "169.254.0.0/30"})
    agents(app, "abc")
    with pytest.raises(exceptions.Conflict):
        app.routers("r", ha=True)
    assert (app.bindings(), app.call("list_ports")) == ({}, [])


@pytest.mark.parametrize(("dead", "kept"), [("", "b"), ("b", "a")])
def test_a_router_that_stops_being_ha_keeps_its_active_replica_if_that_lives(make_app, dead, kept):
    app = make_app(DEFAULT={"agent_down_time": 10})
    watch = Watch(app, "abc")
    app.routers("r", ha=True)
    app.call("update_ha_routers_states", host="b", states={"r": "active"})
    watch.kill(dead)
    app.call("update_router", router_id="r", router={"ha": False})
    assert (app.bindings(), app.call("list_ports")) == ({"r": [kept]}, [])
    assert app.told("c")[-1] == ("router_removed_from_agent", {"router_id": "r"})


def test_a_router_that_becomes_ha_gains_replicas(app):
    agents(app, "abc")
    app.routers("r")
    app.call("update_router", router_id="r", router={"ha": True})
    assert [agent["host"] for agent in hosting(app) if agent["ha_port"]] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("server_host", "cast", "synced"),
    [("a", "routers_updated", ["r"]), ("b", "router_removed_from_agent", [])],
)
def test_a_distributed_router_stays_where_a_server_needs_it(app, server_host, cast, synced):
    agents(app, "ab", agent_mode="dvr_snat")
    network = app.call(
        "create_network", network={"name": "n", "subnets": [{"cidr": "10.0.0.0/24"}]}
    )
    with app.store.writing() as tx:
        app.components.ports.add(tx, Location(network["id"]), name="", host=server_host)
    app.routers("r", distributed=True, subnet_ids=[network["subnets"][0]["id"]])
    app.call("router_removed_from_agent", router_id="r", host="a")
    assert app.told("a")[-1][0] == cast
    assert [router["id"] for router in app.call("sync_routers", host="a")] == synced
    assert app.call("get_hosts_to_notify", router_id="r") == [server_host]


def test_a_distributed_router_follows_the_first_server_in_and_the_last_one_out(app):
    app.call("update_inventory", hosts=[host("cmp")])
    app.agent("cmp", agent_mode="dvr")
    network = app.call(
        "create_network", network={"name": "n", "subnets": [{"cidr": "10.0.0.0/24"}]}
    )
    app.routers("r", distributed=True, subnet_ids=[network["subnets"][0]["id"]])
    flavor = {"vcpus": 1, "memory_mb": 1, "root_gb": 1}
    for name in "ab":
        app.call(
            "apply_server", server={"name": name, "flavor": flavor, "networks": [{"network": "n"}]}
        )
        app.settle()
    for name in "ab":
        assert app.told("cmp") == [("routers_updated", ["r"])]
        app.call("delete_server", name=name)
        app.settle()
    assert app.told("cmp")[1:] == [("router_removed_from_agent", {"router_id": "r"})]
