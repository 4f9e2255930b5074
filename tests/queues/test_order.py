"""Which task runs when."""

import itertools

import pytest

from moorage.queues.records import Done, Keep, Wait
from tests.queues.rig import Script, failing, job, slow

HEAD, AFTER = [job("H"), job("I")], [job("A"), job("B")]

OUTCOMES = {
    "success removes the task": (Done(), "X"),
    "head tasks go first": (Done(head=HEAD), "HIX"),
    "after tasks go next": (Done(after=AFTER), "ABX"),
    "head and after keep their order": (Done(HEAD, AFTER), "HIABX"),
    "keep leaves the task": (Keep(), "TX"),
    "keep resumes after the head tasks": (Keep(head=HEAD), "HITX"),
    "a head task that was waiting moves up": (Keep(head=[job("X")]), "XT"),
}


@pytest.mark.parametrize("is_slow", [False, True], ids=["at once", "after slow work"])
@pytest.mark.parametrize(("outcome", "left"), OUTCOMES.values(), ids=OUTCOMES)
def test_outcome(app, outcome, left, is_slow):
    script = Script(app, T=[slow(outcome) if is_slow else outcome])
    script.add("TX")
    for attempt in app.turn():
        script.end(attempt)
    assert script.line() == left
    app.settle()
    assert (script.ran, script.line()) == ("T" + left, "")


def test_tasks_are_added_last_or_first_and_run_from_the_head(app):
    script = Script(app)
    script.add("AB")
    script.add("CD", first=True)
    app.settle()
    assert script.ran == "DCAB"


@pytest.mark.parametrize(
    ("outcome", "left"),
    [(Done(), "FX"), (Done(HEAD, AFTER), "HIFABX"), (Keep(head=HEAD), "HIFTX")],
)
def test_adding_first_does_not_interrupt_the_running_task(app, outcome, left):
    script = Script(app, T=[slow(outcome)])
    script.add("TX")
    [attempt] = app.turn()
    script.add("F", first=True)
    app.settle(100)
    assert script.ran == "T"
    assert not attempt.run.cancelled.is_set()
    script.end(attempt)
    assert script.line() == left


HOLD_UPS = {"slow": slow(Done()), "failing": failing, "waiting": Wait("rain")}


@pytest.mark.parametrize("step", HOLD_UPS.values(), ids=HOLD_UPS)
def test_a_task_holds_up_its_own_queue_and_no_other(app, step):
    script = Script(app, T=[step])
    script.add("TX")
    app.turn()
    script.add("AB", queue="other")
    app.settle()
    assert script.ran == "TAB"


def test_busy_queues_take_turns(app):
    script = Script(app)
    script.add("ABC")
    script.add("abc", queue="other")
    app.settle()
    assert script.ran == "AaBbCc"


def test_phases_hand_their_state_on(app):
    script = Script(app, T=[Keep({"phase": 1}), Keep(), Wait("rain", 1, {"phase": 2}), failing])
    script.add("T")
    app.settle(10)
    assert [task.state.get("phase") for task in script.began] == [None, 1, 1, 2, 2]


def test_a_timed_wait_counts_no_failure(app):
    script = Script(app, T=[Wait("rain", 3)])
    script.add("T")
    app.settle(1)
    [task] = app.tasks()
    assert (task["waiting_for"], task["retry_in"], task["failures"]) == ("rain", 2, 0)
    app.settle(10)
    assert script.times == [1000, 1003]


def test_waiting_and_empty_queues_ask_for_no_turn(app):
    script = Script(app, T=[Wait("rain")])
    task = script.add("AT")
    script.add("B", queue="other")
    app.settle()
    assert app.runner.next_turn_at() is None
    with app.store.writing() as tx:
        script.queues.wake(tx, task.id)
    assert app.runner.next_turn_at() == 0
    app.settle()
    assert script.line() == ""


