"""Tiny random clouds, on which every possible plan can be tried."""

import random

import pytest

from tests.planning import judge
from tests.planning.clouds import GOALS, Planner


def tiny_case(seed, goal):
    chance, names = random.Random(seed), "abcd"
    hosts = [
        {"host": name, "vcpus": chance.choice([4, 6]), "memory_mb": chance.choice([6, 8, 9]) * 512}
        | {"local_gb": chance.choice([7, 50]), "disabled": chance.random() < 0.1, "instances": []}
        | {"cpu_allocation_ratio": chance.choice([1, 1.5])}
        | {"ram_allocation_ratio": chance.choice([1, 1, 1.25]), "disk_allocation_ratio": 1}
        | {"vcpus_used": 0, "memory_mb_used": 0, "local_gb_used": 0}
        | ({"resources": {"VGPU": 1}} if name in "ab" else {})
        for name in names
    ]
    instances = []
    for number in range(8):
        host = chance.choice(hosts)
        size = {"vcpus": chance.randint(1, 3), "memory_mb": 512 * chance.randint(1, 5)}
        size["root_gb"] = chance.randint(0, 4)
        is_first = not host["instances"]
        if all(host[u] + size[f] <= host[t] * host[r] for f, t, u, r in judge.RESOURCES):
            for field, _, used, _ in judge.RESOURCES:
                host[used] += size[field]
            host["instances"].append(uuid := f"vm-{number}")
            has_gpu = is_first and "resources" in host and chance.random() < 0.3
            more = {
                "movable": chance.random() > 0.1,
                "extra_specs": {"resources:VGPU": int(has_gpu)},
            }
            instances.append({"uuid": uuid, "host": host["host"], **size, **more})
    apart = [host["instances"][0] for host in hosts if host["instances"] and chance.random() < 0.3]
    job = {"kind": goal, "max_moves": chance.randint(1, 3)}
    job |= {"hosts": [chance.choice(names)]} if goal == "drain" else {}
    job |= {"flavor": {"vcpus": 2, "memory_mb": 1536, "root_gb": 2}} if goal == "make-room" else {}
    groups = [{"uuid": "g", "policy": "anti-affinity", "members": apart}]
    return {
        "hosts": hosts,
        "instances": instances,
        "aggregates": [],
        "server_groups": groups,
        "job": job,
    }


def best_score(cloud, moves, better):
    best = cloud.score()
    for uuid, source in list(cloud.where.items()) if moves else ():
        for target in cloud.hosts:
            if not cloud.refusal(uuid, target):
                cloud.move(uuid, target)
                best = better(best, best_score(cloud, moves - 1, better))
                cloud.move(uuid, source)
    return best


@pytest.mark.parametrize("goal", GOALS)
def test_no_plan_beats_the_bound_and_no_move_is_needless(goal):
    better, best_ones = min if goal in ("drain", "balance") else max, 0
    for seed in range(60):
        case = tiny_case(seed, goal)
        plan = Planner(case).plan(case["job"])
        moves, verdict = plan["moves"], judge.judge(case, plan["moves"])
        assert (seed, verdict["valid"], verdict.get("score")) == (seed, True, plan["after"])
        best = best_score(judge.Cloud(case), case["job"]["max_moves"], better)
        assert better(best, plan["bound"]) == plan["bound"], seed
        best_ones += plan["after"] == best
        for number in range(len(moves)):
            shorter = judge.judge(case, moves[:number] + moves[number + 1 :])
            assert (
                not shorter["valid"] or better(shorter["score"], plan["after"]) != shorter["score"]
            ), seed
    assert best_ones >= 54
