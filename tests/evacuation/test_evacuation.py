"""A dead host is fenced and evacuated, unless there is any reason to wait."""

import json

import pytest

from moorage.cli.commands import maintenance
from moorage_rpc.exceptions import ComputeAgentFailed, OutcomeUnknown
from tests.harness import host, request
from tests.instances.rig import aggregates, load, move, place, report, where


def test_a_dead_host_is_fenced_once_and_emptied(site):
    site.kill("a")
    assert (site.fences(), site.rebuilds()) == (["a"], [("x", "b"), ("y", "c")])
    assert (site.app.used()["a"], site.app.tasks()) == (0, [])
    assert not site.app.components.steps.records.all()


def test_a_host_that_is_back_takes_nothing_until_it_has_forgotten_and_is_enabled(site):
    def takes():
        return bool(site.app.call("count_capacity", **request(ignore_hosts=[*"bcd"]))["count"])

    site.kill("a")
    site.compute.unreachable.add("a")
    site.revive("a")
    report(site.app, "a", "x", "y")
    assert not takes()
    site.app.call("update_host", host="a", disabled=False)
    assert (takes(), where(site.app, "x")[1]) == (False, "b")
    site.compute.unreachable.clear()
    site.run(30)
    assert site.compute.running == {("b", "x"), ("c", "y")}
    assert takes()


def test_a_fenced_host_stays_disabled(site):
    site.kill("a")
    site.revive("a")
    assert site.app.call("show_host", host="a")[0]["closed"] == "is disabled (fenced by moorage)"


def test_by_default_nothing_happens_and_status_says_so(make_site):
    site = make_site(mode="off")
    site.kill("a")
    assert (site.fences(), site.rebuilds()) == ([], [])
    assert "mode = off" in json.dumps(site.app.call("show_status")["stuck"])


@pytest.mark.parametrize(
    ("options", "words"),
    [({"mode": "observe"}, "observes"), ({"hook": None}, "beforeEvacuation")],
)
def test_nothing_moves_without_leave_to_act_and_a_fence(make_site, options, words):
    site = make_site(**options)
    site.kill("a")
    site.assert_held(words)


def test_a_lost_fence_holds_evacuation_and_not_the_routers(site):
    (site.folder / "hooks/fence").unlink()
    site.kill("a")
    site.assert_held("fence is gone")
    assert site.app.components.modules.global_hooks.obstacle("beforeFailover") is None


def test_nothing_moves_until_the_fence_has_succeeded(site):
    (site.folder / "broken").touch()
    site.kill("a")
    assert (site.rebuilds(), bool(site.app.events("task.failed"))) == ([], True)
    (site.folder / "broken").unlink()
    site.run(30)
    assert len(site.rebuilds()) == 2


def test_a_pause_holds_it(site):
    site.app.call("pause_failover")
    site.kill("a")
    site.assert_held("pause")
    site.app.call("resume_failover")
    site.run(2)
    assert len(site.rebuilds()) == 2


def test_silence_does_not_count_while_the_broker_is_away(site):
    site.silent.add("a")
    site.run(30, is_broker_up=False)
    site.run(8)
    assert not site.fences()
    site.run(4)
    assert site.fences() == ["a"]


def test_the_brake_holds_while_two_hosts_of_a_small_zone_look_dead(site):
    site.silent.add("a")
    site.run(4)
    site.kill("b")
    site.assert_held("the brake")
    site.revive("b")
    site.run(2)
    assert site.fences() == ["a"]


def test_the_brake_stops_a_rolling_failure_until_the_first_host_is_enabled(site):
    site.kill("a")
    site.revive("a")
    site.kill("b")
    assert site.fences() == ["a"]
    site.app.call("update_host", host="a", disabled=False)
    site.run(2)
    assert site.fences() == ["a", "b"]


def test_each_zone_has_its_own_brake(site):
    load(site.app, aggregates=aggregates("availability_zone", east="ac", west="bd"))
    site.kill("ab")
    assert site.fences() == ["a"]


def test_a_host_whose_instances_have_nowhere_to_go_is_not_fenced(make_site):
    site = make_site(hosts="ab")
    load(site.app, host("b", memory_mb=512))
    site.kill("a")
    site.assert_held("b lacks 512 MB")
    load(site.app, host("b", memory_mb=1024))
    site.run(12)
    assert (site.fences(), len(site.rebuilds())) == (["a"], 1)
    load(site.app, host("b"))
    site.run(12)
    assert (site.fences(), len(site.rebuilds())) == (["a", "a"], 2)  # the first fence was old


