"""The CPU that one move takes in a drain, a restore, a rebalance and a failover, at two sizes.

Usage: python -m benchmarks.pacing [ROUTERS]
"""

import contextlib
import gc
import statistics
import sys
import tempfile
import time

import sqlalchemy

from benchmarks import rig  # noqa: F401 (it silences the log)
from tests.harness import App
from tests.routers.watch import Watch

HOSTS, SPARE = "abcde", "f"
TURNS = 50
RED = {"network_id": "red"}


@contextlib.contextmanager
def cloud(routers):
    """Five agents, and an empty one. A fifth of the routers is HA, and a tenth can never move."""
    with tempfile.TemporaryDirectory() as folder:
        url = sqlalchemy.make_url(f"sqlite:///{folder}/moorage.sqlite")
        app = App(url, DEFAULT={"agent_down_time": 10})
        with contextlib.closing(app.store):
            for host in HOSTS:
                app.agent(host, gateway_external_network_id=None if host == "a" else "blue")
            app.routers(*(f"a{n}" for n in range(routers // 10)), external_gateway_info=RED)
            for start in range(0, routers * 9 // 10, 500):
                app.routers(*(f"r{n}" for n in range(start, start + 390)))
                app.routers(
                    *(f"r{n}" for n in range(start + 390, start + 500)),
                    ha=True,
                    project_id=str(start),
                )
            app.agent(SPARE, gateway_external_network_id="blue")
            app.settle()
            yield app


def cpu_ms_a_move(app):
    """The mean over some turns of the queues, as they come due."""
    moved, began = 0, time.process_time()

    def count(changes):
        nonlocal moved
        bindings = app.components.routers.bindings.records
        moved += sum(each.records is bindings and each.new is None for each in changes)

    with app.store.listening(count):
        for _ in range(TURNS):
            if (due := app.runner.next_turn_at()) is not None:
                app.database.now = max(app.database.now, due)
            app.turn()
    return 1000 * (time.process_time() - began) / moved


def measure(app):
    def timed(method, **arguments):
        for host in HOSTS + SPARE:
            app.agent(host, gateway_external_network_id=None if host == "a" else "blue")
        app.call(method, **arguments)
        gc.collect()
        cost = cpu_ms_a_move(app)
        for task in app.tasks():
            app.call("skip_task", task_id=task["id"])
        return cost

    costs = {
        "rebalance, rate 10": timed("rebalance_routers", rate=10),
        "drain, rate 10": timed("drain_agent", host="a", rate=10),
        "drain, no rate": timed("drain_agent", host="b"),
        "restore, rate 10": timed("restore_agent", host="b", rate=10),
        "restore, no rate": timed("restore_agent", host="b"),
        "rebalance, no rate": timed("rebalance_routers"),
    }
    watch = Watch(app, "")
    watch.ids = dict.fromkeys(HOSTS + SPARE)
    app.call("pause_failover")
    watch.kill("c")
    watch.run(2)
    app.call("resume_failover")
    [task] = app.tasks()
    app.call("retry_task", task_id=task["id"])
    return costs | {"failover": cpu_ms_a_move(app)}


def main(routers=5000):
    runs = {routers: [], 10 * routers: []}
    for size in [*runs] * 3:
        with cloud(size) as app:
            runs[size].append(measure(app))
    for name in runs[routers][0]:
        small, large = (statistics.median(run[name] for run in each) for each in runs.values())
        print(f"{name}: {small:.2f} and {large:.2f} ms of CPU a move, {large / small:.2f} times")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
