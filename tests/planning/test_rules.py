"""A plan obeys the rules that placement obeys."""

import pytest

from moorage_rpc.exceptions import HostNotFound, InvalidRequest
from tests.harness import host
from tests.instances.rig import GPU, aggregates
from tests.placement.topology.machines import ONE_GPU, OPTIONS, PINNED, cell, gpus, machine
from tests.planning.clouds import Planner

DRAIN = {"kind": "drain", "hosts": ["a"]}


class NotOnB:
    """A filter in Nova's style."""

    def host_passes(self, host_state, spec):
        return host_state.host != "b"


class AtMostTwo:
    def host_passes(self, host_state, spec):
        return host_state.num_instances < 2


def vm(uuid, on, gb=1, vcpus=1, **fields):
    return {"uuid": uuid, "host": on, "vcpus": vcpus, "memory_mb": 1024 * gb, "root_gb": 1} | fields


def small(name, gb=8, **fields):
    return host(name, memory_mb=1024 * gb, **fields)


def plan(hosts, instances, job=DRAIN, options=None, **records):
    return Planner({"hosts": hosts, "instances": instances, **records}, **options or {}).plan(job)


def steps(found):
    return [f"{each['instance']}>{each['to']}" for each in found["moves"]]


def with_filter(name):
    return {"filter_scheduler": {"enabled_filters": ["ComputeFilter", name]}}


def test_an_instance_makes_way_for_a_larger_one():
    running = [vm("large", "a", 7), vm("small", "b", 2), vm("fixed", "c", 6, movable=False)]
    found = plan([*map(small, "abc")], running)
    assert (steps(found), found["after"], found["bound"]) == (["small>c", "large>b"], 0, 0)


def test_two_full_hosts_swap_by_way_of_a_third():
    hosts = [small("a"), small("b", vcpus=2), small("c", vcpus=1), small("d", 4, vcpus=1)]
    for each in hosts:
        each["cpu_allocation_ratio"] = 1
    running = [vm("new", "a", 8, 2), vm("one", "b", 4), vm("two", "b", 1)]
    found = plan(hosts, running)
    assert (found["after"], len(found["moves"]), steps(found)[-1]) == (0, 3, "new>b")


def test_an_easy_drain_follows_the_weighers():
    found = plan([*map(host, "abc")], [vm(f"vm-{n}", "a") for n in range(4)])
    assert sorted(each["to"] for each in found["moves"]) == ["b", "b", "c", "c"]


def test_what_cannot_move_is_named_with_the_reason():
    hosts = [small("a", 64, instances=["stranger"]), small("b")]
    running = [vm("fixed", "a", movable=False), vm("huge", "a", 9), vm("x", "a"), vm("y", "a")]
    together = [{"uuid": "g", "policy": "affinity", "members": ["x", "y"]}]
    found = plan(hosts, [*running, vm("free", "a")], server_groups=together)
    reasons = {each["instance"]: each["reason"] for each in found["left"]}
    assert (steps(found), found["after"], found["bound"]) == (["free>b"], 5, 5)
    assert "not movable" in reasons["fixed"]
    assert "b lacks 2048 MB of RAM" in reasons["huge"]
    assert "no record" in reasons["stranger"]
    assert "affinity group g" in reasons["x"]


def test_a_budget_ends_a_drain():
    found = plan([*map(host, "ab")], [vm(name, "a") for name in "xyz"], DRAIN | {"max_moves": 2})
    assert (found["after"], found["bound"]) == (1, 1)
    assert found["left"][0]["reason"] == "The plan has used up its moves."


@pytest.mark.parametrize("goal", [DRAIN, {"kind": "consolidate", "max_moves": 1}])
def test_a_plain_instance_goes_to_a_gpu_host_last(goal):
    hosts = [small("a"), small("b", 64, resources={"VGPU": 1}), small("c")]
    fixed = [vm(f"on-{name}", name, movable=False) for name in "bc"]
    assert steps(plan(hosts, [vm("vm", "a"), *fixed], goal)) == ["vm>c"]


def test_a_gpu_and_a_trait_are_freed_by_a_chain():
    fast = {"trait:CUSTOM_FAST": "required"}
    hosts = [
        host(name, resources={"VGPU": 1}, traits=["CUSTOM_FAST"] * (name != "c")) for name in "abc"
    ]
    running = [vm("picky", "a", extra_specs=GPU | fast), vm("easy", "b", extra_specs=GPU)]
    assert steps(plan(hosts, running)) == ["easy>c", "picky>b"]


