import sys
from pathlib import Path

from tests.chaos import faults
from tests.chaos.faults import Fault, Spell
from tests.chaos.history import ACKNOWLEDGED
from tests.chaos.run import run

DEATH_WITH_FULL_HANDS = Fault(faults.freeze_then_kill, seconds=2, pause=1)


def test_a_short_storm_breaks_no_promise(tmp_path):
    steps = [
        Fault(faults.step_clock_back),
        Fault(faults.deaf_listener, seconds=2),
        DEATH_WITH_FULL_HANDS,
        Fault(faults.cut_database_link, seconds=1, victim=1, pause=0.5),
        Fault(faults.silence_broker_link, seconds=1, victim=2, pause=1),
        Fault(faults.read_only_database, seconds=1),
        Fault(faults.crash_database, pause=1),
        Fault(faults.crash_broker),
        Spell(faults.cut_broker_link),
    ]
    report = run(tmp_path, "postgresql", steps, seed=1)
    # A busy test machine may be slow; `make chaos` holds replacements and failovers to their times.
    assert [each for each in report.breaches if not each.startswith(("slow_", "late_"))] == []
    assert {each.has_lost_all for each in report.history.silences if each.is_death} == {True}
    assert any(request.outcome == ACKNOWLEDGED for request in report.history.requests.values())
    assert report.history.moves_made()
    assert report.history.agent_calls
    assert report.history.events("plan.end")


def test_a_daemon_that_acknowledges_before_its_commit_is_caught(tmp_path):
    hasty = sys.executable, Path(__file__).with_name("hasty_server.py")
    report = run(tmp_path, "mysql", [DEATH_WITH_FULL_HANDS], seed=1, command=hasty)
    assert any(breach.startswith("lost:") for breach in report.breaches)
