"""Plans for Nova's servers, against a fake of its API."""

import pytest

from moorage_rpc.exceptions import HostNotFound, InvalidRequest
from tests.openstack.nova.view.conftest import View


def drain(nova, **arguments):
    plan = nova.client.drain_hosts(["compute-1"], **arguments)
    nova.app.settle(1)
    return plan


def test_a_running_server_moves_live_to_a_named_host(nova):
    nova.add_server("vm", "compute-1")
    plan = drain(nova)
    assert nova.actions == [
        ("vm", "os-migrateLive", {"host": "compute-2", "block_migration": "auto"})
    ]
    assert nova.row("services", host="compute-1").disabled_reason == "drained by moorage"
    nova.end_move("completed")
    assert nova.client.show_plan(plan["plan_id"])["state"] == "done"


def test_a_stopped_server_moves_cold_and_is_confirmed(nova):
    nova.add_server("vm", "compute-1", vm_state="stopped")
    drain(nova)
    nova.end_move("finished")
    assert [action for _, action, _ in nova.actions[:2]] == ["migrate", "confirmResize"]
    nova.end_move("confirmed")
    assert nova.app.events("plan.end")[0]["after"] == 0


def test_each_server_that_cannot_move_is_named_with_the_reason(nova):
    states = {
        "locked": {"locked": 1},
        "suspended": {"vm_state": "suspended"},
        "confirm a resize": {"vm_state": "resized"},
        "busy": {"task_state": "image_uploading"},
        "affinity group": {},
    }
    for words, columns in states.items():
        nova.add_server(words, "compute-1", **columns)
    nova.add_group("g", "affinity", "affinity group")
    plan = drain(nova, dry_run=True)
    assert {each["instance"] for each in plan["left"] if each["instance"] in each["reason"]} == {
        *states
    }
    assert (plan["moves"], nova.row("services", host="compute-1").disabled) == ([], 0)


def test_a_plan_keeps_to_groups_cells_and_placement(nova):
    nova.add_second_cell()
    nova.add_server("vm", "compute-1"), nova.add_server("rival", "compute-2")
    nova.add_group("g", "anti-affinity", "vm", "rival")
    assert drain(nova, dry_run=True)["moves"][0]["to"] == "compute-3"
    nova.cloud.provider("compute-3").traits.add("COMPUTE_STATUS_DISABLED")
    [left] = drain(nova, dry_run=True)["left"]
    assert "Placement" in left["reason"]
    assert "server group" in left["reason"]


def test_a_server_that_is_locked_after_the_planning_is_not_moved(nova):
    nova.add_server("vm", "compute-1")
    plan = nova.client.drain_hosts(["compute-1"])
    nova.change("instances", "uuid", "vm", locked=1)
    nova.app.settle(10)
    assert nova.actions == []
    assert nova.client.show_plan(plan["plan_id"])["left"] == [
        {"instance": "vm", "reason": "It is locked."}
    ]


def test_a_failed_migration_is_tried_on_another_host(nova):
    nova.add_server("vm", "compute-1")
    drain(nova)
    nova.end_move("error", arrives=False)
    assert [arguments["host"] for *_, arguments in nova.actions] == ["compute-2", "compute-3"]


def test_a_live_migration_that_fails_late_has_moved_the_server(nova):
    nova.add_server("vm", "compute-1")
    plan = drain(nova)
    nova.end_move("error")
    assert nova.client.show_plan(plan["plan_id"])["counts"]["done"] == 1


def test_a_move_whose_answer_is_lost_is_not_asked_for_again(nova):
    nova.add_server("vm", "compute-1")
    nova.action_answers = [504]
    drain(nova)
    nova.app.settle(300)
    nova.end_move("completed")
    assert (len(nova.actions), nova.app.events("plan.end")[0]["after"]) == (1, 0)


def test_novas_own_refusal_is_the_reason(nova):
    nova.add_server("vm", "compute-1")
    nova.action_answers = [409] * 9
    drain(nova)
    assert "it has a share" in nova.app.events("plan.end")[0]["left"][0]["reason"]


def test_hosts_are_consolidated_and_room_is_counted_as_placement_has_it(nova):
    for number in (1, 2, 3):
        nova.add_server(f"vm-{number}", f"compute-{number}")
    plan = nova.client.rebalance_instances("consolidate", 5, dry_run=True)
    assert (plan["after"], plan["bound"], len(plan["moves"])) == (2, 2, 2)
    flavor = {"vcpus": 8, "memory_mb": 1, "root_gb": 1}
    assert nova.client.rebalance_instances("make-room", 5, flavor, dry_run=True)["after"] == 2


def test_an_unknown_host_disables_none(nova):
    with pytest.raises(HostNotFound):
        nova.client.drain_hosts(["compute-1", "nowhere"])
    assert not nova.row("services", host="compute-1").disabled


def test_without_the_option_a_drain_is_refused(cloud):
    with pytest.raises(InvalidRequest, match="nova_moves"):
        View(cloud).client.drain_hosts(["compute-1"])


def test_a_cancelled_plan_asks_for_no_move_that_an_outage_had_delayed(nova):
    nova.add_server("vm", "compute-1")
    answer = nova.cloud.placement.answer
    nova.cloud.placement.answer = lambda method, path, *rest: (
        (503, {}) if "os-migrations" in path else answer(method, path, *rest)
    )
    plan = drain(nova)
    nova.client.cancel_plan(plan["plan_id"])
    nova.cloud.placement.answer = answer
    nova.app.settle(300)
    assert (nova.actions, nova.app.tasks()) == ([], [])


def test_a_drain_goes_on_when_an_emptied_hosts_service_is_deleted(nova):
    nova.add_server("vm", "compute-1")
    plan = nova.client.drain_hosts(["compute-1", "compute-3"])
    nova.app.settle(1)
    for table in ("services", "compute_nodes"):
        nova.change(table, "host", "compute-3", deleted=1)
    nova.cloud.scheduler.state.refresh(full=True)
    nova.end_move("completed")
    assert nova.client.show_plan(plan["plan_id"])["state"] == "done"


def test_a_move_no_longer_counts_as_failing_once_nova_answers_again(nova):
    nova.add_server("vm", "compute-1")
    drain(nova)
    answer, nova.cloud.placement.answer = nova.cloud.placement.answer, lambda *call: (503, {})
    nova.app.settle(5)
    assert any(task["failures"] for task in nova.app.tasks())
    nova.cloud.placement.answer = answer
    nova.app.settle(60)
    assert [(task["failures"], task["last_error"]) for task in nova.app.tasks()] == [(0, None)] * 2
