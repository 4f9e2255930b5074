"""The CPU that 10,000 reporting agents take, and the daemon's memory over 1,000,000 messages.

Usage: python -m benchmarks.endurance [agents] [memory]
"""

import contextlib
import itertools
import sys
import time

import psutil

from benchmarks import rig, workload
from moorage.messaging import wire
from moorage.messaging.amqp.publisher import Publisher
from moorage_rpc.rabbit.broker import Broker
from tests.harness import configuration
from tests.integration import services
from tests.integration.programs import cli

AGENTS, PERIOD_SECONDS, MESSAGES = 10_000, 10, 1_000_000


def caster(bench):
    """Casts with far less CPU than a stock client, which would crowd the daemon out."""
    publisher = Publisher(Broker(configuration(), f"{bench.url}?heartbeat_timeout_threshold=0"))
    bench.undo.enter_context(contextlib.closing(publisher))
    return lambda casts: publisher.publish(
        [wire.Outgoing("moorage", "moorage", wire.request_text(*each)) for each in casts]
    )


def heartbeat(number):
    state = {"host": f"node-{number}", "agent_type": "compute" if number % 10 else "L3 agent"}
    return "report_state", {"agent_state": state}


def agents():
    with services.database("mysql") as url:
        database = {"connection": url.render_as_string(hide_password=False)}
        with rig.bench(moorage_database=database) as bench:
            cli("--config-file", bench.config, "db", "sync")
            bench.start()
            cast, daemon = caster(bench), psutil.Process(bench.daemon.pid)
            cast(map(heartbeat, range(AGENTS)))
            bench.client.ping(120)
            time.sleep(3)
            began, used = time.monotonic(), sum(daemon.cpu_times()[:2])
            for first in range(0, 2 * AGENTS, 2):
                time.sleep(max(0, began + first * PERIOD_SECONDS / AGENTS - time.monotonic()))
                cast([heartbeat(first % AGENTS), heartbeat(first % AGENTS + 1)])
            bench.client.ping(120)
            took = time.monotonic() - began
            cores = (sum(daemon.cpu_times()[:2]) - used) / took
    print(f"{2 * AGENTS / took:.0f} reports a second, on MariaDB: {cores:.2f} cores")


def mixed_casts():
    """Half are heartbeats. The others place an instance, or release the one placed before."""
    for number, request in enumerate(workload.requests(MESSAGES // 4)):
        yield "select_destinations", request
        yield from (heartbeat(number % 500), heartbeat(500 + number % 500))
        yield "release_instances", {"instance_uuids": request["request_spec"]["instance_uuids"]}


def memory():
    with rig.bench(DEFAULT={"agent_down_time": 3600, "service_down_time": 3600}) as bench:
        bench.start()
        bench.client.update_inventory(**workload.inventory(200))
        cast, casts = caster(bench), mixed_casts()
        for sent in range(2000, MESSAGES + 1, 2000):
            cast(itertools.islice(casts, 2000))
            bench.client.ping(120)
            bench.purge("notifications.info")
            if sent % (MESSAGES // 10) == 0:
                size = psutil.Process(bench.daemon.pid).memory_info().rss / 2**20
                print(f"after {sent:,} messages: {size:.0f} MiB", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["agents", "memory"]:
        {"agents": agents, "memory": memory}[name]()