def test_only_an_agent_that_evacuates_is_a_target(make_site):
    site = make_site(hosts="a")
    load(site.app, "b")
    site.kill("a")
    site.assert_held("has no compute agent that evacuates")


def test_an_instance_that_is_not_movable_or_was_moving_waits_for_the_operator(site):
    place(site.app, "fixed", owner={"movable": False}, force_hosts=["a"])
    site.compute.migration_errors = [OutcomeUnknown("no answer"), ComputeAgentFailed("no such")]
    move(site.app, "x", host="d")
    site.run(10)
    site.kill("a")
    assert [uuid for uuid, _ in site.rebuilds()[2:]] == ["y"]
    assert [where(site.app, each)[1] for each in ("x", "fixed")] == ["a", "a"]
    assert "2 instances" in site.app.events("evacuation.held")[-1]["reason"]


def test_a_failed_rebuild_goes_to_another_host(site):
    site.compute.migration_errors = [ComputeAgentFailed("the disk is full")]
    site.kill("a")
    assert [target for uuid, target in site.rebuilds() if uuid == "x"] == ["b", "d"]


def test_a_call_that_timed_out_is_repeated_only_there(site):
    site.compute.migration_errors = [OutcomeUnknown("no answer")] * 4
    site.kill("a")
    site.run(60)
    assert set(site.rebuilds()) == {("x", "b"), ("y", "c")}
    assert site.app.used()["a"] == 0


def test_after_an_error_from_a_repeated_call_the_targets_report_decides(site):
    site.compute.migration_errors = [OutcomeUnknown("no answer")] * 2 + [
        ComputeAgentFailed("?")
    ] * 2
    site.kill("a")
    site.run(60)
    assert len(site.rebuilds()) == 4
    report(site.app, "b", "x"), report(site.app, "c")
    site.run(2)
    assert (where(site.app, "x"), where(site.app, "y")[1]) == (("running", "b"), "d")


def test_a_host_that_is_back_forgets_an_instance_before_its_rebuild_is_repeated(site):
    site.compute.migration_errors = [OutcomeUnknown("no answer")] * 99
    site.kill("a")
    site.compute.unreachable.add("a")
    site.revive("a")
    site.compute.migration_errors.clear()
    calls = len(site.rebuilds())
    site.run(60)
    assert len(site.rebuilds()) == calls
    site.compute.unreachable.clear()
    site.run(70)
    assert site.compute.running == {("b", "x"), ("c", "y")}


def test_a_skipped_evacuation_waits_for_a_resume(site):
    (site.folder / "broken").touch()
    site.kill("a")
    site.app.call("skip_task", task_id=site.app.tasks()[0]["id"])
    (site.folder / "broken").unlink()
    site.run(20)
    assert not site.fences()
    site.app.call("resume_failover")
    site.run(2)
    assert site.fences() == ["a"]


def test_a_drain_neither_fences_nor_moves_from_a_dead_host(make_site):
    site = make_site(mode="off")
    site.kill("a")
    plan = site.app.call("drain_hosts", hosts=["a"])
    site.run(2)
    assert (site.fences(), site.rebuilds()) == ([], [])
    assert "is dead" in plan["left"][0]["reason"]


def test_a_rebuild_is_not_repeated_while_a_host_that_came_back_is_silent_again(site):
    site.compute.migration_errors = [OutcomeUnknown("no answer")] * 99
    site.kill("a")
    site.compute.unreachable.add("a")
    site.revive("a")
    site.kill("a")
    site.compute.migration_errors.clear()
    calls = len(site.rebuilds())
    site.run(70)
    assert len(site.rebuilds()) == calls
    assert "since its fence" in json.dumps(site.app.call("show_status")["stuck"])
    site.compute.unreachable.clear()
    site.revive("a")
    site.run(70)
    assert site.compute.running == {("b", "x"), ("c", "y")}


def test_a_fenced_host_forgets_an_instance_whose_move_the_operator_confirmed(site):
    site.compute.migration_errors = [OutcomeUnknown("no answer"), ComputeAgentFailed("no such")]
    move(site.app, "x", host="d")
    site.run(10)
    site.kill("a")
    site.compute.running |= {("a", "x"), ("d", "x")}
    site.app.call("confirm_move", instance_uuid="x")
    site.revive("a")
    assert ("a", "x") not in site.compute.running


