"""Plans as durable tasks, with moves that agents or the caller make."""

import json

import pytest

from moorage_rpc.exceptions import ComputeAgentFailed, HostNotFound, OutcomeUnknown, PlanNotFound
from tests.harness import host, message, result_of
from tests.instances.rig import confirm, load, move, place, report, revert
from tests.servers.rig import FakeCompute


@pytest.fixture
def compute():
    return FakeCompute()


@pytest.fixture
def make_cloud(make_app, compute):
    """Gives an app whose hosts have these instances. Without agents, the test ends each move."""
    apps = []

    def make(moves=None, agents=True, **instances_by_host):
        apps.append(app := make_app(compute=compute, moves=moves or {}))
        load(app, *instances_by_host)
        for name, uuids in instances_by_host.items():
            if agents:
                app.agent(name, "compute", moves=True)
            for uuid in uuids:
                place(app, uuid, force_hosts=[name])
        return app

    yield make
    assert apps[-1].call("audit") == []


def hosts(app):
    return {each["uuid"]: each["host"] for each in app.call("list_instances")}


def moving(app):
    return {each["uuid"]: each["target"] for each in app.call("list_instances", state="moving")}


def drain(app, *names, **arguments):
    plan = app.call("drain_hosts", hosts=names, **arguments)
    app.settle()
    return plan["plan_id"]


def shown(app, plan_id):
    return app.call("show_plan", plan_id=plan_id)


def stuck(app):
    return json.dumps(app.call("show_status")["stuck"])


def test_a_drain_disables_and_empties_its_host(make_cloud):
    app = make_cloud(a="xyz", b="", c="")
    plan_id = drain(app, "a")
    [ended] = app.events("plan.end")
    assert "a" not in [*hosts(app).values(), *app.place(3)]
    assert (ended["plan_id"], ended["state"], ended["before"], ended["after"]) == (
        plan_id,
        "done",
        3,
        0,
    )
    assert [each["state"] for each in shown(app, plan_id)["moves"]] == ["done"] * 3
    assert plan_id in app.call("list_decisions", instance_uuid="x")[-1]["cause"]
    assert not app.tasks()


def test_a_dry_run_or_an_unknown_host_changes_nothing(make_cloud):
    app = make_cloud(a="x", b="")
    before = app.store.revision
    plan = app.call("drain_hosts", hosts=["a"], dry_run=True)
    assert (plan["plan_id"], plan["moves"]) == (None, [{"instance": "x", "from": "a", "to": "b"}])
    with pytest.raises(HostNotFound):
        app.call("drain_hosts", hosts=["a", "nowhere"])
    assert app.store.revision == before


def test_a_cast_starts_a_plan_and_a_repeated_message_starts_no_second(make_cloud):
    app = make_cloud(a="x", b="")
    body = message("drain_hosts", hosts=["a"])
    first, again = map(result_of, app.deliver(body, body))
    app.deliver(*(message("drain_hosts", is_call=False, hosts=[name]) for name in "bz"))
    assert first == again
    assert [each["hosts"] for each in app.call("list_plans")] == [["a"], ["b"]]
    assert "z" in app.events("rpc.error")[0]["reason"]


def test_the_limits_hold_across_plans_and_count_other_moves(make_cloud):
    empty = dict.fromkeys("defgh", "")
    app = make_cloud({"max_total": 2}, agents=False, a="uv", b="wx", c="yz", **empty)
    move(app, "z", host="h")
    drain(app, "a"), drain(app, "b")
    assert len(moving(app)) == 2
    while now := moving(app):
        assert len({*now.values(), *map(hosts(app).get, now)}) == 2 * len(now) <= 4
        confirm(app, min(now))
        app.settle()
    assert {"a", "b"}.isdisjoint(hosts(app).values())


def test_a_move_waits_for_the_one_that_makes_way_for_it(make_app):
    app = make_app(moves={"max_per_host": 5})
    load(app, *(host(name, memory_mb=mb) for name, mb in [("a", 8192), ("b", 8192), ("c", 2048)]))
    place(app, "large", memory_mb=8192, force_hosts=["a"]), place(app, "small", force_hosts=["b"])
    drain(app, "a")
    assert moving(app) == {"small": "c"}
    confirm(app, "small"), app.settle()
    assert moving(app) == {"large": "b"}


def test_a_failed_move_holds_no_other_back_and_is_tried_elsewhere(make_cloud, compute):
    app = make_cloud(a="xy", b="", c="")
    compute.migration_errors = [ComputeAgentFailed("no route")]
    plan_id = drain(app, "a")
    calls = [(instance["uuid"], target) for _, instance, target in compute.migrations]
    assert calls == [("x", "b"), ("y", "c"), ("x", "c")]
    assert shown(app, plan_id)["after"] == 0


def test_an_instance_that_keeps_failing_is_left_and_shown(make_cloud, compute):
    app = make_cloud(a="x", **dict.fromkeys("bcdef", ""))
    compute.migration_errors = [ComputeAgentFailed("its memory changes too fast")] * 9
    plan_id = drain(app, "a")
    assert len(compute.migrations) == 3
    assert "too fast" in shown(app, plan_id)["left"][0]["reason"]
    assert plan_id in stuck(app)
    app.call("update_host", host="a", disabled=False)
    assert plan_id not in stuck(app)


def test_each_move_is_judged_again_before_it_begins(make_cloud):
    app = make_cloud(agents=False, a="xy", b="", c="", d="")
    plan = app.call("drain_hosts", hosts=["a"])
    closed = plan["moves"][1]["to"]
    app.settle()
    app.call("update_host", host=closed, disabled=True)
    for uuid in "xy":
        confirm(app, uuid), app.settle()
    states = [each["state"] for each in shown(app, plan["plan_id"])["moves"]]
    assert (states, closed in hosts(app).values()) == (["done", "refused", "done"], False)


