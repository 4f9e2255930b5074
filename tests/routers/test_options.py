"""Neutron's options that decide where a router goes."""

import pytest

from moorage_rpc import exceptions
from tests.routers.watch import Watch

IN_THE_WEST = {
    "router_scheduler_driver": "az_least_routers",
    "default_availability_zones": ["west"],
    "agent_down_time": 10,
}


def open_agents(app):
    return {each["host"] for each in app.call("list_agents") if each["admin_state_up"]}


@pytest.fixture
def west(make_app):
    """Four routers without hints, two agents in the default zone, and two outside it."""
    app = make_app(DEFAULT=IN_THE_WEST | {"default_availability_zone": "west"})
    watch = Watch(app, "ab")
    app.agent("east-1", zone="east")
    app.agent("east-2", zone="east")
    app.routers("r0", "r1", "r2", "r3")
    assert watch.loads() == [2, 2]
    return watch


def test_a_routers_own_hints_win_over_the_default_zones(west):
    west.app.routers("own", availability_zone_hints=["east"])
    assert west.app.bindings()["own"] == ["east-1"]


def test_an_agent_outside_the_default_zones_takes_nothing_when_it_syncs(west):
    west.app.call("router_removed_from_agent", router_id="r0", host="a")
    assert west.app.call("auto_schedule_routers", host="east-1") == []
    assert west.app.call("auto_schedule_routers", host="b") == ["r0"]


def test_maintenance_keeps_to_the_default_zones(west):
    assert west.app.call("rebalance_routers", dry_run=True) == []
    west.app.call("drain_agent", host="a")
    west.app.settle()
    assert west.loads() == [0, 4]


def test_failover_keeps_to_the_default_zones(west):
    west.silent.add("a")
    for _ in range(12):
        west.app.agent("east-1", zone="east")
        west.app.agent("east-2", zone="east")
        west.run(1)
    assert west.loads() == [0, 4]


def test_new_l3_agents_can_start_closed(make_app):
    app = make_app(DEFAULT={"enable_new_agents": False})
    app.routers("r")
    agent_id = app.agent("a")
    app.agent("compute", "compute")
    assert (open_agents(app), app.bindings()) == ({"compute"}, {"r": []})
    app.call("update_agent", agent_id=agent_id, admin_state_up=True)
    app.agent("a")
    assert (open_agents(app), app.bindings()) == ({"a", "compute"}, {"r": ["a"]})


def test_a_closed_agent_can_be_allowed_routers_by_hand_only(make_app):
    app = make_app(DEFAULT={"enable_services_on_agents_with_admin_state_down": True})
    app.call("update_agent", agent_id=app.agent("a"), admin_state_up=False)
    app.routers("r", "other")
    app.call("router_added_to_agent", router_id="r", host="a")
    assert app.bindings() == {"r": ["a"], "other": []}


def test_routers_can_be_distributed_by_default(make_app):
    app = make_app(DEFAULT={"router_distributed": True})
    app.agent("a")
    app.agent("snat", agent_mode="dvr_snat")
    app.routers("r0", "r1")
    app.routers("plain", distributed=False)
    app.call("update_router", router_id="plain", router={"name": "renamed"})
    assert app.bindings() == {"r0": ["snat"], "r1": ["snat"], "plain": ["a"]}


def test_distributed_routers_can_be_turned_off(make_app):
    app = make_app(DEFAULT={"enable_dvr": False})
    app.routers("r")
    with pytest.raises(exceptions.InvalidRequest, match="enable_dvr"):
        app.call("update_router", router_id="r", router={"distributed": True})


def test_a_maximum_of_one_replica_needs_no_minimum(make_app):
    app = make_app(DEFAULT={"max_l3_agents_per_router": 1})
    app.agent("a")
    app.routers("r", ha=True)
    assert app.bindings() == {"r": ["a"]}


def test_snat_can_be_off_for_new_gateways(make_app):
    gateway = {"network_id": "public"}
    make_app().routers("old", external_gateway_info=gateway)
    app = make_app(DEFAULT={"enable_snat_by_default": False})
    app.routers("new", "new", external_gateway_info=gateway)
    app.call("update_router", router_id="old", router={"name": "renamed"})
    found = {each["id"]: each["external_gateway_info"] for each in app.call("list_routers")}
    assert found == {"old": gateway, "new": gateway | {"enable_snat": False}}


def test_ovn_is_refused_by_name(make_app):
    with pytest.raises(exceptions.InvalidConfiguration, match="service_plugins: with ovn-router"):
        make_app(DEFAULT={"service_plugins": ["qos", "ovn-router"]})
