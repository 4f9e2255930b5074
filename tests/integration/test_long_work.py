"""Long reads and requests, a plug-in that hangs and a clock that steps, under a real daemon."""

import concurrent.futures
import contextlib
import datetime
import json
import signal
import time
from pathlib import Path

import oslo_messaging
import pytest

from tests.harness import host, request
from tests.integration import services
from tests.integration.programs import write_tree
from tests.integration.rig import refused, repeating, wait
from tests.integration.troubled import TroubledCloud

PLUGIN = """
import pathlib, time

class Gate:
    run_filter_once_per_request = True

    def host_passes(self, host_state, spec_obj):
        if name := spec_obj.get_scheduler_hint("gate"):
            pathlib.Path(name).touch()
            while not pathlib.Path(f"{name}.open").exists():
                time.sleep(0.05)
        return True
"""


@pytest.fixture
def build(tmp_path, broker):
    with contextlib.ExitStack() as clouds:
        yield lambda **sections: clouds.enter_context(
            contextlib.closing(TroubledCloud(tmp_path, broker, **sections))
        )


@pytest.fixture
def gated(build, tmp_path):
    """A cloud in which a request with the hint `gate` makes that file, and waits for FILE.open."""
    cloud = build(filter_scheduler={"enabled_filters": "gate.Gate"})
    cloud.join(PYTHONPATH=str(write_tree(tmp_path, {"gate.py": PLUGIN})))
    cloud.call("update_inventory", hosts=[host("a")])
    return cloud


def test_small_calls_and_failover_go_on_beside_a_slow_read(gated, tmp_path):
    gate, doomed = tmp_path / "gate", gated.doomed_agent()
    asked = request(scheduler_hints={"gate": str(gate)})
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        read = pool.submit(gated.client.prepare(timeout=60).call, {}, "explain", **asked)
        try:
            wait(gate.exists)
            gated.silence(doomed)
            assert gated.place() == ["a"]
            gated.await_failover(doomed)
            assert not read.done()
        finally:
            gate.with_suffix(".open").touch()
        assert read.result()["destinations"] == [["a", "a"]]


def test_a_request_whose_plug_in_hangs_is_refused_and_the_daemon_goes_on(gated, tmp_path):
    with refused("InternalError", "A plug-in (Gate) has not returned"):
        gated.place(scheduler_hints={"gate": str(tmp_path / "gate")})
    assert gated.place() == ["a"]
    assert gated.used() == {"a": 1024}


def test_requests_that_are_too_much_for_the_daemon_are_answered(build):
    cloud = build(database="postgresql")
    daemon = cloud.join()
    cloud.call("update_inventory", hosts=[host(f"h{number}") for number in range(10_000)])

    is_named = ["in", "$host", *(f"h{number}" for number in range(600))]
    query = json.dumps(["or", is_named, [">=", "$free_ram_mb", 2048]])
    asked = request(scheduler_hints={"query": query}, filter_class_names=["JsonFilter"])
    assert cloud.call("count_capacity", **asked) == {"count": 600 * 64 + 9400 * 63}

    def starve():
        daemon.send_signal(signal.SIGSTOP)
        time.sleep(0.14)
        daemon.send_signal(signal.SIGCONT)

    with repeating(starve, 0.01):
        try:
            patient = cloud.client.prepare(timeout=90)
            placed = len(patient.call({}, "select_destinations", **request(10_000)))
        except oslo_messaging.RemoteError as error:
            placed, refusal = 0, error.value
    assert placed or "split it" in refusal
    assert sum(cloud.used().values()) == 1024 * placed


def test_failover_comes_and_only_for_the_dead_when_the_clock_steps(build, tmp_path):
    if not (library := next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)):
        services.unavailable("Install libfaketime.")
    clock, cloud = tmp_path / "clock", build()

    def set_clock(offset):
        clock.with_suffix(".new").write_text(f"{offset:+d}\n")
        clock.with_suffix(".new").replace(clock)

    set_clock(0)
    cloud.join(
        LD_PRELOAD=str(library),
        FAKETIME_TIMESTAMP_FILE=str(clock),
        FAKETIME_CACHE_DURATION="1",
        FAKETIME_DONT_FAKE_MONOTONIC="1",
    )
    for offset in (-3600, 86_400):
        doomed = cloud.doomed_agent()
        set_clock(offset)
        cloud.silence(doomed)
        cloud.await_failover(doomed)
        [*_, last] = (m for _, m in list(cloud.published) if m.get("event_type") == "agent.down")
        stamp = datetime.datetime.fromisoformat(f"{last['timestamp']}Z").timestamp()
        assert stamp - time.time() == pytest.approx(offset, abs=300)