@pytest.mark.parametrize("step", [Done(), failing], ids=["ends", "fails"])
def test_a_parent_is_woken_when_its_child(app, step):
    script = Script(app, P=[Wait("its child")], C=[step])
    parent = script.add("P")
    app.settle()
    script.add("C", queue="other", parent=parent.id)
    script.add("C", queue="other")  # a repeat does not orphan it
    app.settle()
    assert script.ran == "PCP"


def test_a_failed_task_that_steps_aside_goes_to_the_tail_and_still_waits(app):
    script = Script(app, T=[failing])
    script.add("TXY", steps_aside=True)
    app.turn()
    assert script.line() == "XYT"
    script.add("Z")
    app.settle(10)
    assert (script.ran, script.times) == ("TXYZT", [1000] * 4 + [1005])


def test_tasks_that_stepped_aside_come_back_each_at_its_time(app):
    script = Script(app, A=[Wait("a", 3)], B=[Wait("b", 1)], C=[Wait("c", 2)], X=[failing])
    script.add("ABC", steps_aside=True)
    script.add("X")
    app.settle(10)
    assert (script.ran, script.times[4:]) == ("ABCXBCAX", [1001, 1002, 1003, 1005])


def test_identical_waiting_tasks_run_once_in_the_first_ones_place(app):
    script = Script(app)
    script.add("TXTYT", payload={"a": 1, "b": 2})
    script.add("T", payload={"b": 2, "a": 1})
    app.settle()
    assert script.ran == "TXY"


@pytest.mark.parametrize("difference", [{"payload": {"a": 1}}, {"queue": "other"}])
def test_tasks_that_differ_are_not_merged(app, difference):
    script = Script(app)
    script.add("T")
    script.add("T", **difference)
    app.settle()
    assert script.ran == "TT"


REPEATS = {
    "added last, it lets the others go first": ([slow(Done())], False, "TXT"),
    "added first, it stays first": ([slow(Done())], True, "TTX"),
    "it outlasts the later phases": ([slow(Keep({"phase": 1}))], False, "TTXT"),
    "a retry serves it": ([slow(failing)], False, "TTX"),
}


@pytest.mark.parametrize(("steps", "first", "ran"), REPEATS.values(), ids=REPEATS)
def test_a_repeat_of_a_running_task(app, steps, first, ran):
    script = Script(app, T=list(steps))
    script.add("TX")
    [attempt] = app.turn()
    script.add("TT", first=first)
    script.end(attempt)
    app.settle(10)
    assert script.ran == ran


def add_events(script, targets, start=0):
    for number, target in zip(itertools.count(start), targets):
        script.add(target, events=({"n": number},))


def events_run(script):
    return [[event["n"] for event in task.job.events] for task in script.began]


BATCHES = {
    "adjacent ones join": ("TTT", [[0, 1, 2]]),
    "none overtakes another task": ("TTXT", [[0, 1], [2], [3]]),
    "a task takes a hundred": ("T" * 101, [list(range(100)), [100]]),
}


@pytest.mark.parametrize(("targets", "batches"), BATCHES.values(), ids=BATCHES)
def test_events(app, targets, batches):
    script = Script(app)
    add_events(script, targets)
    app.settle()
    assert events_run(script) == batches


LATECOMERS = {
    "succeeds": (Done(), False, [[0], [1]]),
    "fails": (failing, False, [[0], [0, 1]]),
    "fails, and may": (failing, True, [[0], [1]]),
    "goes on to its next phase": (Keep({"phase": 1}), False, [[0], [0, 1], [1]]),
}


@pytest.mark.parametrize(("step", "may_fail", "batches"), LATECOMERS.values(), ids=LATECOMERS)
def test_no_event_is_lost_that_joins_a_running_task_which(app, step, may_fail, batches):
    script = Script(app, T=[slow(step)])
    script.add("T", events=({"n": 0},), allow_failure=may_fail)
    [attempt] = app.turn()
    script.add("T", events=({"n": 1},), allow_failure=may_fail)
    script.end(attempt)
    app.settle(10)
    assert events_run(script) == batches
