import pytest

from moorage.cli.trace import read_trace
from moorage.placement.described import cluster_of
from moorage.placement.policy import Policy
from moorage.placement.records import Host, Inventory
from moorage.placement.request import Flavor, Request, RequestSpec
from moorage.placement.scheduler import Scheduler
from moorage.placement.simulation import Simulation, Vm
from tests import DATA
from tests.harness import configuration
from tests.placement import packing


def host(name, vcpus_used=0, gib_used=0, **fields):
    size = {"vcpus": 48, "memory_mb": 192 * 1024, "local_gb": 10}
    use = {"vcpus_used": vcpus_used, "memory_mb_used": gib_used * 1024}
    ratios = {"cpu_allocation_ratio": 1, "ram_allocation_ratio": 1}
    instances = (f"on-{name}",) if vcpus_used else ()
    return Host(host=name, instances=instances, **size | use | ratios | fields)


CHOICES = {
    "the fuller host": ([host("a", 10, 40), host("b", 30, 120)], (2, 8), "b"),
    "any busy host before an idle one": ([host("a"), host("b", 44, 1)], (2, 1), "b"),
    "RAM goes where it is spare": ([host("a", 24, 140), host("b", 24, 50)], (2, 28), "b"),
    "vCPUs go where they are spare": ([host("a", 30, 60), host("b", 24, 140)], (4, 2), "b"),
    "overcommit counts as room": (
        [host("a", 30, 120, cpu_allocation_ratio=4), host("b", 30, 120)],
        (2, 8),
        "b",
    ),
    "a host of no size": ([host("a", vcpus=0, memory_mb=0), host("b", 1, 4)], (0, 0), "b"),
    "several share a host until it is full": ([host("a"), host("b")], (16, 64), "aaab"),
}


@pytest.mark.parametrize(("hosts", "size", "expected"), CHOICES.values(), ids=CHOICES)
def test_packing_prefers(hosts, size, expected):
    conf = packing.configurations()["packing.conf"]
    flavor = Flavor(vcpus=size[0], memory_mb=size[1] * 1024, root_gb=0)
    spec = RequestSpec(instance_uuids=list("1234"[: len(expected)]), instance_type=flavor)
    plan = Scheduler(Policy(conf)).plan(cluster_of(conf, Inventory(hosts=hosts)), Request.of(spec))
    assert "".join(claim.host for claim in plan.claims) == expected


def test_packing_beats_best_fit_on_real_arrivals():
    vms = read_trace(str(DATA / "azure-vms.csv.gz"))[:5000]
    best_fit, packed = (
        Simulation(conf, packing.inventory(200)).replay(vms).summary()
        for conf in packing.configurations().values()
    )
    assert packed["refused"] == best_fit["refused"] == 0
    assert 1 <= packed["times_lower_bound"] < best_fit["times_lower_bound"]


BOUNDS = {
    "vCPUs bind": ([host("a"), host("b"), host("c")], (20, 1), 2),
    "RAM binds": ([host("a"), host("b"), host("c")], (1, 150), 3),
    "an exact fit": ([host("a"), host("b"), host("c")], (16, 64), 1),
    "the largest host first": ([host("a"), host("b"), host("c", vcpus=96)], (30, 1), 1),
    "overcommit": ([host("a", cpu_allocation_ratio=2), host("b")], (30, 1), 1),
    "earlier use": ([host("a", 24, 1), host("b", 24, 1)], (10, 1), 2),
}


@pytest.mark.parametrize(("hosts", "size", "least"), BOUNDS.values(), ids=BOUNDS)
def test_the_lower_bound_for_three_vms(hosts, size, least):
    vms = [Vm(0, 1, size[0], size[1] * 1024)] * 3
    [sample] = Simulation(configuration(), Inventory(hosts=hosts)).replay(vms).samples
    assert least == sample.lower_bound <= sample.hosts


def test_a_vm_counts_as_building_only_in_its_own_instant():
    conf = configuration(filter_scheduler={"enabled_filters": ["IoOpsFilter"]})
    vms = [Vm(time_s, 9, 1, 1) for time_s in (0, 1) for _ in range(10)]
    outcome = Simulation(conf, Inventory(hosts=[host("a")])).replay(vms)
    assert (outcome.placed, outcome.refused_by) == (16, {"IoOpsFilter": 4})
