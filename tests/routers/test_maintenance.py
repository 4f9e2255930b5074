import random

import pytest

from tests.routers.watch import Watch


def test_a_drain_closes_the_agent_and_does_what_its_dry_run_said(watch):
    app = watch.app
    planned = app.call("drain_agent", host="a", dry_run=True)
    assert (watch.waits(), app.call("list_agents")[0]["admin_state_up"]) == ([], True)
    app.call("drain_agent", host="a")
    watch.run(1)
    app.routers("new")
    assert [app.bindings()[move["router_id"]] for move in planned] == [["b"], ["c"]]
    assert [move["to"] for move in planned] == ["b", "c"]
    assert watch.loads() == [0, 4, 3]


def test_a_drain_keeps_its_pace_and_outlasts_a_restart(make_watch, make_app):
    watch = make_watch("ab", routers=20)
    watch.app.call("drain_agent", host="a", rate=2)
    watch.app.settle(1.9)
    assert watch.loads() == [6, 14]
    watch.app.store.close()
    again = make_app()
    again.settle(10)
    assert again.call("list_router_ids_on_host", host="a") == []


@pytest.mark.parametrize("how", ["cancelled", "reopened"])
def test_a_drain_stops_where_it_is_when(watch, how):
    watch.app.call("drain_agent", host="a", rate=0.5)
    watch.run(1)
    if how == "cancelled":
        watch.app.call("cancel_drain", host="a")
    else:
        watch.app.call("update_agent", agent_id=watch.ids["a"], admin_state_up=True)
    watch.run(4)
    assert (watch.loads(), watch.waits()) == ([1, 3, 2], [])


def test_standby_replicas_go_first_and_active_ones_last(app):
    app.agent("a")
    app.routers("plain")
    app.agent("b")
    app.routers("active", "standby", "unsaid", ha=True)
    app.call("update_ha_routers_states", host="a", states={s: s for s in ("active", "standby")})
    app.agent("c")
    moves = app.call("drain_agent", host="a")
    assert [move["router_id"] for move in moves] == ["standby", "unsaid", "plain", "active"]


@pytest.mark.parametrize(("hosts", "left"), [("abc", ["b", "c"]), ("ab", ["a", "b"])])
def test_a_replica_with_nowhere_to_go_is_dropped_only_above_the_minimum(make_watch, hosts, left):
    watch = make_watch(hosts, routers=0)
    watch.app.routers("r", ha=True)
    watch.app.call("drain_agent", host="a")
    watch.run(1)
    assert watch.app.bindings() == {"r": left}


def test_a_drain_waits_for_a_place(make_watch):
    watch = make_watch("a")
    watch.app.call("drain_agent", host="a")
    watch.run(1)
    assert watch.waits() == ["an agent that can take 2 more routers"]
    watch.app.agent("b")
    watch.run(2)
    assert watch.loads() == [0]


def test_a_dead_agent_is_drained_past_the_brake(make_watch):
    watch = make_watch("abcd")
    watch.kill("abc")
    watch.app.call("drain_agent", host="a")
    watch.run(1)
    assert watch.loads() == [0, 2, 2, 4]


@pytest.mark.parametrize("cause", ["drain", "failover"])
def test_restore_brings_the_same_routers_back_once_the_agent_reports(make_watch, cause):
    watch = make_watch("abcd")
    watch.app.routers("ha", ha=True)
    before = watch.app.bindings()
    if cause == "drain":
        watch.app.call("drain_agent", host="a")
    watch.kill("a")
    watch.app.call("restore_agent", host="a")
    watch.run(1)
    assert (watch.loads()[0], watch.waits()) == (0, ["the agent's return"])
    watch.revive("a")
    watch.run(2)
    assert (watch.app.bindings(), watch.waits()) == (before, [])


def test_restore_leaves_out_routers_that_were_deleted_or_unbound_by_hand(watch):
    watch.app.call("drain_agent", host="a")
    watch.run(1)
    watch.app.call("delete_router", router_id="r0")
    watch.app.call("router_removed_from_agent", router_id="r3", host="c")
    assert watch.app.call("restore_agent", host="a") == []


def place(app, layout, **fields):
    """Binds one router to each group of one-letter hosts."""
    for hosts in layout:
        name = f"r{len(app.bindings())}"
        app.routers(name, ha=len(hosts) > 1, **fields)
        for host in hosts:
            app.call("router_added_to_agent", router_id=name, host=host)


@pytest.fixture
def manual(make_app):
    return make_app(DEFAULT={"router_auto_schedule": False})


@pytest.mark.parametrize("seed", range(12))
def test_rebalancing_among_alike_agents_makes_the_fewest_moves(manual, seed):
    chance, watch = random.Random(seed), Watch(manual, "abcde")
    groups = ["a", "a", "b", "c", "ab", "ab", "ac", "ae", "abc", "abd"]
    place(manual, chance.choices(groups, k=chance.randint(5, 25)))
    loads = sorted(watch.loads(), reverse=True)
    share, extra = divmod(sum(loads), len(loads))
    fewest = sum(max(0, load - share - (rank < extra)) for rank, load in enumerate(loads))
    assert len(manual.call("rebalance_routers")) == fewest
    manual.settle()
    assert max(watch.loads()) - min(watch.loads()) <= 1
    assert manual.call("rebalance_routers") == []


def test_a_dry_run_includes_the_moves_that_others_make_room_for(manual):
    manual.agent("a", gateway_external_network_id="red", handle_internal_only_routers=False)
    manual.agent("b")
    manual.agent("c", gateway_external_network_id="blue")
    place(manual, "a" * 6, external_gateway_info={"network_id": "red"})
    place(manual, "b" * 6)
    moves = manual.call("rebalance_routers", dry_run=True)
    assert {move["from"] + move["to"] for move in moves} == {"ab", "bc"}
    assert manual.tasks() == []
    manual.call("rebalance_routers")
    manual.settle()
    assert len(manual.events("router.unbound")) == len(moves)


def test_rebalancing_does_not_bring_replicas_into_one_zone(make_app):
    options = {"router_scheduler_driver": "az_least_routers", "max_l3_agents_per_router": 2}
    app = make_app(DEFAULT=options)
    for name in ("a1", "b1"):
        app.agent(name, zone=name[0])
    app.routers(*"wxyz", ha=True)
    app.agent("a2", zone="a")
    assert [(m["from"], m["to"]) for m in app.call("rebalance_routers")] == [("a1", "a2")] * 2


def test_a_deleted_agent_leaves_no_task_and_its_routers_go_elsewhere(watch):
    watch.app.call("pause_failover")
    watch.kill("a")
    watch.app.call("delete_agent", agent_id=watch.ids.pop("a"))
    assert (watch.loads(), watch.waits()) == ([3, 3], [])


def test_the_routers_of_a_deleted_agent_go_to_a_late_one_rather_than_to_none(make_watch):
    watch = make_watch("ab")
    watch.silent.add("b")
    watch.run(6)
    watch.app.call("delete_agent", agent_id=watch.ids.pop("a"))
    assert watch.loads() == [4]


def test_the_routers_of_the_last_agent_wait_for_the_next(make_watch):
    watch = make_watch("a")
    watch.app.call("delete_agent", agent_id=watch.ids["a"])
    assert watch.app.bindings() == {"r0": [], "r1": []}
    watch.app.agent("b")
    assert watch.app.bindings() == {"r0": ["b"], "r1": ["b"]}