def test_the_target_of_a_rebuild_that_the_operator_reverted_forgets_the_instance(site):
    site.compute.migration_errors = [OutcomeUnknown("no answer")] * 99
    site.kill("a")
    site.kill("b")
    site.compute.running.add(("b", "x"))
    site.compute.migration_errors.clear()
    site.app.call("revert_move", instance_uuid="x")
    site.revive("b")
    site.run(70)
    assert {host for host, uuid in site.compute.running if uuid == "x"} - {"a"} == {
        where(site.app, "x")[1]
    }


def test_a_failing_fence_and_a_skip_are_told_as_waits(site):
    (site.folder / "broken").touch()
    site.kill("a")
    site.run(20)
    [held] = site.app.events("evacuation.held")
    assert (held["hosts"], "a retry" in held["reason"]) == (["a"], True)
    site.app.call("skip_task", task_id=site.app.tasks()[0]["id"])
    site.run(2)
    site.assert_held("skipped")


def test_a_fence_that_failed_once_is_no_reason_after_it_has_succeeded(site):
    (site.folder / "broken").touch()
    site.compute.migration_errors = [OutcomeUnknown("no answer")] * 99
    site.kill("a")
    (site.folder / "broken").unlink()
    site.run(30)
    [task] = [each for each in site.app.tasks() if each["type"] == "Evacuation"]
    site.app.call("retry_task", task_id=task["id"])
    assert site.app.call("show_failover")["evacuation"]["dead"][0]["waiting_for"] is None


def _fail_after_the_source_has_forgotten(site):
    site.compute.migration_errors = [OutcomeUnknown("no answer")] * 99
    site.kill("a")
    site.revive("a")
    site.compute.migration_errors = [ComputeAgentFailed("the disk is full")] * 2
    site.run(30)
    report(site.app, "a"), report(site.app, "b"), report(site.app, "c")


def test_an_instance_that_its_source_has_forgotten_is_rebuilt_after_a_failure(site):
    _fail_after_the_source_has_forgotten(site)
    site.run(10)
    places = {(where(site.app, uuid)[1], uuid) for uuid in "xy"}
    assert site.compute.running == places
    assert not places & {("a", "x"), ("b", "x"), ("a", "y"), ("c", "y")}
    assert (site.fences(), site.app.tasks()) == (["a"], [])


def test_a_forgotten_instance_waits_for_a_target_and_is_never_missing(site):
    _fail_after_the_source_has_forgotten(site)
    for name in "bcd":
        site.app.call("update_host", host=name, disabled=True)
    site.run(40)
    report(site.app, "a", "x"), report(site.app, "a")
    assert where(site.app, "x") == ("claimed", "a")
    assert "rebuild" in json.dumps(site.app.call("show_status")["stuck"])
    site.app.call("update_host", host="b", disabled=False)
    site.run(70)
    assert site.compute.running == {("b", "x"), ("b", "y")}
    assert not site.app.events("instance.missing")


def test_a_source_that_returns_during_the_first_call_forgets_at_once(site, monkeypatch):
    held, turn = [], site.app.turn

    def hold_rebuilds():
        attempts = turn()
        held.extend(each for each in attempts if each.run.task.type == "InstanceMove")
        return [each for each in attempts if each not in held]

    monkeypatch.setattr(site.app, "turn", hold_rebuilds)
    site.kill("a")
    site.compute.running |= {("a", "x"), ("a", "y")}
    site.revive("a")
    assert (len(held), site.compute.running) == (2, set())


def test_a_rebuild_is_not_repeated_before_its_source_could_have_been_heard(site):
    site.compute.migration_errors = [OutcomeUnknown("no answer")] * 99
    site.kill("a")
    calls = len(site.rebuilds())
    site.app.database.now += 600
    site.app.settle()
    site.run(5)
    assert len(site.rebuilds()) == calls
    site.run(10)
    assert len(site.rebuilds()) > calls


def test_the_age_of_a_fence_counts_from_the_fence(make_site):
    site = make_site(hosts="ab")
    load(site.app, host("b", memory_mb=1024))
    site.kill("a")
    load(site.app, host("b"))
    site.run(4)
    [task] = site.app.tasks()
    site.app.call("retry_task", task_id=task["id"])
    while where(site.app, "y")[0] != "moving":
        for attempt in site.app.turn():
            attempt.do_work()
            site.app.runner.resumable.append(attempt)
    assert site.fences() == ["a"]
    site.app.database.now += 7
    site.app.settle()
    assert "too old" in site.app.events("instance.move.error")[-1]["reason"]


def test_failover_status_says_which_fields_cover_only_routers(site, capsys):
    maintenance._show_failover(site.app.call("show_failover"))
    shown = capsys.readouterr().out
    assert all(label in shown for label in ("router failover", "router brake", "quiet L3 agents"))
