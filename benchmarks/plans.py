"""The planner beside a reference solver and a greedy planner, and calls while it works.

Usage: python -m benchmarks.plans [cases] [large] [calls]
"""

import gc
import sys
import threading
import time

from benchmarks import rig
from benchmarks.peers import greedy, solver
from moorage_rpc.client import Client
from tests.harness import request
from tests.planning import judge
from tests.planning.clouds import GOALS, REFERENCE, Planner, generate, inventory_of, read_case

LARGE = {"10,000 hosts": (10_000, False), "1,000 hosts, 200 flavors and GPUs": (1000, True)}


def cpu_seconds(action, *arguments):
    gc.freeze()  # as the daemon does with what it has loaded
    began = time.process_time()
    return action(*arguments), time.process_time() - began


def planned(case):
    """Returns moorage's plan as the judge sees it, and the seconds that it took."""
    plan, seconds = cpu_seconds(Planner(case).plan, case["job"])
    verdict = judge.judge(case, plan["moves"])
    assert (verdict["valid"], verdict["score"]) == (True, plan["after"]), verdict
    ours = f"{plan['before']} to {plan['after']} in {verdict['moves']} moves, bound {plan['bound']}"
    return ours, seconds


def cases():
    for name, known in REFERENCE.items():
        case = read_case(name)
        ours, seconds = planned(case)
        (moves, bound), theirs = cpu_seconds(solver.solve, case)
        print(
            f"{name}: {ours}, {seconds:.2f} s. Solver: {judge.judge(case, moves)['score']} in "
            f"{len(moves)} moves, bound {bound['score']}, {theirs:.2f} s ({seconds / theirs:.2f} "
            f"times its time). Greedy: {known['greedy']['score']}",
            flush=True,
        )


def large():
    for title, (size, is_varied) in LARGE.items():
        for goal in GOALS:
            case = generate(1, size, goal, is_varied)
            ours, seconds = planned(case)
            moves, theirs = cpu_seconds(greedy.plan, case)
            score = judge.judge(case, moves)["score"]
            print(
                f"{title}, {goal}: {ours}, {seconds:.1f} s. Greedy: {score}, {theirs:.1f} s",
                flush=True,
            )


def calls():
    case = read_case("drain-1000-tight")
    with rig.bench() as bench, Client.from_config(bench.config, timeout=300) as operator:
        bench.start()
        bench.client.update_inventory(**inventory_of(case))

        def place():
            spec = request()["request_spec"]
            took = rig.seconds(bench.client.select_destinations, spec)
            bench.client.release_instances(spec["instance_uuids"])
            return took

        idle, busy = [], []
        for _ in range(5):
            idle += [place() for _ in range(200)]
            planning = threading.Thread(
                target=operator.drain_hosts, args=[case["job"]["hosts"], None, True]
            )
            planning.start()
            while planning.is_alive():
                busy.append(place())
    idle_ms, busy_ms = rig.p50_ms(idle), rig.p50_ms(busy)
    print(f"A call: {idle_ms:.2f} ms idle, and {busy_ms / idle_ms:.2f} times that while planning")
    print(f"The slowest: {1000 * max(idle):.0f} ms idle, {1000 * max(busy):.0f} ms while planning")


if __name__ == "__main__":
    for part in (cases, large, calls):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