def test_pinned_cpus_are_freed_by_a_chain():
    hosts = [machine(name, numa=[cell(0)], pci=[]) for name in "abc"]
    running = [vm(uuid, on, vcpus=n, extra_specs=PINNED) for uuid, on, n in ["Wa4", "Xb2", "Yc2"]]
    found = plan(hosts, [each | {"vcpus": int(each["vcpus"])} for each in running])
    assert steps(found) in (["X>c", "W>b"], ["Y>b", "W>c"])


def test_a_host_with_enough_cpus_in_no_one_cell_is_not_used():
    halves = [cell(0, pinned_cpus="4-5"), cell(1, pinned_cpus="12-13")]
    hosts = [machine("a"), machine("b", numa=halves, vcpus_used=4)]
    found = plan(hosts, [vm("wide", "a", vcpus=4, extra_specs=PINNED)])
    assert not found["moves"]
    assert "no cell has 4 free dedicated CPUs" in found["left"][0]["reason"]


def test_no_device_is_given_twice():
    hosts = [machine("a"), machine("b", pci=[gpus(1)])]
    found = plan(hosts, [vm(name, "a", extra_specs=ONE_GPU) for name in "xy"], options=OPTIONS)
    assert (len(found["moves"]), found["after"], found["bound"]) == (1, 1, 1)


def test_a_group_with_a_scope_is_kept_in_its_racks():
    racks = aggregates("rack", r1="ab", r2="cd", r3="e")
    groups = [
        {"uuid": policy, "policy": policy, "members": members, "rules": {"scope": "rack"}}
        for policy, members in [("affinity", ["x", "y"]), ("anti-affinity", ["p", "q", "r"])]
    ]
    running = [vm("x", "a"), vm("y", "b"), vm("p", "a"), vm("q", "c"), vm("r", "e")]
    found = plan([*map(host, "abcde")], running, aggregates=racks, server_groups=groups)
    assert sorted(steps(found)) == ["p>b", "x>b"]


def test_a_member_of_an_anti_affinity_group_gets_the_place_that_it_needs():
    running = [vm("member", "a", 4), vm("other", "a", 4), vm("rival", "b", 4), vm("any", "c", 4)]
    apart = [{"uuid": "g", "policy": "anti-affinity", "members": ["member", "rival"]}]
    found = plan([*map(small, "abc")], running, server_groups=apart)
    assert sorted(steps(found)) == ["member>c", "other>b"]


def test_a_plug_in_filter_is_asked():
    running = [vm("x", "a"), vm("y", "b"), vm("z", "c")]
    options, job = with_filter(f"{__name__}.NotOnB"), {"kind": "consolidate", "max_moves": 9}
    found = plan([*map(host, "abc")], running, job, options)
    assert (found["after"], found["bound"]) == (2, 2)
    assert "b" not in {each["to"] for each in found["moves"]}


@pytest.mark.parametrize("name", [f"{__name__}.AtMostTwo", "NumInstancesFilter"])
def test_a_filter_that_counts_instances_is_obeyed(name):
    options = with_filter(name)
    options["filter_scheduler"]["max_instances_per_host"] = 2
    running, job = [vm(each, each) for each in "abcd"], {"kind": "consolidate", "max_moves": 9}
    found = plan([*map(host, "abcd")], running, job, options)
    assert (found["after"], len(found["moves"])) == (2, 2)


def test_a_host_past_its_limit_is_relieved_and_takes_nothing():
    running = [vm(name, "a", 3) for name in "wxyz"]
    found = plan([*map(small, "ab")], running, {"kind": "balance", "max_moves": 9})
    assert (found["before"], found["after"], found["bound"], len(found["moves"])) == (
        150,
        75,
        75,
        2,
    )


@pytest.mark.parametrize("kind", ["consolidate", "balance"])
@pytest.mark.parametrize("hosts", [[], [host("a")], [host("a", memory_mb=0, local_gb=None)]])
def test_a_cloud_with_nothing_to_move_has_an_empty_plan(kind, hosts):
    found = plan(hosts, [], {"kind": kind, "max_moves": 5})
    assert (found["moves"], found["after"], found["bound"]) == (
        [],
        found["before"],
        found["before"],
    )


@pytest.mark.parametrize(
    ("job", "error", "words"),
    [
        ({"kind": "drain", "hosts": ["z"]}, HostNotFound, "z"),
        ({"kind": "drain"}, InvalidRequest, "hosts is empty"),
        ({"kind": "make-room"}, InvalidRequest, "needs a flavor"),
        ({"kind": "make-room", "flavor": vm("", "", extra_specs=PINNED)}, InvalidRequest, "NUMA"),
        ({"kind": "make-room", "flavor": vm("", "", 0, 0, root_gb=0)}, InvalidRequest, "no room"),
    ],
)
def test_a_goal_that_makes_no_sense_is_refused(job, error, words):
    with pytest.raises(error, match=words):
        plan([host("a")], [], job)
