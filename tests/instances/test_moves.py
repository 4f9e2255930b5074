"""One move or resize, by the caller or by a compute agent."""

import pytest

from moorage_rpc.exceptions import (
    ComputeAgentFailed,
    InvalidRequest,
    MoveConflict,
    NoValidHost,
    OutcomeUnknown,
)
from tests.harness import host
from tests.instances.rig import GPU, confirm, load, move, place, report, revert, show, where
from tests.servers.rig import FakeCompute


@pytest.fixture
def compute():
    return FakeCompute()


@pytest.fixture
def app(make_app, compute):
    app = make_app(compute=compute)
    load(app, "a", "b")
    place(app)
    report(app, "a", "vm", memory_mb_used=1524)
    yield app
    assert app.call("audit") == []


def stages(app):
    events = (getattr(each, "event_type", "") for each in app.sent())
    return [each.rpartition(".")[2] for each in events if each.startswith("instance.move.")]


def test_a_confirmed_move_frees_the_source_at_once_and_for_good(app):
    begun = move(app)
    assert move(app) == move(app, host="b") == begun
    assert (show(app)["target"], app.used()) == ("b", {"a": 1524, "b": 1024})
    confirm(app), confirm(app, move_id=begun["move_id"])
    assert app.used() == {"a": 500, "b": 1024}
    report(app, "a", "vm")
    assert where(app) == ("claimed", "b")
    with pytest.raises(MoveConflict, match="already been confirmed"):
        revert(app)
    assert stages(app) == ["start", "end"]


@pytest.mark.parametrize(("end", "holder"), [(confirm, "c"), (revert, "b")])
def test_a_late_report_does_not_undo_the_move_before_the_last(app, end, holder):
    load(app, "c")
    move(app, host="b"), confirm(app)
    move(app, host="c"), end(app)
    report(app, "a", "vm")
    assert where(app) == ("claimed", holder)


def test_the_id_of_an_earlier_move_ends_nothing(app):
    first = move(app)["move_id"]
    revert(app), move(app)
    with pytest.raises(MoveConflict, match="newest move"):
        revert(app, move_id=first)
    with pytest.raises(MoveConflict, match="another move"):
        move(app, flavor={"vcpus": 2})
    with pytest.raises(MoveConflict, match="is moving"):
        place(app, ignore_hosts=["a"])


def test_reports_end_a_move_only_once_the_target_alone_lists_it(app):
    move(app)
    app.database.now += 4000
    report(app, "b"), report(app, "a"), report(app, "a", "vm"), report(app, "b", "vm")
    assert where(app) == ("moving", "a")
    report(app, "a")
    assert (where(app), app.used()) == (("running", "b"), {"a": 0, "b": 1024})


def test_a_moving_member_counts_at_both_ends_but_not_against_itself(app):
    load(app, server_groups=[{"uuid": "g", "policy": "anti-affinity", "members": ["vm"]}])
    assert move(app, flavor={"vcpus": 2})["host"] == "a"
    revert(app), move(app)
    with pytest.raises(NoValidHost):
        app.place(scheduler_hints={"group": "g"})


def test_a_resize_in_place_holds_the_larger_and_counts_growth_until_a_report(app):
    move(app, flavor={"memory_mb": 65000, "vcpus": 0})
    report(app, "a", "vm", memory_mb_used=1524)
    assert (app.used()["a"], app.used("vcpus_used")["a"]) == (65500, 1)
    confirm(app)
    assert (app.used()["a"], app.used("vcpus_used")["a"]) == (65500, 0)
    report(app, "a", "vm", memory_mb_used=65400)
    assert app.used()["a"] == 65400


def test_a_resize_keeps_extra_specs_and_a_revert_restores_the_flavor(app):
    load(app, host("gpu", resources={"VGPU": 1}))
    assert move(app, flavor={"extra_specs": GPU})["host"] == "gpu"
    confirm(app)
    before = show(app)["request"]
    assert move(app, flavor={"vcpus": 4})["host"] == "gpu"
    assert (show(app)["vcpus"], show(app)["resources"]) == (4, {"VGPU": 1})
    revert(app)
    assert show(app)["request"] == before
    move(app, flavor={"extra_specs": {"resources:VGPU": None}}), confirm(app)
    assert show(app)["resources"] == {}


