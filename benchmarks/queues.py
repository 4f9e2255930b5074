"""The task engine on SQLite, and what running hooks cost a caller.

Usage: python -m benchmarks.queues [rate] [growth] [idle] [hooks]
"""

import contextlib
import json
import sys
import tempfile
import threading
import time

import sqlalchemy

from benchmarks import rig, workload
from moorage.queues.records import Done, Job, Wait
from tests.harness import App
from tests.integration.rig import wait
from tests.queues.rig import until, working

TASKS, HOOKS, CALLS = 5000, 20, 300

HOOK = """#!/bin/sh
[ "$1" = --config ] && exec echo '{config}'
cd '{folder}' && [ -e go ] && touch "running-{name}" && exec sleep 120
exit 0
"""


@contextlib.contextmanager
def engine():
    with tempfile.TemporaryDirectory() as folder:
        app = App(sqlalchemy.make_url(f"sqlite:///{folder}/moorage.sqlite"))
        with contextlib.closing(app.store):
            app.components.queues.sources.clear()
            app.components.queues.register("Empty", lambda run: Done())
            app.components.queues.register("Waiting", lambda run: Wait("ever"))
            yield app


def add(app, count, queue_of, task_type="Empty", **fields):
    with app.store.writing() as tx:
        for number in range(count):
            app.components.queues.add_last(
                tx, queue_of(number), Job(task_type, str(number), **fields)
            )


def tasks_a_second(app, count):
    """Times the worker over `count` tasks, from its first commit that ends one."""
    records, marks = app.components.queues.records.by_id, []
    total = len(records)

    def mark(changes):
        if len(records) < total and (not marks or marks[0][1] - marks[-1][1] < count):
            marks.append((time.perf_counter(), len(records)))

    with app.store.listening(mark), working(app):
        until(app, lambda: marks and marks[0][1] - marks[-1][1] >= count)
    return (marks[0][1] - marks[-1][1]) / (marks[-1][0] - marks[0][0])


def rate():
    def slow(run):
        yield lambda: None
        return Done()

    for words, queues, task_type in [
        ("empty tasks", 1, "Empty"),
        ("tasks with a step in a thread, in one queue", 1, "Slow"),
        ("tasks with a step in a thread, in 20 queues", 20, "Slow"),
    ]:
        with engine() as app:
            app.components.queues.register("Slow", slow)
            add(app, TASKS, lambda number, queues=queues: f"q{number % queues}", task_type)
            print(f"{words}: {tasks_a_second(app, 3000):,.0f} a second")


def growth():
    """A task that ends adds another, so that as many wait throughout."""
    for words, queue_of, fields in [
        ("in one queue", lambda number: "q", {}),
        ("in as many queues", str, {}),
        ("that stepped aside", lambda number: "q", {"task_type": "Waiting", "steps_aside": True}),
    ]:
        costs = [microseconds_a_task(count, queue_of, fields) for count in (1000, 100_000)]
        print(f"a task, with 1,000 and 100,000 waiting {words}: {costs[0]:.0f}, {costs[1]:.0f} us")


def microseconds_a_task(waiting, queue_of, fields):
    times = []

    def renewing(run):
        times.append(time.perf_counter())
        app.components.queues.add_last(run.tx, run.task.queue, Job("Empty", f"next {len(times)}"))
        return Done()

    with engine() as app:
        app.components.queues.register("Empty", renewing)
        add(app, waiting, queue_of, **fields)
        if fields:
            add(app, 1000, queue_of)
        with working(app):
            until(app, lambda: len(times) > TASKS)
    return 1e6 * (times[TASKS] - times[0]) / TASKS


def idle():
    with engine() as app:
        add(app, 10_000, str, "Waiting")
        with working(app):
            until(app, lambda: app.components.queues.order.tasks("9999")[0].waiting_for)
            time.sleep(0.2)
            began = time.process_time()
            time.sleep(2)
            used, threads = time.process_time() - began, threading.active_count() - 1
        print(f"10,000 idle queues: {1000 * used:.2f} ms of CPU in 2 s; threads: {threads}")


def hooks():
    with rig.bench() as bench:
        (folder := bench.folder / "hooks").mkdir()
        for name in range(HOOKS):
            schedule = [{"crontab": "* * * * * *", "queue": f"q{name}"}]
            config = json.dumps({"configVersion": "v1", "schedule": schedule})
            path = folder / f"hook{name}"
            path.write_text(HOOK.format(config=config, folder=bench.folder, name=name))
            path.chmod(0o755)
        asked = list(workload.requests(CALLS, seed=0))

        def p50():
            select = bench.client.select_destinations
            return rig.p50_ms(rig.seconds(select, **each) for each in asked)

        bench.start()
        bench.client.update_inventory(**workload.inventory(1000))
        p50()  # warms up
        idle_ms = p50()
        bench.stop()
        bench.configure(modules={"global_hooks_dir": folder})
        bench.start()
        wait(lambda: "q19" in [queue["name"] for queue in bench.client.list_queues()])
        p50()
        short_ms = p50()
        (bench.folder / "go").touch()
        wait(lambda: len(list(bench.folder.glob("running-*"))) == HOOKS)
        long_ms = p50()
        bench.stop()
    print(f"select_destinations, idle: {idle_ms:.2f} ms")
    for words, ms in [("start every second", short_ms), ("are all running", long_ms)]:
        print(f"  while {HOOKS} hooks {words}: {ms:.2f} ms, {ms / idle_ms:.2f} times")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rate, growth, idle, hooks)}
    for name in sys.argv[1:] or parts:
        parts[name]()
