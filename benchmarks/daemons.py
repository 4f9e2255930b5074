"""Requests a second from three daemons beside those from one, on each shared database.

Each spell begins idle, so it includes the time that the followers take to give way.
"""

import concurrent.futures
import itertools
import statistics
import time

from benchmarks import rig, workload
from moorage_rpc.client import Client
from tests.integration import services
from tests.integration.programs import cli
from tests.integration.rig import wait

CALLERS, SECONDS, ROUNDS = 6, 8, 5

chain = itertools.chain.from_iterable


def call_for_a_while(config, seed):
    with Client.from_config(config) as client:
        client.ping(30)
        deadline = time.monotonic() + SECONDS
        asked = itertools.takewhile(
            lambda _: time.monotonic() < deadline, workload.requests(10**6, seed)
        )
        return [
            each["request_spec"]["instance_uuids"]
            for each in asked
            if client.select_destinations(**each)
        ]


def measure(kind, callers):
    with services.database(kind) as url:
        database = {"connection": url.render_as_string(hide_password=False)}
        with rig.bench(moorage_database=database) as bench:
            cli("--config-file", bench.config, "db", "sync")
            bench.start()
            bench.client.update_inventory(**workload.inventory(1000))
            seeds, rates = itertools.count(), {1: [], 3: []}

            def rate_of(count):
                wait(
                    lambda: sum(each["consuming"] for each in bench.client.list_daemons()) == count,
                    60,
                )
                placed = [*chain(callers.map(call_for_a_while, [bench.config] * CALLERS, seeds))]
                rates[count].append(len(placed) / SECONDS)
                bench.client.release_instances([*chain(placed)])

            for _ in range(ROUNDS):
                rate_of(1)
                others = [bench.spawn(), bench.spawn()]
                rate_of(3)
                for daemon in others:
                    daemon.terminate()
                    daemon.wait()
    one, three = map(statistics.median, rates.values())
    ratios = [many / lone for lone, many in zip(*rates.values(), strict=True)]
    print(
        f"{kind}: one daemon {one:.0f} a second, three {three:.0f}: "
        f"{statistics.median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f})"
    )


if __name__ == "__main__":
    with concurrent.futures.ProcessPoolExecutor(CALLERS) as pool:
        list(pool.map(time.sleep, [0.1] * CALLERS))  # so that they fork before anything connects
        for name in ("mysql", "postgresql"):
            measure(name, pool)
