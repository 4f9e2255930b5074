"""What reports, descriptions and the operator's commands do to hosts and instances."""

import pytest

from moorage_rpc.exceptions import (
    AggregateNotFound,
    HostInUse,
    InstanceNotFound,
    InvalidRequest,
    NoValidHost,
    ServerGroupConflict,
)
from tests.harness import host
from tests.instances.rig import GPU, aggregates, load, move, place, report, show, where

DESCRIBED = {"uuid": "vm", "host": "a", "vcpus": 1, "memory_mb": 2048, "root_gb": 1}


def listed(app, **wanted):
    return [each["uuid"] for each in app.call("list_instances", **wanted)]


def test_a_claim_expires_only_when_its_host_sends_a_list_without_it(app):
    load(app, "a")
    place(app)
    report(app, "a")
    app.database.now += 3601
    load(app, "a")
    assert where(app) == ("claimed", "a")
    report(app, "a")
    assert (where(app), app.used()) == (("missing", "a"), {"a": 0})
    assert [each["reason"] for each in app.events("instance.missing")] == ["a has never listed it"]
    assert (listed(app), listed(app, state="missing", host="a")) == ([], ["vm"])


def test_a_missing_instance_keeps_its_request_and_group_for_a_day(app):
    load(app, "a", server_groups=[{"uuid": "g", "policy": "anti-affinity"}])
    place(app, scheduler_hints={"group": "g"})
    report(app, "a", "vm")
    report(app, "a")
    place(app, "other", scheduler_hints={"group": "g"})
    with pytest.raises(NoValidHost, match="share"):
        place(app)
    for hours, members in ((23, ["other", "vm"]), (2, ["other"])):
        app.database.now += hours * 3600
        with app.store.writing() as tx:
            app.components.instances.forget_long_missing(tx)
        assert app.call("list_server_groups")[0]["members"] == members
    with pytest.raises(InstanceNotFound):
        show(app)


def test_a_retried_instance_counts_where_it_is_listed_and_does_not_move_back(app):
    load(app, "a", "b")
    place(app)
    report(app, "a", "vm")
    assert place(app, ignore_hosts=["a"]) == "b"
    report(app, "a", "vm")
    assert (where(app), app.used()) == (("claimed", "b"), {"a": 1024, "b": 1024})
    app.database.now += 3601
    report(app, "b")
    assert (where(app), app.used()) == (("running", "a"), {"a": 1024, "b": 0})


def test_with_peers_an_omission_right_after_a_listing_waits(app):
    app.components.reports.has_peers = lambda: True
    load(app, "a")
    place(app)
    report(app, "a", "vm")
    report(app, "a")
    assert (where(app), app.used()) == (("running", "a"), {"a": 1024})
    report(app, "a")
    assert where(app) == ("missing", "a")


def test_equal_requests_are_stored_once_and_go_with_their_last_instance(app):
    load(app, "a")
    place(app, "x"), place(app, "y"), place(app, "z", vcpus=2)
    for uuid, left in (("x", 2), ("z", 1), ("y", 0)):
        app.call("release_instances", instance_uuids=[uuid])
        assert len(app.components.placement.requests.all()) == left
    assert [each["instance_uuid"] for each in app.events("instance.released")] == ["x", "z", "y"]


def test_instances_are_listed_in_pages_and_by_filters(app):
    load(app, "a", "b", server_groups=[{"uuid": "g", "policy": "soft-affinity", "members": ["d"]}])
    place(app, ["c", "a", "b"], force_hosts=["a"], owner={"project_id": "shop"})
    place(app, "d", force_hosts=["b"])
    move(app, "b")
    assert [listed(app, limit=3), listed(app, limit=3, marker="c")] == [["a", "b", "c"], ["d"]]
    assert listed(app, host="b") == listed(app, group="g") == ["d"]
    assert listed(app, project_id="shop", state="claimed", marker="a") == ["c"]
    assert listed(app, state="moving") == ["b"]
    assert listed(app, host="unknown") == listed(app, group="unknown") == []


