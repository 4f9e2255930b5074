import random

import numpy as np
import pytest

from moorage.placement.capacity import count_capacity
from moorage.placement.described import cluster_of
from moorage.placement.policy import Policy
from moorage.placement.records import Inventory
from moorage.placement.request import Query, Request
from moorage.placement.scheduler import Scheduler
from moorage.placement.topology import fit
from moorage.records import parse
from tests.harness import configuration, host
from tests.placement.topology import brute_force
from tests.placement.topology.machines import (
    OPTIONS,
    PINNED,
    asking,
    cell,
    gpus,
    random_machine,
    random_request,
)


class Cloud:
    def __init__(self, records, packs=False):
        compute = {"packing_host_numa_cells_allocation_strategy": packs}
        rules = {"enabled_filters": [], "implied_filters": []}
        conf = configuration(**OPTIONS, compute=compute, filter_scheduler=rules)
        self.scheduler = Scheduler(Policy(conf))
        self.cluster = cluster_of(conf, parse({"hosts": records}, Inventory))

    def request(self, asked):
        return Request.of(parse(asked, Query).request_spec)

    def search(self, asked):
        return self.scheduler.search(self.cluster, self.request(asked))


def random_cloud(rng, size):
    return [
        random_machine(rng, f"h{n}", rng.randint(1, 6), threads=rng.choice([1, 2, 2, 4]))
        for n in range(size)
    ]


@pytest.mark.parametrize("seed", range(10))
def test_the_filters_and_the_cells_agree_with_a_search_of_every_order(seed):
    rng, packs, fitted = random.Random(seed), seed % 2 == 1, 0
    cloud = Cloud(records := random_cloud(rng, 25), packs)
    for _ in range(30):
        search = cloud.search(asked := random_request(rng))
        if not (fitting := search.request.fitting):
            continue
        passing, wants = set(search.candidates.tolist()), fitting.wants
        for row, record in enumerate(records):
            cells, found = brute_force.first_cells(record, wants, packs), fitting.fit(row)
            assert (found and [each.host_cell for each in found.cells]) == cells, (asked, record)
            has_devices = brute_force.has_devices(record, wants.devices, None)
            assert (row in passing) == (cells is not None and has_devices), (asked, record)
            fitted += row in passing
            for rule in search.filters if row not in passing else ():
                one = search.hosts(np.array([row]))
                assert rule(one, search.request)[0] or len(rule.explain(one, search.request)) > 16
    assert fitted > 50


@pytest.mark.parametrize("seed", range(6))
def test_the_count_is_what_can_be_placed_and_no_cpu_is_given_twice(seed):
    rng, placed = random.Random(seed), 0
    cloud = Cloud(random_cloud(rng, 4))
    for _ in range(20):
        asked = random_request(rng)
        if not cloud.request(asked).demand.topology:
            continue
        count = count_capacity(cloud.scheduler, cloud.cluster, cloud.request(asked))
        for wanted in {max(1, count), count + 1}:
            asked["request_spec"]["instance_uuids"] = [f"vm-{n}" for n in range(wanted)]
            claims = cloud.scheduler.plan(cloud.cluster, cloud.request(asked)).claims
            assert len(claims) == (wanted if wanted <= count else 0), asked
            cpus = [(c.host, cpu) for c in claims for e in c.size.fit.cells for cpu in e.cpus]
            assert len(cpus) == len(set(cpus))
        placed += count
    assert placed > 10


SIXTEEN = [cell(n, socket=n // 4) for n in range(16)]
EIGHT_CELLS = PINNED | {"hw:numa_nodes": "8"}
NEAR = {"hw:pci_numa_affinity_policy": "required"}
CARD = {"vendor_id": "8086", "product_id": "154c", "tags": {"physical_network": "left"}}
PORT = {"count": 1, "spec": [{"physical_network": "left"}]}


@pytest.mark.parametrize(
    ("cells", "pools", "specs", "ports", "fits"),
    [
        (SIXTEEN, [], {}, [], True),
        (
            [cell(n, pinned_cpus=f"{8 * n + 4}" if n > 6 else "") for n in range(16)],
            [],
            {},
            [],
            False,
        ),
        (
            SIXTEEN,
            [gpus(1, n) for n in range(16)],
            NEAR | {"pci_passthrough:alias": "gpu:9"},
            [],
            False,
        ),
        (
            SIXTEEN,
            [gpus(1, n) for n in range(8, 16)],
            NEAR | {"pci_passthrough:alias": "gpu:8"},
            [],
            True,
        ),
        (
            SIXTEEN,
            [gpus(1, 0, **CARD, dev_type="type-PF"), gpus(1, None, **CARD, dev_type="type-VF")],
            {},
            [PORT],
            True,
        ),
    ],
)
def test_eight_cells_on_sixteen_take_few_steps(monkeypatch, cells, pools, specs, ports, fits):
    steps, original = [], fit.CellSearch.can_complete
    monkeypatch.setattr(fit.CellSearch, "can_complete", lambda *a: steps.append(1) or original(*a))
    search = Cloud([host("a", numa=cells, pci=pools)]).search(
        asking(EIGHT_CELLS | specs, ports=ports, vcpus=32, memory_mb=8192)
    )
    assert len(search.scores) == fits
    assert 0 < len(steps) < 2000  # there are 519 million orders
