"""What instances hold of cells and devices, through reports, moves and restarts."""

import contextlib
import random
import re

import pytest
from msgspec.structs import replace

from moorage.placement.capacity import use_by_zone
from moorage.placement.topology.cpus import cpu_set, cpu_text
from moorage_rpc.exceptions import ClaimConflict, Conflict, InvalidRequest, NoValidHost
from tests.harness import host
from tests.instances.rig import confirm, load, move, place, revert, show
from tests.placement.topology.machines import (
    GB_PAGE,
    ONE_GPU,
    OPTIONS,
    PINNED,
    asking,
    cell,
    gpus,
    machine,
)

LARGE = {"hw:mem_page_size": "1GB"}
CARD = {"vendor_id": "8086", "product_id": "154c", "dev_type": "type-VF", "count": 1}
CARD |= {"numa_node": 0, "tags": {"physical_network": "left"}}
PORT = {"count": 1, "spec": [{"physical_network": "left"}]}


@pytest.fixture
def app(make_app):
    app = make_app(**OPTIONS)
    load(app, machine("a"))
    return app


def pinned(app, name="a"):
    [node] = app.call("show_host", host=name)
    return cpu_text(cpu for each in node["numa"] for cpu in cpu_set(each["pinned_cpus"]))


def free_gpus(app, name="a"):
    return app.call("show_host", host=name)[0]["pci"][0]["count"]


def count(app, specs, **fields):
    return app.call("count_capacity", **asking(specs, **fields))["count"]


def test_the_caller_is_told_the_cpus_pages_and_devices(app):
    specs = PINNED | LARGE | ONE_GPU | {"hw:emulator_threads_policy": "isolate"}
    [given] = app.call("select_destinations", **(asked := asking(specs, ids=["vm"], vcpus=2)))
    [place], [devices] = given["topology"]["cells"], given["topology"]["devices"]
    assert (place["host_cell"], place["page_size_kb"]) == (1, GB_PAGE)
    assert (place["pinning"], place["emulator_cpu"]) == ([[0, 12], [1, 13]], 14)
    assert (devices["product_id"], devices["count"], devices["numa_node"]) == ("20b5", 1, 1)
    assert app.call("select_destinations", **asked) == [given]
    assert show(app)["topology"] == given["topology"]
    assert (show(app)["vcpus"], show(app)["resources"]) == (2, {"PCPU": 2})
    assert (pinned(app), free_gpus(app)) == ("12-14", 1)


def test_asking_again_for_other_devices_is_a_conflict(app):
    place(app, specs=ONE_GPU)
    with pytest.raises(ClaimConflict, match="other NUMA cells or PCI devices"):
        place(app, specs={"pci_passthrough:alias": "gpu:2"})


def test_holds_last_through_a_restart_and_end_with_a_release(app, make_app):
    place(app, specs=PINNED | ONE_GPU, vcpus=3)
    app.store.close()
    app = make_app(**OPTIONS)
    assert (pinned(app), free_gpus(app)) == ("12-14", 1)
    app.call("release_instances", instance_uuids=["vm"])
    assert (pinned(app), free_gpus(app), app.call("audit")) == ("", 2, [])


def test_pinned_and_shared_cpus_are_counted_apart(app):
    assert (count(app, {}, vcpus=4), count(app, PINNED, vcpus=2)) == (8, 4)
    place(app, specs=PINNED, vcpus=4)
    assert (count(app, {}, vcpus=4), count(app, PINNED, vcpus=2)) == (8, 2)
    [zone] = use_by_zone(app.components.placement.cluster, "nova")
    assert (zone["vcpus_used"], zone["resources"]) == (0, {"PCPU": {"total": 8, "used": 4}})


def test_a_host_with_only_dedicated_cpus_takes_no_plain_instance(app):
    load(app, machine("a", vcpus=0, numa=[cell(0, cpus="")], pci=[]))
    assert (count(app, {}), count(app, PINNED)) == (0, 4)


def test_plain_instances_keep_off_hosts_with_free_devices(app):
    load(app, machine("b", pci=[]))
    assert (place(app, "plain"), place(app, specs=ONE_GPU)) == ("b", "a")


def test_a_report_that_shows_other_cpus_replaces_the_claim(app):
    place(app, "first", PINNED, vcpus=2)
    place(app, "second", PINNED, vcpus=2)
    assert show(app, "second")["topology"]["cells"][0]["pinning"] == [[0, 6], [1, 7]]
    # The host has given the first instance the CPUs that the second was told to take.
    cells = [cell(0, pinned_cpus="6-7"), cell(1)]
    load(app, machine("a", numa=cells, vcpus_used=2, instances=["first"]))
    assert (pinned(app), app.call("audit")) == ("4-7", [])


