"""Failing, retrying, skipping, cancelling and restarting."""

import functools
import itertools

import pytest

from moorage.queues import backoff
from moorage.queues.records import Done, Job, Keep, Wait
from moorage_rpc.exceptions import TaskNotFound
from tests.harness import configuration
from tests.queues.rig import Script, failing, job, slow

BACKOFFS = {
    "no jitter": (backoff.for_tasks, 0, [5, 6, 7, 9, 13, 21, 32, 32]),
    "jitter": (backoff.for_tasks, 0.5, [5, 6.5, 7.5, 9.5, 13.5, 21.5, 32]),
    "packages": (backoff.for_packages, 0.5, [15, 22.5, 33.75, 50.625, 60, 60]),
}


@pytest.mark.parametrize(("delay", "jitter", "waits"), BACKOFFS.values(), ids=BACKOFFS)
def test_backoff_grows_to_its_cap_and_never_overflows(delay, jitter, waits, monkeypatch):
    monkeypatch.setattr("random.random", lambda: jitter)
    seconds = functools.partial(delay, configuration())
    assert [seconds(failures + 1) for failures in range(len(waits))] == waits
    assert {seconds(failures) for failures in (63, 64, 65, 1100, 10**18)} == {waits[-1]}


def test_a_task_is_retried_until_it_succeeds_and_each_failure_is_announced(app):
    script = Script(app, T=[failing] * 80)
    script.add("TX")
    app.settle(3000)
    waits = [int(b - a + 1e-6) for a, b in itertools.pairwise(script.times)]
    assert waits == [5, 6, 7, 9, 13, 21] + [32] * 74 + [0]
    assert script.ran == "T" * 81 + "X"
    assert [event["failures"] for event in app.events("task.failed")] == list(range(1, 81))


MEDDLING = {
    "a repeat": lambda script, task: script.add("T"),
    "a task put first": lambda script, task: script.add("F", first=True),
    "a child's end": lambda script, task: script.add("C", queue="other", parent=task.id),
}


@pytest.mark.parametrize("meddle", MEDDLING.values(), ids=MEDDLING)
def test_backoff_is_not_cut_short_or_reset_by(app, meddle):
    script = Script(app, T=[failing] * 2)
    task = script.add("T")
    app.settle(1)
    meddle(script, task)
    app.settle(3)
    assert [(each["failures"], each["retry_in"]) for each in app.tasks()] == [(1, 1)]
    app.settle(1)
    assert [each["failures"] for each in app.tasks()] == [2]


def test_a_task_that_may_fail_is_announced_and_dropped(app):
    script = Script(app, T=[failing])
    script.add("TX", allow_failure=True)
    app.settle()
    assert (script.ran, script.line(), len(app.events("task.failed"))) == ("TX", "", 1)


def failing_in_its_thread(run):
    yield lambda: 1 / 0


def flooding(run):
    raise RuntimeError("x" * 100_000 + "\udc80 last words")


ERRORS = {
    "raises": (failing, "RuntimeError: broken"),
    "raises in its slow work": (failing_in_its_thread, "ZeroDivisionError: division by zero"),
    "raises at length": (flooding, "? last words"),
    "gives nothing": (lambda run: None, "not Done, Keep or Wait"),
    "gives nothing after slow work": (slow(None), "not Done, Keep or Wait"),
}


@pytest.mark.parametrize(("step", "ending"), ERRORS.values(), ids=ERRORS)
def test_it_is_a_failure_when_a_handler(app, step, ending, caplog):
    caplog.set_level("CRITICAL")  # pytest-xdist cannot carry a log with half a surrogate
    Script(app, T=[step]).add("T")
    app.settle()
    [task] = app.tasks()
    assert task["failures"] == 1
    assert task["last_error"].endswith(ending)
    assert len(task["last_error"]) < 4100


def test_a_failed_step_is_undone_and_earlier_steps_stand(app):
    def steps(run):
        script.queues.add_last(run.tx, "q", job("A"))
        name = yield lambda: "B"
        script.queues.add_last(run.tx, "q", job(name))
        yield lambda: None
        script.queues.add_last(run.tx, "q", job("C"))
        failing(run)

    script = Script(app, T=[steps])
    script.add("T")
    app.settle()
    assert script.line() == "TAB"