def test_a_drain_also_takes_what_arrives_meanwhile(make_cloud):
    app = make_cloud(agents=False, a="", b="x")
    move(app, "x", host="a")
    plan_id = drain(app, "a")
    app.settle(30)
    assert shown(app, plan_id)["state"] == "running"
    confirm(app, "x"), app.settle()
    confirm(app, "x"), app.settle()
    assert (hosts(app), shown(app, plan_id)["state"]) == ({"x": "b"}, "done")


def test_a_move_in_doubt_makes_no_other_wait(make_cloud, compute):
    app = make_cloud(a="xy", b="")
    compute.migration_errors = [OutcomeUnknown("no answer"), ComputeAgentFailed("not here")]
    drain(app, "a")
    app.settle(30)
    assert (moving(app), hosts(app)["y"]) == ({"x": "b"}, "b")
    report(app, "b", "x", "y"), app.settle()
    assert app.events("plan.end")[0]["after"] == 0


def test_a_plan_outlasts_a_restart(make_cloud, make_app):
    app = make_cloud(agents=False, a="xy", b="")
    plan_id = drain(app, "a")
    app = make_app()
    for uuid in "xy":
        app.settle(), confirm(app, uuid)
    app.settle()
    assert shown(app, plan_id)["state"] == "done"


ENDINGS = {
    "cancelled": lambda app, plan_id: app.call("cancel_plan", plan_id=plan_id),
    "enabled": lambda app, plan_id: app.call("update_host", host="a", disabled=False),
    "skipped": lambda app, plan_id: app.call("skip_task", task_id=app.tasks()[0]["id"]),
}


@pytest.mark.parametrize("words", ENDINGS)
def test_a_plan_that_is_stopped_begins_no_further_move(make_cloud, words):
    app = make_cloud(agents=False, a="xy", b="")
    plan_id = drain(app, "a")
    ENDINGS[words](app, plan_id)
    confirm(app, "x"), app.settle(10)
    [ended] = app.events("plan.end")
    assert (hosts(app), moving(app), app.tasks()) == ({"x": "b", "y": "a"}, {}, [])
    assert (ended["state"], words in ended["reason"]) == ("cancelled", True)


def test_a_second_drain_of_the_same_hosts_replaces_the_first(make_cloud):
    app = make_cloud(agents=False, a="xy", b="")
    drain(app, "a"), drain(app, "a")
    for uuid in "xy":
        confirm(app, uuid), app.settle()
    assert [each["state"] for each in app.call("list_plans")] == ["cancelled", "done"]


def test_a_moved_instance_rests_unless_its_host_is_drained(make_cloud):
    app = make_cloud(a="x", b="y")

    def rebalance(goal):
        plan = app.call("rebalance_instances", goal=goal, max_moves=5)
        app.settle()
        return [each["instance"] for each in plan["moves"]]

    [first] = rebalance("consolidate")
    assert first not in rebalance("balance")
    assert rebalance("consolidate") == []
    drain(app, hosts(app)[first])
    assert len(set(hosts(app).values())) == 1
    app.settle(601)
    app.call("update_host", host=({"a", "b"} - set(hosts(app).values())).pop(), disabled=False)
    assert len(rebalance("balance")) == 1


def test_after_a_failure_no_move_is_made_that_would_gain_nothing(make_cloud):
    app = make_cloud(agents=False, a="xy", b="pqr")
    plan = app.call("rebalance_instances", goal="consolidate", max_moves=3)
    app.settle()
    revert(app, "x"), app.settle()
    ended = shown(app, plan["plan_id"])
    assert (plan["after"], ended["state"], ended["after"], moving(app)) == (1, "done", 0, {})


def test_a_plan_is_stuck_only_once_nothing_has_moved_for_an_hour(make_cloud):
    app = make_cloud(agents=False, a="x", b="")
    plan_id = drain(app, "a")
    app.settle(60)
    assert plan_id not in stuck(app)
    app.database.now += 3600
    assert plan_id in stuck(app)


def test_an_old_plan_is_forgotten_with_its_moves(make_cloud):
    app = make_cloud(a="x", b="")
    plan_id = drain(app, "a")
    app.database.now += 8 * 24 * 3600
    with app.store.writing() as tx:
        app.components.plans.prune(tx)
    with pytest.raises(PlanNotFound):
        shown(app, plan_id)
    assert not app.components.steps.records.all()


def test_a_drain_goes_on_when_an_emptied_host_is_deleted(make_cloud):
    app = make_cloud(agents=False, a="", b="xy", c="")
    plan_id = drain(app, "a", "b")
    app.call("delete_hosts", hosts=["a"])
    for uuid in "xy":
        app.settle(), confirm(app, uuid)
    app.settle()
    assert (shown(app, plan_id)["state"], hosts(app)) == ("done", {"x": "c", "y": "c"})


def test_a_drain_of_a_deleted_host_says_so(make_cloud):
    app = make_cloud(a="", b="")
    plan_id = app.call("drain_hosts", hosts=["a"])["plan_id"]
    app.call("delete_hosts", hosts=["a"])
    app.settle()
    assert "deleted" in shown(app, plan_id)["reason"]


def test_a_drain_that_left_instances_is_kept_until_its_host_is_enabled(make_cloud):
    app = make_cloud(a="x")
    plan_id = drain(app, "a")
    app.database.now += 8 * 24 * 3600
    with app.store.writing() as tx:
        app.components.plans.prune(tx)
    assert plan_id in stuck(app)
    app.call("update_host", host="a", disabled=False)
    with app.store.writing() as tx:
        app.components.plans.prune(tx)
    assert not app.components.plans.records.all()