@pytest.mark.parametrize(
    ("flavor", "word"),
    [({"root_gb": 0}, "root_gb"), ({"ram": 1}, "memory_mb"), ({"vcpus": -1}, "vcpus")],
)
def test_a_bad_flavor_is_named(app, flavor, word):
    with pytest.raises(InvalidRequest, match=word):
        move(app, flavor=flavor)


@pytest.mark.parametrize(
    ("flavor", "message"),
    [
        ({"vcpus": 2, "ram": 4096}, "flavor.ram is unknown"),
        ({"extra_specs": []}, "flavor.extra_specs"),
        ({"extra_specs": {"resources:DISK_GB": "0"}}, "resources:DISK_GB: a disk cannot shrink"),
    ],
)
def test_a_resize_that_would_not_do_what_it_says_is_refused(app, flavor, message):
    with pytest.raises(InvalidRequest, match=message):
        move(app, flavor=flavor)


def test_a_whole_flavor_may_have_novas_other_fields(app):
    move(app, flavor={"vcpus": 2, "memory_mb": 1024, "root_gb": 1, "flavorid": "42"})
    assert show(app)["vcpus"] == 2


def test_releasing_a_moving_instance_frees_both_ends(app):
    app.agent("a", "compute", moves=True)
    move(app)
    app.call("release_instances", instance_uuids=["vm"])
    assert (app.used()["b"], app.tasks(), stages(app)) == (0, [], ["start", "error"])


@pytest.mark.parametrize(("errors", "holder"), [([], "b"), ([ComputeAgentFailed("no route")], "a")])
def test_the_agents_answer_ends_the_move(app, compute, errors, holder):
    app.agent("a", "compute", moves=True)
    compute.migration_errors = errors
    move(app, host="b", flavor={"vcpus": 2})
    app.settle()
    [(source, given, target)] = compute.migrations
    assert (source, given["uuid"], given["flavor"]["vcpus"], target) == ("a", "vm", 2, "b")
    assert (show(app)["host"], show(app)["target"], app.tasks()) == (holder, None, [])


def test_an_error_after_a_timeout_reverts_only_once_the_source_reports(app, compute):
    app.agent("a", "compute", moves=True)
    compute.migration_errors = [OutcomeUnknown("timed out"), ComputeAgentFailed("not here")]
    move(app)
    app.settle(600)
    assert [target for *_, target in compute.migrations] == ["b", "b"]
    assert "may be on a or b" in str(app.call("show_status")["stuck"])
    report(app, "b")
    assert where(app) == ("moving", "a")
    report(app, "a", "vm")
    assert (where(app), app.used()["b"], app.tasks()) == (("running", "a"), 0, [])


def test_a_skipped_task_leaves_both_hosts_held(app, compute):
    app.agent("a", "compute", moves=True)
    compute.migration_errors = [OutcomeUnknown("timed out")]
    move(app)
    app.settle()
    app.call("skip_task", task_id=app.tasks()[0]["id"])
    assert (where(app), app.used()["b"]) == (("moving", "a"), 1024)


def test_a_refusal_describes_the_hosts_that_were_meant(app):
    load(app, host("b", memory_mb=512), "c")
    with pytest.raises(NoValidHost, match=r"Nearest: b lacks 512 MB of RAM\.$"):
        move(app, host="b")
    with pytest.raises(NoValidHost, match=r"Nearest: a lacks 4964 MB of RAM; c lacks 4464"):
        move(app, flavor={"memory_mb": 70000})


def test_a_size_that_an_extra_spec_overrides_is_not_changed_in_vain(app):
    place(app, "iron", {"resources:VCPU": "4"})
    with pytest.raises(InvalidRequest, match="resources:VCPU"):
        move(app, "iron", flavor={"vcpus": 8})