def test_a_task_of_an_unknown_type_runs_once_the_type_is_known(app):
    script = Script(app)
    with app.store.writing() as tx:
        script.queues.add_last(tx, "q", Job("Newer"))
    app.settle()
    assert "knows no task of type Newer" in app.tasks()[0]["last_error"]
    script.queues.register("Newer", lambda run: Done())
    app.settle(5)
    assert app.tasks() == []


@pytest.mark.parametrize(("step", "failures"), [(failing, 1), (Wait("rain"), 0)])
def test_retry_runs_a_task_now_and_keeps_its_count(app, step, failures):
    script = Script(app, T=[step])
    task = script.add("T")
    app.settle()
    app.call("retry_task", task_id=task.id)
    app.settle()
    assert (script.times, script.began[-1].failures) == ([1000, 1000], failures)


def test_skip_drops_a_task_tells_its_kind_and_frees_the_queue(app):
    script, skipped = Script(app, T=[failing]), []
    handler = script.queues.types["Test"].handler
    script.queues.register("Test", handler, on_skip=lambda tx, task: skipped.append(task.target))
    script.add("TX")
    app.settle()
    app.call("skip_task", task_id=app.tasks()[0]["id"])
    app.settle()
    assert (script.ran, script.line(), skipped) == ("TX", "", ["T"])


@pytest.mark.parametrize("method", ["retry_task", "skip_task"])
def test_an_unknown_task_is_refused(app, method):
    with pytest.raises(TaskNotFound, match="nothing"):
        app.call(method, task_id="nothing")


def test_cancelling_a_scope_reaches_all_its_queues_and_its_running_task(app):
    script = Script(app, T=[slow(Done(after=[job("Z")]))])
    script.add("TU", scope="doomed")
    script.add("X")
    [attempt] = app.turn()
    script.add("V", queue="other", scope="doomed")
    with app.store.writing() as tx:
        script.queues.declare(tx, "other", "doomed")
        script.queues.cancel(tx, "doomed")
    app.settle()
    assert attempt.run.cancelled.is_set()
    assert script.ran == "T"  # the queue is held until the work has stopped
    script.end(attempt)
    app.settle(100)
    assert script.ran == "TX"
    assert "other" not in [queue["name"] for queue in app.call("list_queues")]
    assert script.queues.scopes() == set()


def test_a_task_that_comes_and_is_cancelled_within_one_turn_does_no_work(app):
    def cancelling(run):
        script.queues.cancel(run.tx, "doomed")
        return Done()

    script = Script(app, A=[Done(after=[job("T", scope="doomed")])], T=[slow(Done())])
    script.steps["C"] = [Keep(), cancelling]
    app.turn()
    script.add("A")
    script.add("C", queue="other")
    with app.store.writing() as tx:
        [attempt] = app.runner.turn(tx, has_time=lambda: True)
    assert attempt.run.cancelled.is_set()


def test_a_restart_between_steps_repeats_the_phase_and_keeps_the_order(make_app):
    before = Script(make_app(), T=[Keep({"phase": 1}), slow(Done())])
    before.add("TAX")
    before.app.turn()
    assert before.app.turn()
    after = Script(make_app())
    after.app.settle()
    assert (after.ran, after.began[0].state) == ("TAX", {"phase": 1})


def test_backoff_outlasts_a_restart(make_app):
    before = Script(make_app(), T=[failing])
    before.add("T")
    before.app.settle()
    after = Script(make_app())
    after.app.settle(10)
    assert (after.times, after.began[0].failures) == ([1005], 1)


def test_the_listing_has_main_first_empty_queues_and_a_limit(app):
    script = Script(app)
    script.add("ABC", queue="busy")
    with app.store.writing() as tx:
        script.queues.declare(tx, "empty")
    listed = app.call("list_queues", limit=2)[:3]
    assert [(q["name"], q["length"], len(q["tasks"])) for q in listed] == [
        ("main", 0, 0),
        ("busy", 3, 2),
        ("empty", 0, 0),
    ]
