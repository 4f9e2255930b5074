"""The silence of one of Nova's hosts counts only while the others are heard."""

import types

import pytest

from moorage.openstack.nova.moves import switches, watch
from moorage.openstack.nova.moves.api import ComputeApi

OTHERS = "compute-2", "compute-3"


@pytest.fixture
def run(nova, monkeypatch):
    """Gives a function that lets seconds pass for the watch, while some hosts report."""
    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(watch, "time", clock)
    nova.add_server("vm", "compute-1")
    nova.report("compute-1", ago=999)

    def run(seconds, *reporting):
        for _ in range(0, seconds, 4):
            clock.now += 4
            nova.report(*reporting)
            nova.cloud.scheduler.state.refresh(full=True)
            nova.backend.watch.look()
        return not nova.backend.watch.doubt("compute-1", 0)

    return run


def test_a_host_is_proven_dead_after_a_whole_down_time_of_watching(nova, run):
    assert (run(56, *OTHERS), run(16, *OTHERS)) == (False, True)
    assert nova.backend.watch.dead_hosts() == {"compute-1"}
    run(4, "compute-1")
    assert not nova.backend.watch.dead_hosts()


def test_after_an_outage_of_the_cell_a_late_host_gets_a_whole_down_time(run):
    assert (run(100), run(56, *OTHERS), run(16, *OTHERS)) == (False, False, True)


def test_a_fenced_host_is_down_and_counts_for_the_brake_until_it_is_enabled(nova, run):
    def standing():
        run(4)
        return next(s for s in nova.backend.watch.standings() if s.host == "compute-1")

    nova.client.update_host("compute-1", True, "a new fan")
    switches.mark_fenced(ComputeApi(nova.cloud.conf), "compute-1")
    row = nova.row("services", host="compute-1")
    assert (row.forced_down, row.disabled_reason) == (1, "fenced by moorage; before: a new fan")
    assert standing().is_fenced
    nova.client.update_host("compute-1", False)
    assert (standing().is_fenced, standing().is_open) == (False, True)
