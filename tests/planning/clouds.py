"""Seeded clouds with a job, in the form of `tests/data/move-cases`, and a way to plan for them."""

import json
import random

import numpy as np

from moorage.placement.described import cluster_of
from moorage.placement.policy import Policy
from moorage.placement.records import Inventory
from moorage.placement.scheduler import Scheduler
from moorage.planning import planner
from moorage.planning.goals import Goal
from moorage.planning.needs import kept_needs
from moorage.records import parse
from tests import ROOT
from tests.harness import configuration
from tests.planning import judge

CASES = ROOT / "tests/data/move-cases"
REFERENCE = json.loads((CASES / "reference.json").read_text())
GOALS = ["drain", "consolidate", "balance", "make-room"]

# vCPUs, MB and GPUs, with about the weights that the trace gives them.
_USUAL = {(1, 1792, 0): 52, (2, 3584, 0): 20, (8, 57344, 0): 11, (4, 7168, 0): 6, (1, 768, 0): 3}
_USUAL |= {(8, 14336, 0): 3, (4, 28672, 0): 2, (2, 14336, 0): 2, (16, 114688, 0): 1}
_ZONES = 3


def read_case(name):
    return judge.read(CASES / f"{name}.json.gz")


def inventory_of(case):
    return {key: case[key] for key in Inventory.__struct_fields__ if key in case}


class Planner:
    """The planner on one cloud, with no store."""

    def __init__(self, inventory, **sections):
        conf = configuration(**sections)
        self.cluster = cluster_of(conf, parse(inventory_of(inventory), Inventory))
        self.scheduler = Scheduler(Policy(conf))

    def plan(self, job, seconds=20):
        needs_of = kept_needs(self.cluster, self.cluster.request_of)
        return planner.plan(
            self.scheduler, self.cluster, parse(job, Goal), needs_of, seconds
        ).view()


def many_flavors(chance, count=200):
    flavors = {}
    while len(flavors) < count:
        vcpus = chance.choice([1, 1, 2, 2, 3, 4, 4, 6, 8, 10, 12, 16, 20, 24])
        memory_mb = 512 * max(1, round(vcpus * chance.uniform(1, 14)))
        gpus = chance.choice([1, 1, 2, 4]) if len(flavors) % 10 == 0 else 0
        flavors[vcpus, memory_mb, gpus] = chance.uniform(0.2, 1) / vcpus
    return flavors


def generate(seed, size, goal, is_varied=False):
    """With `is_varied`, there are 200 flavors, and a tenth of the hosts have GPUs."""
    chance = random.Random(seed)
    flavors = many_flavors(chance) if is_varied else _USUAL
    zones, ratio = min(_ZONES, 1 + size // 100), chance.choice([2.0, 4.0])
    hosts = [_host(chance, number, ratio, is_varied) for number in range(size)]
    fullness = chance.uniform(0.78, 0.88) if goal == "drain" else chance.uniform(0.55, 0.78)
    instances, groups = [], []
    for zone in range(zones):
        _fill(chance, hosts[zone::zones], f"az{zone}", flavors, fullness, instances, groups)
    aggregates = [
        {"name": f"az{zone}", "metadata": {"availability_zone": f"az{zone}"}}
        | {"hosts": [each["host"] for each in hosts[zone::zones]]}
        for zone in range(zones)
    ]
    job = {"kind": goal, "max_moves": max(10, int(size * (2.5 if goal == "consolidate" else 0.6)))}
    if goal == "drain":
        drained = chance.sample(hosts, max(1, round(size * (0.95 - fullness))))
        count = sum(len(each["instances"]) for each in drained)
        job |= {"hosts": [each["host"] for each in drained], "max_moves": 3 * count}
    elif goal == "make-room":
        job["flavor"] = {"vcpus": 16, "memory_mb": 114688, "root_gb": 170}
    records = {"hosts": hosts, "aggregates": aggregates, "instances": instances}
    return records | {"server_groups": groups, "job": job}


def _host(chance, number, ratio, is_varied):
    cores = chance.choice([32, 48])
    host = {"host": f"cmp-{number:05}", "vcpus": cores, "memory_mb": 8192 * cores}
    host |= {"local_gb": 80 * cores, "disabled": chance.random() < 0.01, "instances": []}
    host |= dict.fromkeys(["vcpus_used", "memory_mb_used", "local_gb_used"], 0)
    host |= {"cpu_allocation_ratio": ratio, "ram_allocation_ratio": 1, "disk_allocation_ratio": 1}
    return host | ({"resources": {"VGPU": 8}} if is_varied and number % 10 == 0 else {})


def _fill(chance, hosts, zone, flavors, fullness, instances, groups):
    """Puts deployments on random hosts that have room, until CPUs or memory are that full."""
    limits = np.array([[h["vcpus"] * h["cpu_allocation_ratio"], h["memory_mb"]] for h in hosts])
    free = [
        [*limit, h.get("resources", {}).get("VGPU", 0)]
        for limit, h in zip(limits.tolist(), hosts, strict=True)
    ]
    wanted, used = fullness * limits.sum(0), np.zeros(2)
    while (used < wanted).all():
        [size], members = chance.choices(list(flavors), flavors.values()), []
        policy = chance.choices([None, "anti-affinity", "affinity"], [85, 15, 0.7])[0]
        for _ in range(chance.randint(2, 6)):
            tries = [n for _, n in members[:1]] * (policy == "affinity")
            tries = tries or chance.choices(range(len(hosts)), k=12)
            if policy == "anti-affinity":
                tries = [n for n in tries if n not in dict(members).values()]
            fitting = (n for n in tries if all(a <= b for a, b in zip(size, free[n], strict=True)))
            if (number := next(fitting, None)) is not None:
                free[number] = [b - a for a, b in zip(size, free[number], strict=True)]
                members.append((_run(chance, hosts[number], zone, size, instances), number))
                used += size[:2]
        if policy and len(members) > 1:
            groups.append(
                {"uuid": f"g{len(groups)}", "policy": policy, "members": [*dict(members)]}
            )


def _run(chance, host, zone, size, instances):
    vcpus, memory_mb, gpus = size
    instance = {"uuid": f"vm-{len(instances):07}", "host": host["host"], "availability_zone": zone}
    instance |= {"vcpus": vcpus, "memory_mb": memory_mb, "root_gb": 10 + 10 * vcpus}
    instance |= {"extra_specs": {"resources:VGPU": gpus}} if gpus else {}
    instances.append(instance | {"movable": chance.random() > 0.005})
    host["instances"].append(instance["uuid"])
    for field, _, used, _ in judge.RESOURCES:
        host[used] += instance[field]
    return instance["uuid"]
