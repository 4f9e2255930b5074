"""A drain through a real Neutron's API, beside the same bare calls at the same concurrency.

The routers go to and fro between two simulated agents. moorage's time runs from the request until
the emptied agent is disabled, so it includes its listings and its polls of the agents.
"""

import concurrent.futures
import contextlib
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import rig
from tests.real.neutron.beside import Beside
from tests.real.neutron.simulated import simulated_agents
from tests.real.neutron.stack import real_neutron

ROUTERS, CONCURRENCY, ROUNDS = 200, 4, 4


def bare(neutron, ids, source, target):
    agents = {host: f"agents/{each['id']}/l3-routers" for host, each in neutron.agents().items()}

    def move(router):
        neutron.call("DELETE", f"{agents[source]}/{router}")
        neutron.call("POST", agents[target], {"router_id": router})
        neutron.call("GET", f"routers/{router}/l3-agents")

    with concurrent.futures.ThreadPoolExecutor(CONCURRENCY) as pool:
        return rig.seconds(lambda: list(pool.map(move, ids)))


def drain(neutron, ids, source, target):
    with contextlib.ExitStack() as undo:  # so that its polls do not slow the bare calls
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory()))
        limit = {"max_concurrent_moves": CONCURRENCY}
        moorage = Beside(neutron, folder, undo, neutron_scheduler=limit)
        moorage.start()
        began = time.perf_counter()
        moorage.client.drain_agent(source)
        while moorage.tasks("drain/"):
            time.sleep(0.1)
        took = time.perf_counter() - began
    enabled = {"agent": {"admin_state_up": True}}
    neutron.call("PUT", f"agents/{neutron.agents()[source]['id']}", enabled)
    return took


def main():
    times, source, target = {bare: [], drain: []}, "a", "b"
    with real_neutron() as neutron:
        neutron.start_server()
        with simulated_agents(neutron, [source, target], 30):
            ids = neutron.routers_for(source, ROUTERS)
            for number in range(ROUNDS):
                for way in (drain, bare) if number % 2 else (bare, drain):
                    times[way].append(way(neutron, ids, source, target))
                    assert neutron.routers_on(target) == ids
                    source, target = target, source
    ratios = [ours / theirs for theirs, ours in zip(*times.values(), strict=True)]
    theirs, ours = map(statistics.median, times.values())
    print(
        f"{ROUTERS} routers, {CONCURRENCY} at once: bare {theirs:.1f} s, moorage {ours:.1f} s: "
        f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    main()
