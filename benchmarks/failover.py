"""From the verdict "dead" to the last cast on the broker, beside Neutron's own failover.

Plain routers without ports leave one agent for ten others, which are simulated. Neutron's records
are richer than moorage's, and it waits for each agent to acknowledge a router; moorage casts.

Usage: python -m benchmarks.failover [--without-neutron]
"""

import argparse
import datetime
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import rig, workload
from tests.harness import request
from tests.integration import services
from tests.integration.rig import repeating, wait
from tests.real.neutron.stack import real_neutron

RUNS = {200: 5, 1000: 3, 10_000: 3}  # by the number of routers
SURVIVORS = [f"net-{number}" for number in range(10)]
HOSTS = 1000
CASTS, EVENTS = "casts", "notifications.info"
OPTIONS = {
    "DEFAULT": {"agent_down_time": 2, "router_auto_schedule": False},
    "failover": {"check_interval": 0.2},
}


def reporting(client, hosts):
    """Registers L3 agents, and keeps them alive until the block ends."""
    states = [{"host": host, "agent_type": "L3 agent"} for host in hosts]
    for state in states:
        client.report_state(state)
    return repeating(lambda: [client.cast("report_state", agent_state=s) for s in states], 0.3)


def take(bench, queue):
    """Yields the messages that wait in a queue."""
    while message := bench.amqp.default_channel.basic_get(queue, no_ack=True):
        yield json.loads(json.loads(message.body)["oslo.message"])


def give_routers(bench, host, count):
    """Binds new routers to the host, and clears away what that sends."""
    ids = [f"{host}-router-{number}" for number in range(count)]
    for start in range(0, count, 500):
        part = ids[start : start + 500]
        bench.client.create_routers([{"id": each} for each in part])
        assert len(bench.client.auto_schedule_routers(host, part)) == len(part)
    wait(lambda: bench.depth(EVENTS) >= count)
    bench.purge(EVENTS)
    bench.purge(CASTS)
    return ids


def last_arrival(bench, at_least):
    """When the casts' queue last grew. It only counts, since a consumer would lag behind."""
    depth, grew_at = 0, time.time()
    while depth < at_least or time.time() - grew_at < 0.3:
        assert time.time() - grew_at < 60, f"the failover stopped after {depth} casts"
        if (seen := bench.depth(CASTS)) > depth:
            depth, grew_at = seen, time.time()
        time.sleep(0.003)
    return grew_at, depth


def verdict_time(bench, host):
    event = next(each for each in take(bench, EVENTS) if each["event_type"] == "agent.down")
    assert event["payload"]["host"] == host, "a survivor was taken for dead"
    return datetime.datetime.fromisoformat(event["timestamp"] + "Z").timestamp()


def check_casts(bench, ids, depth):
    """The casts that were timed tell of each router's removal and of its new place, once."""
    casts = []
    with bench.amqp.channel() as channel:
        channel.basic_consume(CASTS, no_ack=True, callback=casts.append)
        while len(casts) < depth:
            bench.amqp.drain_events(timeout=30)
    added, removed = [], []
    for message in casts[:depth]:
        cast = json.loads(json.loads(message.body)["oslo.message"])
        if cast["method"] == "router_added_to_agent":
            added += cast["args"]["payload"]
        else:
            removed.append(cast["args"]["payload"]["router_id"])
    assert sorted(added) == sorted(removed) == sorted(ids)


def fail_over(bench, host, count):
    """The seconds that one failover takes, and those of the longest call that overlaps it."""
    calls = []

    def call():
        asked, began = request(1, vcpus=1, memory_mb=512, root_gb=1), time.time()
        bench.client.select_destinations(**asked)
        calls.append((began, time.time()))

    with reporting(bench.client, [host]):
        ids = give_routers(bench, host, count)
    with repeating(call, 0.02):
        end, depth = last_arrival(bench, count + 1)
    verdict = verdict_time(bench, host)
    check_casts(bench, ids, depth)
    waits = [ended - began for began, ended in calls if ended >= verdict and began <= end]
    bench.client.delete_agent(bench.client.list_agents(filters={"host": [host]})[0]["id"])
    wait(lambda: bench.depth(EVENTS) >= 2 * count)  # so that the next run inherits no backlog
    bench.purge(EVENTS)
    return end - verdict, max(waits, default=0)


def moorage_seconds(name, **database):
    """The median for each size. One daemon serves every run, so its routers add up."""
    medians = {}
    with rig.bench(**OPTIONS, moorage_database=database) as bench:
        moorage = Path(sys.executable).with_name("moorage")
        sync = [moorage, "--config-file", bench.config, "db", "sync"]
        subprocess.run(sync, check=True, stdout=subprocess.DEVNULL)
        bench.start()
        bench.client.update_inventory(**workload.inventory(HOSTS))
        bench.depth(CASTS)
        bench.amqp.default_channel.queue_bind(CASTS, "moorage", "l3_agent.#")
        with reporting(bench.client, SURVIVORS):
            for count, runs in RUNS.items():
                results = [fail_over(bench, f"dead-{count}-{run}", count) for run in range(runs)]
                took, waits = zip(*results, strict=True)
                medians[count] = statistics.median(took)
                print(
                    f"{name}, {count:,} routers: {medians[count]:.3f} s "
                    f"({min(took):.3f} to {max(took):.3f} in {runs} runs); "
                    f"the longest select_destinations {max(waits):.3f} s"
                )
    print(f"  10,000 take {medians[10_000] / medians[1000]:.1f} times as long as 1,000")
    return medians


def neutron_seconds(count):
    """One run of Neutron's `reschedule_routers_from_down_agents`, on MariaDB."""
    with real_neutron() as neutron:
        neutron.start_server()
        lines = neutron.command("bench-failover", f"--routers={count}").splitlines()
        return json.loads(lines[-1])["wall_s"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without-neutron", action="store_true")
    without_neutron = parser.parse_args().without_neutron
    ours = {"SQLite": moorage_seconds("SQLite")}
    with services.database("mysql") as url:
        connection = url.render_as_string(hide_password=False)
        ours["MariaDB"] = moorage_seconds("MariaDB", connection=connection)
    if not without_neutron:
        theirs = neutron_seconds(200)
        print(f"Neutron on MariaDB, 200 routers: {theirs:.1f} s in one run; its records are richer")
        for name, medians in ours.items():
            print(f"  moorage on {name} is {theirs / medians[200]:.0f} times faster")
        rig.keep_for_plot("Failing over 200 routers", "Neutron", theirs, ours["MariaDB"][200])
    print(f"load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
