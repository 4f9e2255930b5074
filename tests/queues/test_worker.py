"""The real worker, with its threads."""

import threading

import pytest

from moorage.db import tables
from moorage.queues.records import Done, Keep
from tests.queues.rig import Script, slow, until, working


def test_the_slow_work_of_twenty_queues_runs_at_once(app):
    barrier = threading.Barrier(20, timeout=30)

    def meeting(run):
        yield barrier.wait
        return Done()

    script = Script(app, T=[meeting] * 20)
    with working(app) as errors:
        for number in range(20):
            script.add("T", queue=f"q{number}")
        until(app, lambda: not script.queues.records.all())
    assert (script.ran, errors) == ("T" * 20, [])


@pytest.mark.parametrize("how", ["skipped", "the term ends"])
def test_running_work_is_told_to_stop_when(app, how):
    began, told = threading.Event(), []

    def steps(run):
        yield lambda: (began.set(), told.append(run.cancelled.wait(30)))
        return Done()

    script = Script(app, T=[steps])
    task = script.add("T")
    script.add("X")
    with working(app):
        assert began.wait(30)
        if how == "skipped":
            app.call("skip_task", task_id=task.id)
            until(app, lambda: not script.line())
    assert (told, script.line()) == ([True], "" if how == "skipped" else "TX")


def clashing(run):
    row = {"sequence": 1, "kind": "test", "subject": "clash", "record": "{}"}
    run.tx.rows += [(tables.history, row)] * 2
    return Done()


@pytest.mark.parametrize("step", [clashing, slow(clashing)], ids=["first step", "later step"])
def test_a_refused_commit_fails_the_culprit_alone(app, step):
    script = Script(app, T=[step] * 1000, B=[Keep()] * 100_000)
    culprit = script.add("T")
    script.add("B", queue="busy")
    script.add("XYZ", queue="innocent")
    with working(app) as errors:
        until(app, lambda: script.queues.get(culprit.id).failures and not script.line("innocent"))
    [failure] = app.events("task.failed")
    assert failure["id"] == culprit.id
    assert "IntegrityError" in failure["last_error"]
    assert len(errors) <= 2
