import json
import logging

import pytest

from moorage.openstack.nova import objects, placement_api, providers
from moorage.openstack.nova.objects import NoValidHost
from tests.openstack.nova.captures import CELL, DATA, NODES, boot, capture, selecting
from tests.openstack.nova.cloud import PLACEMENT_TOKEN
from tests.openstack.nova.fake_placement import Provider, error

SMALL = {"resources": {"DISK_GB": 1, "MEMORY_MB": 512, "VCPU": 1}}
CONFLICT = error(409, "resource provider generation conflict", "placement.concurrent_update")


def comparable(selection):
    fields = selection[DATA]
    limits = fields["limits"] | {"nova_object.changes": None}
    data = fields | {
        "allocation_request": json.loads(fields["allocation_request"]),
        "limits": limits,
    }
    return selection | {DATA: data, "nova_object.changes": sorted(selection["nova_object.changes"])}


def without_zone(selection):
    """The zone az1 came into being between the captures."""
    return selection | {DATA: selection[DATA] | {"availability_zone": None}}


@pytest.mark.parametrize(
    "name", ["single", "multi", "group-az-image", "requested-host", "resize", "rebuild"]
)
def test_a_captured_request_gets_the_captured_reply(cloud, placement, name):
    message = selecting(name)
    cloud.run_instance("fbc78dff-5960-4cf0-b4a1-e6a3a201e31c", "compute-1")  # the group's first
    ours, novas = cloud.send(message), message["reply"]["result"]

    def by_host(reply):  # Nova's hosts weighed the same, so their order was chance
        selections = [without_zone(comparable(each)) for found in reply for each in found]
        return {each[DATA]["service_host"]: each for each in selections}

    assert by_host(ours) == by_host(novas)
    assert list(map(len, ours)) == list(map(len, novas))
    claims = [json.loads(found[0][DATA]["allocation_request"]) for found in ours]
    claimed = zip(message["args"]["instance_uuids"], claims, strict=True)
    assert placement.held == {uuid: claim["allocations"] for uuid, claim in claimed if claim}


def test_a_selection_names_its_zone(cloud):
    assert [each[DATA]["availability_zone"] for each in cloud.send(boot())[0]] == [
        "az1",
        "az1",
        "nova",
    ]


def test_a_rebuild_asks_nothing_of_placement(cloud, placement):
    cloud.send(selecting("rebuild"))
    assert placement.calls == []


def test_a_boot_confirms_only_its_host_and_passes_on_the_request_id(cloud, placement):
    cloud.send(message := boot())
    calls = [call for call in placement.calls if call[1] != "/"]
    assert sorted(path.rpartition("/")[2] for _, path, *_ in calls) == ["traits", "vm"]
    assert {call[3]["X-OpenStack-Request-Id"] for call in calls} == {
        message["context"]["request_id"]
    }


@pytest.mark.parametrize("name", ["novalidhost-placement", "novalidhost-partial"])
def test_a_refusal_travels_as_novas_own_exception_and_leaves_no_claim(cloud, placement, name):
    message = selecting(name)
    with pytest.raises(NoValidHost):
        cloud.send(message)
    novas = json.loads(message["reply"]["failure"])
    assert cloud.sent_failure | {"tb": None} == novas | {"tb": None}
    assert placement.held == cloud.scheduler.caches.recent.by_instance == {}


def fail(*arguments):
    raise KeyError("compute-1")


TROUBLES = {
    "ComputeFilter": lambda cloud, patch: cloud.sql(CELL, "UPDATE services SET forced_down = 1"),
    "Placement answered 500": lambda cloud, patch: cloud.placement.claim_answers.extend(
        [error(500, "compute-1 is out of order")] * 4
    ),
    "Placement cannot be reached": lambda cloud, patch: cloud.placement.close(),
    "which is down": lambda cloud, patch: cloud.sql(CELL, "DROP TABLE services"),
    "failed with KeyError": lambda cloud, patch: patch.setattr(objects, "selection", fail),
}