def test_cpus_that_a_host_did_not_use_go_to_the_next_instance_for_good(app):
    load(app, machine("a", numa=[cell(0)], pci=[]))
    place(app, "first", PINNED, vcpus=2)

    def report(cpus, *listed):
        use = {"numa": [cell(0, pinned_cpus=cpus)], "vcpus_used": 2 * len(listed)}
        load(app, machine("a", pci=[], instances=list(listed), **use))

    report("6-7", "first")
    place(app, "second", PINNED, vcpus=2)
    report("4-7", "first", "second")
    assert [show(app, each)["topology"]["is_assumed"] for each in ("first", "second")] == [1, 0]
    assert app.call("audit") == []
    app.call("release_instances", instance_uuids=["first"])
    assert {4, 5} <= cpu_set(pinned(app))
    report("4-5", "second")
    assert pinned(app) == "4-5"


@pytest.mark.parametrize("on_first_cell", [1, 2])
def test_a_device_that_the_host_takes_from_another_cell_is_counted_once(app, on_first_cell):
    load(app, machine("b", pci=[gpus(on_first_cell, 0), gpus(1)]))
    uuids = [f"vm-{number}" for number in range(on_first_cell)]
    for uuid in uuids:
        place(app, uuid, ONE_GPU, force_hosts=["b"])
    load(app, machine("b", pci=[gpus(1, 0), gpus(0)], instances=uuids))
    pools = app.call("show_host", host="b")[0]["pci"]
    assert [(each["count"], each["total"]) for each in pools] == [(1, on_first_cell), (0, 1)]


def test_an_image_that_requires_threads_needs_smt_though_the_flavor_only_prefers_them(app):
    specs = PINNED | {"hw:cpu_thread_policy": "prefer"}
    asked = asking(specs, {"hw_cpu_thread_policy": "require"})
    with pytest.raises(NoValidHost, match="a has no SMT"):
        app.call("select_destinations", **asked)
    # As in Nova, the threads need not be those that the instance gets.
    load(app, machine("b", numa=[cell(0), cell(1, siblings=[[8, 9]])]))
    assert app.call("count_capacity", **asked)["count"] == 8


@pytest.mark.parametrize("stated", [1, 2], ids=["it subtracts", "it always says the same"])
def test_a_device_is_counted_once_whether_or_not_the_report_subtracts_it(app, stated):
    place(app, specs=PINNED | ONE_GPU)
    for _ in range(2):
        load(app, machine("a", pci=[gpus(stated)], instances=["vm"]))
        assert (pinned(app), free_gpus(app)) == ("12", 1)


def test_a_device_that_a_stranger_frees_can_be_used(app):
    load(app, machine("b", pci=[gpus(1)], vcpus_used=1))
    place(app, specs=ONE_GPU, force_hosts=["b"])
    load(app, machine("b", pci=[gpus(0)], vcpus_used=2, instances=["vm"]))
    load(app, machine("b", pci=[gpus(1)], vcpus_used=1, instances=["vm"]))
    assert free_gpus(app, "b") == 1


def test_a_hardware_load_forgets_no_use(app):
    place(app, specs=PINNED | LARGE | ONE_GPU, vcpus=2)
    used = cell(1, pinned_cpus="12-13", memory_usage=1024)
    used["pages"][1]["used"] = 1
    load(app, machine("a", numa=[cell(0), used], pci=[gpus(1)], vcpus_used=2, instances=["vm"]))
    before = app.call("list_hosts")
    app.call("update_hardware", hosts=[machine("a"), machine("a")])
    app.call("update_hardware", hosts=[{"host": "a", "vcpus": 8}])
    assert app.call("list_hosts") == before
    app.call("update_hardware", hosts=[machine("a", pci=[gpus(4)])])
    assert free_gpus(app) == 3
    with pytest.raises(InvalidRequest, match=r"numa\.pinned_cpus belongs in a report"):
        app.call("update_hardware", hosts=[machine("a", numa=[used])])


def test_a_hardware_load_frees_no_device_that_a_stranger_may_hold(app):
    load(app, machine("b", pci=[gpus(1)], vcpus_used=4))
    app.call("update_hardware", hosts=[machine("b")])
    assert free_gpus(app, "b") == 1


