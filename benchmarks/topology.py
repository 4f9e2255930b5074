"""The decision alone for requests with cells and devices, beside Nova's filters and weighers.

No two requests in a row are alike. Each one's claim is kept, and another host reports, before the
next. Times are CPU times.

Usage: python -m benchmarks.topology
"""

import json
import random
import subprocess
import time

from msgspec.structs import replace

from benchmarks import rig
from moorage.placement import views
from moorage.placement.described import cluster_of
from moorage.placement.policy import Policy
from moorage.placement.records import Host, Inventory
from moorage.placement.request import Query, Request
from moorage.placement.scheduler import Scheduler
from moorage.records import parse
from tests.harness import configuration
from tests.placement.topology.machines import ALIASES, OPTIONS, PINNED, asking, random_machine

REQUESTS, OF_NOVAS = 120, 3
LARGE = PINNED | {"hw:mem_page_size": "1GB"}
# The cells of each host, the cells of the guest, and the extra specs to choose from.
CASES = {
    "pinned with huge pages": (2, 1, [LARGE]),
    "4 cells on 8": (8, 4, [LARGE | {"hw:numa_nodes": "4"}]),
    "a GPU, pinned": (
        2,
        1,
        [PINNED | {"pci_passthrough:alias": a} for a in ("gpu:1", "gpu:2", "any:1")],
    ),
}


class Cloud:
    def __init__(self, size, cell_count, has_topology=True):
        self.random, self.size, conf = random.Random(0), size, configuration(**OPTIONS)
        self._cell_count, self._has_topology = cell_count, has_topology
        records = [self._record(number) for number in range(size)]
        self.cluster = cluster_of(conf, parse({"hosts": records}, Inventory))
        self.scheduler = Scheduler(Policy(conf))

    def _record(self, number):
        cores = 32 // self._cell_count if self._cell_count < 8 else 8
        record = random_machine(
            self.random, f"h{number}", self._cell_count, cores, loads=(0.3, 0.5, 0.7)
        )
        return record if self._has_topology else record | {"numa": [], "pci": []}

    def decide(self, asked):
        """Returns the seconds taken and the plan. Then a claim and a report change two hosts."""
        spec, began = parse(asked, Query).request_spec, time.process_time()
        plan = self.scheduler.plan(self.cluster, Request.of(spec))
        _ = plan.refusal
        took = time.process_time() - began
        for claim in plan.claims:
            self.cluster.set_instance(None, replace(claim, building=False))
        report = parse(self._record(row := self.random.randrange(self.size)), Host)
        self.cluster.set_host(self.cluster.table.host(row), report)
        return took, plan


def requests(guest_cells, choices, too_large=False):
    rng = random.Random(1)
    for _ in range(REQUESTS):
        vcpus, memory_gb = rng.randint(1, 6) + 40 * too_large, rng.randint(1, 12)
        sizes = {"vcpus": guest_cells * vcpus, "memory_mb": guest_cells * 1024 * memory_gb}
        yield asking(rng.choice(choices), **sizes)


def beside_nova(cloud, all_asked):
    """Returns the median times of both, in ms. Nova decides only the first few requests."""
    script = rig.ROOT / "benchmarks/peers/nova_topology.py"
    command, pipe = [rig.peer_python("nova"), "-Wignore", script, *ALIASES], subprocess.PIPE
    novas, ours, sent = [], [], []
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as nova:
        for asked in all_asked:
            if len(novas) < OF_NOVAS:
                hosts = views.list_hosts(cloud.cluster, None, None)
                changed = [new for n, new in enumerate(hosts) if not sent or new != sent[n]]
                print(json.dumps({"hosts": changed, "request": asked}), file=nova.stdin, flush=True)
                took, passed = json.loads(nova.stdout.readline())
                novas.append(took)
                sent = hosts
            took, plan = cloud.decide(asked)
            ours.append(took)
            if len(ours) <= OF_NOVAS:
                print(f"  hosts that pass: Nova {passed}, moorage {plan.steps[-1]['after']}")
    return rig.p50_ms(ours), rig.p50_ms(novas)


def in_turns(clouds, all_asked):
    turns = [[cloud.decide(asked)[0] for cloud in clouds] for asked in all_asked]
    return [rig.p50_ms(samples) for samples in zip(*turns, strict=True)]


def main():
    for name, (cell_count, *guest) in CASES.items():
        print(name)
        small = Cloud(1000, cell_count)
        ours, novas = beside_nova(small, requests(*guest))
        print(f"  Nova {novas:.0f} ms, moorage {ours:.2f} ms: {novas / ours:.0f} times faster")
        clouds = small, Cloud(10_000, cell_count)
        few, many = in_turns(clouds, requests(*guest))
        print(f"  10,000 hosts: {many:.2f} ms, {many / few:.1f} times the {few:.2f} ms of 1,000")
        refused = in_turns(clouds, requests(*guest, too_large=True))
        for size, took in zip(("1,000", "10,000"), refused, strict=True):
            print(f"  no host of {size} fits: {took:.2f} ms, {took / few:.1f} times")
    for size in (1000, 10_000):
        clouds = Cloud(size, 2), Cloud(size, 2, has_topology=False)
        plain = (
            asking({}, vcpus=1 + n % 4, memory_mb=512 * (1 + n % 7)) for n in range(4 * REQUESTS)
        )
        has, lacks = in_turns(clouds, plain)
        print(
            f"a plain request, {size:,} hosts: {has:.3f} ms, "
            f"{has / lacks:.2f} times without topology"
        )


if __name__ == "__main__":
    main()
