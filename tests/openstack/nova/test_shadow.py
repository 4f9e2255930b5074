import time
import types

import pytest

from moorage.openstack.nova import agreement, shadow
from tests.openstack.nova.captures import CELL, NODES, boot

HUGE = boot(flavor={"vcpus": 1000})
CASES = {  # the request, Nova's choice, and words from the difference
    "the same host": (boot(), "compute-1", None),
    "a host of equal weight": (boot(), "compute-2", None),
    "a lighter host": (boot(), "compute-3", "below its choice; RAMWeigher accounts"),
    "a host that was filtered out": (boot(availability_zone="az1"), "compute-3", "not among"),
    "both refuse": (HUGE, None, None),
    "only moorage refuses": (HUGE, "compute-1", "moorage refuses"),
    "only Nova refuses": (boot(), None, "Nova claimed nothing"),
}


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=time.monotonic(), monotonic=lambda: clock.now)
    monkeypatch.setattr(shadow, "time", clock)
    return clock


@pytest.mark.parametrize("name", CASES)
def test_the_shadow_compares_and_claims_nothing(cloud, placement, clock, name):
    message, novas, words = CASES[name]
    cloud.sql(CELL, "UPDATE compute_nodes SET free_ram_mb = 8192 WHERE host = 'compute-2'")
    cloud.refresh()
    watcher = shadow.Shadow(cloud.scheduler, cloud.recorder, recent := agreement.Recent(0.9))
    watcher.add_request(message["args"], "req-1")
    if novas:
        placement.held["vm"] = {NODES[novas]: {"resources": {"VCPU": 1}}}
    for _ in range(10):
        clock.now += 60
        watcher.compare_next()

    [decision] = cloud.decisions("vm")
    assert (decision["shadow"], decision["nova"], decision["operation"]) == (True, novas, "boot")
    assert recent.counts() == (0 if words else 1, 1)
    with cloud.app.store.reading():
        report = agreement.report(cloud.app.database.connection)
    assert (report["compared"], report["agreement"]) == (1, 0 if words else 1)
    assert all(words in each["difference"] for each in report["differences"])
    assert {method for method, *_ in placement.calls} == {"GET"}
    assert cloud.app.sent() == []


def test_a_fault_in_moorage_is_a_difference(cloud, placement, clock, monkeypatch):
    monkeypatch.setattr("moorage.openstack.nova.selection.build_query", lambda *_: 1 / 0)
    watcher = shadow.Shadow(cloud.scheduler, cloud.recorder, recent := agreement.Recent(0.9))
    watcher.add_request(boot()["args"], "req-1")
    placement.held["vm"] = {NODES["compute-1"]: {"resources": {"VCPU": 1}}}
    clock.now += 60
    watcher.compare_next()
    assert recent.counts() == (0, 1)
    assert "ZeroDivisionError" in cloud.decisions("vm")[0]["reason"]