@pytest.mark.parametrize(("end", "kept", "freed"), [(confirm, "b", "a"), (revert, "a", "b")])
def test_a_move_holds_both_hosts_until_it_ends(app, end, kept, freed):
    place(app, specs=PINNED | ONE_GPU, vcpus=2)
    cells = [cell(0), cell(1, pinned_cpus="12-13")]
    load(app, machine("a", numa=cells, pci=[gpus(1)], vcpus_used=2, instances=["vm"]))
    load(app, machine("b"), host("plain"))
    assert move(app)["topology"]["cells"][0]["host_cell"] == 1
    assert [(pinned(app, name), free_gpus(app, name)) for name in "ab"] == [("12-13", 1)] * 2
    end(app)
    assert (pinned(app, kept), free_gpus(app, kept)) == ("12-13", 1)
    assert (pinned(app, freed), free_gpus(app, freed)) == ("", 2)
    assert app.used("vcpus_used") == {kept: 2, freed: 0, "plain": 0}


def test_a_move_needs_the_devices_of_the_instances_ports(app):
    load(app, machine("b", pci=[CARD]))
    app.call("select_destinations", **asking({}, ports=[PORT], ids=["vm"]))
    with pytest.raises(NoValidHost, match="a has no devices with physical_network=left"):
        move(app)


def test_a_resize_in_place_reuses_its_own_cpus_and_devices(app):
    place(app, specs=PINNED | {"pci_passthrough:alias": "gpu:2"}, vcpus=3)
    assert move(app, flavor={"vcpus": 4})["host"] == "a"
    assert (pinned(app), free_gpus(app), app.call("audit")) == ("12-15", 0, [])
    revert(app)
    assert pinned(app) == "12-14"


def test_a_described_instance_holds_what_its_host_does_not_state(app):
    given = {"uuid": "vm", "host": "a", "vcpus": 3, "memory_mb": 1024, "root_gb": 1}
    given["extra_specs"] = PINNED | ONE_GPU
    for _ in range(2):
        load(app, instances=[given])
        assert (pinned(app), free_gpus(app)) == ("12-14", 1)
    assert show(app)["topology"]["is_assumed"]
    with pytest.raises(InvalidRequest, match=r"instances: vm: .* does not define 'tpu'"):
        load(app, instances=[given | {"extra_specs": {"pci_passthrough:alias": "tpu:1"}}])


def test_an_instance_that_is_built_on_an_alternate_holds_that_hosts_cells(app):
    place(app, specs=PINNED | ONE_GPU, vcpus=2)
    load(app, machine("b", instances=["vm"]))
    assert [(pinned(app, name), free_gpus(app, name)) for name in "ab"] == [("", 2), ("12-13", 1)]


def test_the_audit_finds_a_cpu_that_is_claimed_twice(app):
    place(app, specs=PINNED)
    records = app.components.placement.instances
    with app.store.writing() as tx:
        tx.put(records, replace(records.get("vm"), id="twin"))
    assert [each["breach"] for each in app.call("audit")] == [
        "a has 2 claims on CPU 4 in cell 0, and the limit is 1"
    ]


NEAR = {"hw:pci_numa_affinity_policy": "required"}