@pytest.mark.parametrize("cause", TROUBLES)
def test_a_tenant_gets_novas_plain_text_and_the_operator_the_cause(
    cloud, placement, monkeypatch, caplog, cause
):
    TROUBLES[cause](cloud, monkeypatch)
    with pytest.raises(NoValidHost):
        cloud.send(boot())
    sent = cloud.sent_failure
    assert sent["kwargs"]["reason"] in ("", "There are not enough hosts available.")
    text = f"No valid host was found. {sent['kwargs']['reason']}"
    assert (sent["message"], sent["args"]) == (text, [text])
    assert sent["tb"] == [f"nova.exception.NoValidHost: {text}\n"]
    assert cause in cloud.decisions("vm")[0]["reason"]
    assert cause.split()[-1] in caplog.text
    assert placement.held == {}


def versioned(version):
    message = boot()
    message["args"]["spec_obj"]["nova_object.version"] = version
    return message


REFUSED = {
    "RequestSpec up to 1.15, not 1.16": versioned("1.16"),
    "RequestSpec up to 1.15, not 2.0": versioned("2.0"),
    "numa_topology": boot(numa_topology={"cells": [{"id": 0}]}),
    "pci_requests": boot(pci_requests={"requests": [{"count": 1}]}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_honoured_is_refused_by_name(cloud, placement, cause):
    with pytest.raises(NoValidHost):
        cloud.send(REFUSED[cause])
    assert placement.calls == []
    assert cause in cloud.decisions("vm")[0]["reason"]


@pytest.mark.parametrize("policy", [{"policy": "anti-affinity"}, {"policies": ["anti-affinity"]}])
def test_a_group_counts_a_member_that_is_still_being_built(cloud, policy):
    group = policy | {"members": ["a", "b", "c"], "hosts": []}
    cloud.sql(CELL, "UPDATE compute_nodes SET free_ram_mb = 1024 WHERE host != 'compute-1'")
    cloud.refresh()
    assert sorted(cloud.hosts(boot(uuid, instance_group=group))[0][0] for uuid in "abc") == [*NODES]


def test_the_aggregate_casts_change_a_hosts_zone(cloud):
    def zone():
        return cloud.send(boot(force_hosts=["compute-2"]))[0][0][DATA]["availability_zone"]

    cloud.sql("api", "DELETE FROM aggregate_hosts WHERE host = 'compute-2'")
    cloud.refresh()
    cloud.insert("api", "aggregate_hosts", aggregate_id=1, host="compute-2")
    cloud.send(capture("update_aggregates"))
    assert zone() == "az1"
    cloud.sql("api", "DELETE FROM aggregates")
    cloud.send(capture("delete_aggregate"))
    assert zone() == "nova"


@pytest.mark.parametrize("cast", ["update", "sync", "delete"])
def test_a_hosts_cast_is_taken(cloud, cast):
    assert cloud.send(capture(f"{cast}_instance_info")) is None


@pytest.mark.parametrize(
    ("answers", "host"),
    [
        ([CONFLICT] * 3, "compute-1"),
        ([CONFLICT] * 12, "compute-2"),
        ([error(409, "Full")] * 2, "compute-2"),
        ([error(500, "Out of order")] * 2, "compute-2"),
    ],
    ids=["a conflict is tried again", "but not for ever", "the room was taken", "an error"],
)
def test_a_claim_that_is_refused(cloud, placement, monkeypatch, answers, host):
    monkeypatch.setattr(placement_api, "_RACE_PAUSE_SECONDS", 0)
    placement.claim_answers += answers
    assert cloud.hosts(boot())[0][0] == host
    assert placement.held == {"vm": {NODES[host]: SMALL}}


STALE = {
    "full": lambda cloud: cloud.provider("compute-1").inventory.update(VCPU=0),
    "disabled": lambda cloud: cloud.provider("compute-1").traits.add("COMPUTE_STATUS_DISABLED"),
    "out of the zone": lambda cloud: cloud.provider("compute-1").aggregates.clear(),
    "down": lambda cloud: cloud.sql(CELL, "UPDATE services SET forced_down = host = 'compute-1'"),
}


@pytest.mark.parametrize("change", STALE)
def test_a_stale_cache_gives_no_wrong_host(cloud, change):
    STALE[change](cloud)
    assert cloud.hosts(boot(availability_zone="az1")) == [["compute-2"]]


@pytest.mark.parametrize("change", STALE)
def test_one_listing_checks_many_hosts(cloud, monkeypatch, change):
    monkeypatch.setattr(providers, "_FEW_CALLS", 0)
    STALE[change](cloud)
    assert cloud.hosts(boot(availability_zone="az1")) == [["compute-2"]]


def test_a_host_that_only_seems_full_is_not_refused(cloud):
    cloud.sql(CELL, "UPDATE compute_nodes SET free_ram_mb = 0")
    cloud.refresh()
    assert sorted(cloud.hosts(boot())[0]) == [*NODES]


def test_a_host_that_the_cache_has_not_seen_is_found(cloud):
    cloud.add_host("new", "new-node")
    assert cloud.hosts(boot(requested_destination={"host": "new"})) == [["new"]]


@pytest.mark.parametrize("is_noticed", [False, True])
def test_a_cell_that_is_down_is_skipped(cloud, is_noticed):
    cloud.add_cell("far")
    cloud.add_host("far-1", "far-node", cell="far", free_ram_mb=1024)
    cloud.refresh()
    cloud.sql(CELL, "DROP TABLE services")
    if is_noticed:
        cloud.refresh()
    assert cloud.hosts(boot()) == [["far-1"]]


def test_a_move_leaves_its_cell_only_if_it_may(cloud):
    cloud.add_cell("far")
    cloud.add_host("far-1", "far-node", cell="far")
    cloud.refresh()

    def move(**fields):
        return boot(ignore_hosts=[*NODES], requested_destination={"cell": {"uuid": CELL}, **fields})

    with pytest.raises(NoValidHost):
        cloud.send(move())
    assert cloud.hosts(move(allow_cross_cell_move=True)) == [["far-1"]]


def test_placement_failing_midway_leaves_no_claim(cloud, placement):
    broken = error(500, "Out of order")
    placement.claim_answers += [broken, broken, None, *[broken] * 9]
    with pytest.raises(NoValidHost):
        cloud.send(boot("a", "b"))
    assert list(placement.generations) == ["a"]
    assert placement.held == {}


def test_a_claim_whose_answer_is_lost_is_taken_back(cloud, placement):
    placement.lost_answers = 2
    assert cloud.hosts(boot())[0][0] == "compute-2"
    assert placement.held == {"vm": {NODES["compute-2"]: SMALL}}


def test_an_evacuated_instance_holds_both_hosts(cloud, placement):
    placement.held["vm"] = {NODES["compute-1"]: SMALL}
    cloud.send(boot(ignore_hosts=["compute-1"]))
    assert placement.held == {"vm": {NODES["compute-1"]: SMALL, NODES["compute-2"]: SMALL}}


@pytest.mark.parametrize(
    "answers",
    [[None] * 4 + [error(409, "Full")] * 2, [None] * 4 + [error(500, "Out of order")] * 2],
    ids=["no host takes it", "after its claim"],
)
def test_a_failed_evacuation_keeps_the_source(cloud, placement, answers):
    placement.held["vm"] = {NODES["compute-1"]: SMALL}
    placement.claim_answers += answers
    with pytest.raises(NoValidHost):
        cloud.send(boot("vm", "other", ignore_hosts=["compute-1"]))
    assert placement.held == {"vm": {NODES["compute-1"]: SMALL}}


@pytest.mark.parametrize("suffix", ["", "1"])
def test_a_nested_provider_gives_its_part(cloud, placement, suffix):
    placement.providers["gpu"] = Provider("gpu", NODES["compute-3"], {"VGPU": 1})
    [[selection]] = cloud.send(boot(extra_specs={f"resources{suffix}:VGPU": "1"}))
    assert placement.held["vm"] == {NODES["compute-3"]: SMALL, "gpu": {"resources": {"VGPU": 1}}}
    assert "gpu" in json.loads(selection[DATA]["allocation_request"])["mappings"][suffix]


def test_an_alternate_has_the_custom_resource_too(cloud):
    for host in ("compute-1", "compute-3"):
        cloud.provider(host).inventory["CUSTOM_GOLD"] = 1
    cloud.refresh()
    assert cloud.hosts(boot(extra_specs={"resources:CUSTOM_GOLD": "1"})) == [
        ["compute-1", "compute-3"]
    ]


def test_every_resource_may_be_in_a_numbered_group(cloud, placement):
    specs = {f"resources1:{name}": str(amount) for name, amount in SMALL["resources"].items()}
    cloud.send(boot(extra_specs=specs))
    assert placement.held == {"vm": {NODES["compute-1"]: SMALL}}


def test_no_secret_reaches_a_log_a_decision_or_a_notification(cloud, placement, caplog):
    caplog.set_level(logging.DEBUG)
    message = selecting("resize")
    secrets = ["PASSWORD", "the-users-token", PLACEMENT_TOKEN]
    message["context"]["auth_token"] = secrets[1]
    assert secrets[0] in json.dumps(message)
    reply = cloud.send(message)
    placement.claim_answers += [error(500, "Out of order")] * 4
    with pytest.raises(NoValidHost) as failed:
        cloud.send(message)
    message["args"]["spec_obj"][DATA]["requested_destination"][DATA]["host"] = ["no", "name"]
    with pytest.raises(NoValidHost) as malformed:
        cloud.send(message)

    decisions, sent = cloud.decisions(*message["args"]["instance_uuids"]), cloud.app.sent()
    assert (len(decisions), len(sent)) == (3, 2)
    assert "Refused" in caplog.text
    written = repr([reply, failed.value, malformed.value, decisions, sent, caplog.text])
    assert [secret for secret in secrets if secret in written] == []


@pytest.mark.parametrize(
    ("option", "name", "limit"),
    [(None, "single", None), (2, "single", "2"), (2, "requested-host", None)],
)
def test_the_full_query_is_limited_only_if_the_operator_says_so(
    cloud, placement, option, name, limit
):
    cloud.conf.set_override("ask_placement_below", 50, "nova_scheduler")
    cloud.conf.set_override("max_placement_results", option, "scheduler")
    placement.calls.clear()
    cloud.send(selecting(name))
    [asked] = [dict(call[2]) for call in placement.calls if call[1] == "/allocation_candidates"]
    assert asked.get("limit") == limit


def test_a_claim_that_lands_after_it_has_failed_is_replaced(cloud, placement, monkeypatch):
    cloud.conf.clear_override("ask_placement_below", "nova_scheduler")
    placement.claim_answers.append(error(504, "Gateway timeout"))
    claim = placement._claim

    def after_the_late_one(consumer, body):
        if not placement.held:
            claim(consumer, body | {"allocations": {NODES["compute-1"]: SMALL}})
        return claim(consumer, body)

    monkeypatch.setattr(placement, "_claim", after_the_late_one)
    assert cloud.hosts(boot())[0][0] == "compute-2"
    assert placement.held == {"vm": {NODES["compute-2"]: SMALL}}


def test_the_log_names_a_claim_that_cannot_be_checked(cloud, placement, monkeypatch, caplog):
    placement.lost_answers, answer = 1, placement.answer
    broken = error(500, "Out of order")
    monkeypatch.setattr(placement, "answer", lambda *c: broken if placement.held else answer(*c))
    with pytest.raises(NoValidHost):
        cloud.send(boot())
    assert "Allocations of vm may be left in Placement" in caplog.text