def test_a_described_instance_runs_is_counted_once_and_keeps_its_request(app):
    zones = aggregates("availability_zone", east="ac")
    gpus = [host(name, resources={"VGPU": 1}, memory_mb_used=2048) for name in "abc"]
    described = DESCRIBED | {"availability_zone": "east", "extra_specs": GPU, "movable": False}
    load(app, *gpus, aggregates=zones, instances=[described])
    assert (where(app), app.used()["a"]) == (("running", "a"), 2048)
    assert show(app)["request"]["movable"] is False
    assert move(app)["host"] == "c"
    with pytest.raises(HostInUse):
        app.call("delete_hosts", hosts=["c"])


def test_describing_an_instance_elsewhere_frees_its_old_host(app):
    load(app, "a", "b", instances=[DESCRIBED])
    load(app, instances=[DESCRIBED | {"host": "b"}, DESCRIBED | {"uuid": "new", "memory_mb": 1}])
    assert app.used() == {"a": 1, "b": 2048}
    with pytest.raises(InvalidRequest, match="instances: vm: host: no host is called c"):
        load(app, "d", instances=[DESCRIBED | {"host": "c"}])
    assert app.used() == {"a": 1, "b": 2048}


def test_hardware_changes_only_what_is_given(app):
    fields = {"hypervisor_hostname": "a.example", "resources": {"VGPU": 2}, "disabled": True}
    report(app, "a", "x", memory_mb_used=512, resources_used={"VGPU": 1}, **fields)
    [before] = app.call("list_hosts")
    app.call("update_hardware", hosts=[{"host": "a", "vcpus": 64, "resources": {}}])
    assert app.call("list_hosts") == [before | {"vcpus": 64, "resources": {"VGPU": 0}}]
    for record, word in (({"host": "new"}, "vcpus"), (host("a", vcpus_used=1), "vcpus_used")):
        with pytest.raises(InvalidRequest, match=word):
            app.call("update_hardware", hosts=[record])


def test_a_host_without_a_disk_figure_takes_any_disk(app):
    load(app, host("a", local_gb=None))
    assert app.place(2, root_gb=10**6) == ["a", "a"]


@pytest.mark.parametrize("filters", [{}, {"enabled_filters": ["AllHostsFilter"]}])
def test_the_operators_switch_outlasts_reports_under_any_filters(make_app, filters):
    app = make_app(filter_scheduler=filters)
    load(app, "a")
    for _ in range(2):
        app.call("update_host", host="a", disabled=True, reason="a bad fan")
        load(app, "a")
    with pytest.raises(NoValidHost, match="a is disabled"):
        app.place()
    assert app.call("show_host", host="a")[0]["closed"] == "is disabled (a bad fan)"
    app.call("update_host", host="a", disabled=False)
    assert app.place() == ["a"]
    assert len(app.events("host.disabled")) == len(app.events("host.enabled")) == 1


def test_a_host_stays_down_without_its_dead_agent_until_one_reports(app):
    load(app, "a")
    agent_id = app.agent("a", "compute")
    with app.store.writing() as tx:
        app.components.agents.change(tx, app.components.agents.get(agent_id), alive=False)
    app.call("delete_agent", agent_id=agent_id)
    with pytest.raises(NoValidHost, match="no compute agent"):
        app.place()
    app.agent("a", "compute")
    assert app.place() == ["a"]


def test_aggregates_and_groups_are_listed_and_deleted(app):
    racks = aggregates("rack", left="a")
    load(app, "a", aggregates=racks, server_groups=[{"uuid": "g", "policy": "affinity"}])
    place(app, scheduler_hints={"group": "g"})
    with pytest.raises(AggregateNotFound):
        app.call("delete_aggregates", names=["left", "right"])
    with pytest.raises(ServerGroupConflict, match="such as vm"):
        app.call("delete_server_groups", uuids=["g"])
    assert app.call("list_aggregates") == racks
    app.call("release_instances", instance_uuids=["vm"])
    app.call("delete_server_groups", uuids=["g"])
    app.call("delete_aggregates", names=["left"])
    assert app.call("list_aggregates") == app.call("list_server_groups") == []
