"""How fast servers become ACTIVE with no compute agent, and what an address costs.

Usage: python -m benchmarks.servers [rate] [allocation]
"""

import contextlib
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy

from benchmarks import rig
from moorage.networks.records import Location
from tests.harness import App, host
from tests.integration.rig import wait

FLAVOR = {"vcpus": 1, "memory_mb": 1024, "root_gb": 1}
HOSTS, CALLERS, SAMPLES = 1000, 16, 500


def seconds_until_active(count):
    """A call for each server, through the broker, to a daemon on SQLite."""
    with rig.bench() as bench:
        bench.start()
        client = bench.client
        client.update_inventory(hosts=[host(f"cmp-{number}") for number in range(HOSTS)])
        for name, cidr in [("front", "10.0.0.0/16"), ("back", "10.1.0.0/16")]:
            client.create_network({"name": name, "subnets": [{"cidr": cidr}]})
        networks = [{"network": "front"}, {"network": "back"}]
        specs = [{"name": f"s{n}", "flavor": FLAVOR, "networks": networks} for n in range(count)]
        began = time.perf_counter()
        with ThreadPoolExecutor(CALLERS) as callers:
            list(callers.map(client.apply_server, specs))
        wait(lambda: not any(queue["tasks"] for queue in client.list_queues()), 600)
        took = time.perf_counter() - began
        assert [server["status"] for server in client.list_servers()] == ["ACTIVE"] * count
        assert len(client.list_ports()) == 2 * count
        return took


def rate():
    few = seconds_until_active(1000)
    print(f"1,000 servers: {few:.1f} s, {1000 / few:.0f} a second")
    many = seconds_until_active(10_000)
    print(f"10,000 servers: {many:.1f} s, {many / few:.1f} times as long")


def allocation():
    """Times making a port's record with its address and MAC, without the commit."""
    with tempfile.TemporaryDirectory() as folder:
        app = App(sqlalchemy.make_url(f"sqlite:///{folder}/moorage.sqlite"))
        app.call("create_network", network={"id": "n", "subnets": [{"cidr": "10.0.0.0/16"}]})
        ports, anywhere = app.components.ports, Location("n")
        with contextlib.closing(app.store), app.store.writing() as tx:

            def report(words):
                ms = rig.p50_ms(rig.seconds(ports.add, tx, anywhere) for _ in range(SAMPLES))
                print(f"a port in {words}: {1000 * ms:.0f} us")

            report("an empty /16")
            made = [ports.add(tx, anywhere) for _ in range(64_500)]
            report("a /16 with 65,000 addresses taken")
            for port in made[:: len(made) // SAMPLES]:
                ports.delete(tx, port)
            report("a /16 with 500 scattered addresses free")
            tx.undo()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (rate, allocation)}
    for name in sys.argv[1:] or parts:
        parts[name]()