@pytest.mark.parametrize(
    ("specs", "fields", "reason"),
    [
        (PINNED, {"vcpus": 5}, "(no cell has 5 free dedicated CPUs; cell 0 has 4)"),
        (
            LARGE,
            {"memory_mb": 20480},
            "no cell has 20480 MB free in whole 1 GB pages; cell 0 has 16384",
        ),
        ({"hw:mem_page_size": "2MB"}, {}, "(no cell has 1024 MB free in whole 2 MB pages)"),
        ({"hw:numa_nodes": "4"}, {"vcpus": 4}, "has 2 of the 4 NUMA cells that are needed"),
        (
            PINNED | {"hw:numa_nodes": "2"},
            {"vcpus": 8},
            "only 1 of the 2 guest cells have room; "
            "no other cell has 4 free dedicated CPUs; cell 1 has 3",
        ),
        (PINNED | {"hw:cpu_thread_policy": "require"}, {}, "in pairs of threads"),
        ({"pci_passthrough:alias": "gpu:3"}, {}, "a has 2 free gpu devices, and needs 3"),
        (PINNED | ONE_GPU | NEAR, {"vcpus": 4}, "too few free gpu devices are on a cell with room"),
        (PINNED, {"vcpus": 4, "networks": {"physnets": ["left"]}}, "no cell with room is on left"),
    ],
)
def test_a_refusal_says_what_the_nearest_host_lacks(app, specs, fields, reason):
    load(app, machine("a", numa=[cell(0), cell(1, pinned_cpus="12", physnets=["left"])]), host("b"))
    with pytest.raises(NoValidHost, match=re.escape(reason)):
        app.call("select_destinations", **asking(specs, **fields))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"numa": [cell(0), cell(0)]}, "two cells with the id 0"),
        ({"numa": [cell(0, cpus="0-x")]}, "numa[0].cpus: '0-x' is not a CPU"),
        ({"numa": [cell(0, cpus="0-4")]}, "numa[0].dedicated_cpus: 4 cannot be in cpus too"),
        ({"numa": [cell(0), cell(1, cpus=7)]}, "numa[1].cpus: another cell has 7 too"),
        ({"numa": [cell(0, pinned_cpus="3")]}, "dedicated_cpus lacks 3"),
        ({"numa": [cell(0, pages=[{"size_kb": 2000, "total": 1}])]}, "no power of two"),
        ({"numa": [cell(0), cell(1, siblings=[[4, 5]])]}, "numa[1].siblings: another cell has 4-5"),
        ({"numa": [cell(0, memory_mb=8192)]}, "the huge ones come to 16384 MB"),
        ({"numa": [cell(n) for n in range(65)]}, "the limit is 64"),
        ({"pci": [gpus(numa_node=2)]}, "pci[0].numa_node: numa has no cell 2"),
        ({"pci": [gpus(vendor_id="0x10de")]}, "vendor_id"),
        ({"resources": {"PCPU": 8}}, "give PCPU as the dedicated_cpus of numa"),
    ],
)
def test_an_impossible_host_is_refused_by_its_field(app, fields, cause):
    with pytest.raises(InvalidRequest, match=re.escape(cause)):
        load(app, machine("b", **fields))
    assert list(app.used()) == ["a"]


@pytest.mark.parametrize("seed", range(6))
def test_no_cpu_or_device_is_ever_given_twice(make_app, seed):
    rng, app, runs = random.Random(seed), make_app(**OPTIONS), {}
    load(app, *map(machine, "abc"))

    def flavor():
        specs = (
            PINNED | rng.choice([{}, LARGE]) | {"pci_passthrough:alias": rng.choice(["", "gpu:1"])}
        )
        return {"vcpus": rng.randint(1, 3), "extra_specs": specs}

    def held_on(name):
        fits = [each["topology"] for each in runs.values() if each["host"] == name]
        cpus = [cpu for fit in fits for each in fit["cells"] for _, cpu in each["pinning"]]
        return cpus, sum(each["count"] for fit in fits for each in fit["devices"])

    def report(name):
        cpus, devices = held_on(name)
        cells = [cell(n, pinned_cpus=cpu_text(c for c in cpus if c // 8 == n)) for n in (0, 1)]
        use = {"numa": cells, "pci": [gpus(2 - devices)], "vcpus_used": len(cpus)}
        listed = [uuid for uuid, each in runs.items() if each["host"] == name]
        load(app, machine(name, instances=listed, **({} if name == "c" else use)))

    for number in range(100):
        step, uuid = rng.choice("pppmmeerrx"), rng.choice([*runs, "none"])
        with contextlib.suppress(Conflict, NoValidHost):
            if step == "p":
                wanted = flavor()
                place(app, uuid := f"vm-{number}", wanted["extra_specs"], vcpus=wanted["vcpus"])
                runs[uuid] = show(app, uuid)
            elif step == "r":
                report(rng.choice("abc"))
            elif uuid in runs and step == "m":
                move(app, uuid, flavor=rng.choice([None, flavor()]))
            elif uuid in runs and step == "e":
                rng.choice([confirm, revert])(app, uuid)
                runs[uuid] = show(app, uuid)
            elif runs.pop(uuid, None):
                app.call("release_instances", instance_uuids=[uuid])
        assert app.call("audit") == []
        for name in "abc":
            cpus, devices = held_on(name)
            assert len(cpus) == len(set(cpus))
            assert set(cpus) <= cpu_set(pinned(app, name))
            assert free_gpus(app, name) <= 2 - devices
    app.call("release_instances", instance_uuids=list(runs))
    runs.clear()
    for name in "abc":
        report(name)
        assert (pinned(app, name), free_gpus(app, name)) == ("", 2)
