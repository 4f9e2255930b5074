"""Cells and devices for Nova's requests. The differential test compares the fit with Nova's."""

import concurrent.futures
import contextlib
import datetime
import json
import threading

import pytest
from oslo_messaging import ExpectedException

from moorage import threads
from moorage.db.store import Store
from moorage.openstack.nova.endpoint import SchedulerEndpoint
from moorage.openstack.nova.notifications import Notifications
from moorage.openstack.nova.objects import NoValidHost
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.openstack.nova.topology import claims, sharing
from moorage.openstack.nova.view.export import export_inventory
from tests.harness import AppClient, StoppedClockDatabase, request
from tests.openstack.nova.captures import CELL, DATA, NODES, boot
from tests.openstack.nova.fake_placement import Provider
from tests.openstack.nova.view.conftest import View

GPU = {"vendor_id": "10de", "product_id": "20b5"}
FILTERS = {"enabled_filters": ["ComputeFilter", "NUMATopologyFilter", "PciPassthroughFilter"]}
PINNED = {"hw:cpu_policy": "dedicated"}


def equip(cloud, host, gpus=(), shared=(0, 1), dedicated=(2, 3, 4, 5), pinned=()):
    """Writes a host's row, with two cells of six CPUs. Its timestamp does not change."""
    cells = [
        {"id": n, "memory": 4096, "siblings": [], "mempages": [{"size_kb": 4, "total": 2**20}]}
        | {
            name: [cpu + 6 * n for cpu in cpus]
            for name, cpus in (("cpuset", shared), ("pcpuset", dedicated), ("pinned_cpus", pinned))
        }
        for n in range(2)
    ]
    pools = json.dumps([GPU | {"count": 1, "dev_type": "type-PCI"} | each for each in gpus])
    cloud.sql(
        CELL,
        f"UPDATE compute_nodes SET numa_topology = '{json.dumps({'cells': cells})}', "
        f"pci_stats = '{pools}', created_at = '2020-01-01 00:00:00' WHERE host = '{host}'",
    )


def pinned(*uuids, vcpus=2, **fields):
    cell = {"cpuset": [], "pcpuset": [*range(vcpus)], "memory": 512, "cpu_policy": "dedicated"}
    fields |= {"numa_topology": {"cells": [cell]}, "flavor": {"vcpus": vcpus}}
    return boot(*uuids, extra_specs=PINNED, **fields)


def gpus(count=1, **fields):
    return {"requests": [{"count": count, "spec": [GPU], "alias_name": "gpu", **fields}]}


def with_gpu(*uuids):
    return boot(*uuids, pci_requests=gpus())


def refusal(cloud, message):
    with pytest.raises(NoValidHost):
        cloud.send(message)
    return cloud.decisions(message["args"]["instance_uuids"][0])[-1]["reason"]


@pytest.fixture
def cloud(cloud):
    """compute-2 has 8 dedicated CPUs, and the cloud's only GPU."""
    equip(cloud, "compute-2", [{"numa_node": 1}])
    cloud.provider("compute-2").inventory["PCPU"] = 8
    cloud.restart(filter_scheduler=FILTERS, pci={"alias": [json.dumps(GPU | {"name": "gpu"})]})
    return cloud


def test_a_pinned_server_claims_pcpu_and_gets_the_limits_of_its_cells(cloud, placement):
    networks = {"physnets": ["a"], "tunneled": True}
    [[chosen]] = cloud.send(pinned(network_metadata=networks))
    assert placement.held["vm"][NODES["compute-2"]]["resources"].keys() == {
        *("PCPU", "MEMORY_MB", "DISK_GB")
    }
    limits = chosen[DATA]["limits"][DATA]["numa_topology"][DATA]
    assert (limits["cpu_allocation_ratio"], limits["network_metadata"][DATA]) == (1.0, networks)
    assert cloud.send(boot("plain"))[0][0][DATA]["limits"][DATA]["numa_topology"] is None


def test_a_refusal_names_what_the_cells_lack(cloud):
    assert "no cell has 5 free dedicated CPUs; cell 0 has 4" in refusal(cloud, pinned(vcpus=5))


@pytest.mark.parametrize("ask_placement_below", [0, 1000])
def test_only_a_host_without_pcpu_pins_what_placement_calls_vcpu(
    cloud, placement, ask_placement_below
):
    cloud.conf.set_override("ask_placement_below", ask_placement_below, "nova_scheduler")
    cloud.provider("compute-2").inventory["PCPU"] = 1
    cloud.refresh()
    assert "has no NUMA cells" in refusal(cloud, pinned())
    equip(cloud, "compute-3", shared=range(6), dedicated=range(6))
    cloud.refresh()
    assert cloud.hosts(pinned()) == [["compute-3"]]
    assert placement.held["vm"][NODES["compute-3"]]["resources"]["VCPU"] == 2
    cloud.conf.set_override("disable_fallback_pcpu_query", True, "workarounds")
    assert "PCPU" in refusal(cloud, pinned("next"))


def test_the_last_gpu_goes_to_one_of_many_requests(cloud):
    def tried(uuid):
        with contextlib.suppress(NoValidHost):
            return cloud.hosts(with_gpu(uuid))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert [*filter(None, pool.map(tried, "abcd"))] == [[["compute-2"]]]
    assert "compute-2 has 0 free gpu devices, and needs 1" in refusal(cloud, with_gpu("e"))


def test_a_request_that_fails_or_is_made_again_keeps_no_claim(cloud):
    assert "Only 1 of 2" in refusal(cloud, with_gpu("a", "b"))
    assert cloud.hosts(with_gpu("c")) == cloud.hosts(with_gpu("c")) == [["compute-2"]]


LATELY = f"{datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1):%Y-%m-%d %H:%M:%S}"
UNSHELVING = {"vm_state": "shelved_offloaded", "task_state": "spawning"}


@pytest.mark.parametrize(
    ("columns", "migration", "is_kept"),
    [
        ({"vm_state": "building", "task_state": "scheduling"}, None, True),
        ({"vm_state": "building", "node": "compute-2"}, None, True),
        ({"vm_state": "building", "task_state": "networking"}, None, False),
        ({"vm_state": "building", "deleted": 1}, None, False),
        ({"vm_state": "error"}, None, False),
        ({"task_state": "resize_prep"}, None, True),
        ({"task_state": "resize_migrating"}, None, False),
        ({"task_state": "rebuilding"}, None, True),
        ({"task_state": "migrating"}, "accepted", True),
        ({"task_state": "migrating"}, "running", True),
        ({"task_state": "migrating", "deleted": 1}, "running", False),
        (UNSHELVING, None, True),
        (UNSHELVING | {"node": "compute-2", "updated_at": LATELY}, None, True),
        (UNSHELVING | {"node": "compute-2", "updated_at": "2020-01-01 00:00:00"}, None, False),
    ],
)
def test_a_claim_lasts_until_the_node_has_had_its_turn(cloud, columns, migration, is_kept):
    cloud.send(with_gpu("first"))
    cloud.insert(CELL, "instances", uuid="first", **columns)
    cloud.insert(CELL, "migrations", instance_uuid="first", status=migration)
    cloud.scheduler.caches.refresh_hosts()
    assert ("first" in cloud.scheduler.caches.claims) == is_kept


def test_a_device_is_counted_once_when_the_row_takes_over(cloud):
    equip(cloud, "compute-2", [{"count": 2}])
    cloud.refresh()
    cloud.send(with_gpu("first"))
    equip(cloud, "compute-2", [{"count": 1}])
    cloud.run_instance("first", "compute-2")
    assert cloud.hosts(with_gpu("second")) == [["compute-2"]]
    assert "0 free gpu" in refusal(cloud, with_gpu("third"))


@pytest.mark.parametrize("arrives", [True, False])
def test_a_live_migration_holds_its_devices_until_the_pools_change(cloud, arrives):
    caches = cloud.scheduler.caches
    cloud.send(pinned("first", pci_requests=gpus()))
    cloud.insert(CELL, "instances", uuid="first", task_state="migrating", node="compute-1")
    equip(cloud, "compute-2", [{"numa_node": 1}], pinned=(2, 3))
    caches.refresh_hosts()
    assert "0 free gpu" in refusal(cloud, with_gpu("second"))
    assert cloud.hosts(pinned("a", "b")) == [["compute-2"]] * 2  # its CPUs are counted once
    node = "compute-2" if arrives else "compute-1"
    cloud.sql(CELL, f"UPDATE instances SET task_state = NULL, node = '{node}' WHERE uuid = 'first'")
    caches.refresh_hosts()
    assert ("first" in caches.claims) == arrives
    equip(cloud, "compute-2", [{"numa_node": 1, "count": 0}])
    caches.refresh_hosts(full=True)
    assert "first" not in caches.claims


def test_a_server_deleted_before_it_had_a_row_frees_its_device(cloud, placement):
    cloud.send(with_gpu("first"))
    del placement.held["first"]
    assert cloud.hosts(with_gpu("second")) == [["compute-2"]]


def test_a_claim_that_nothing_ends_expires(cloud, monkeypatch):
    monkeypatch.setattr(claims, "LIFETIME_SECONDS", 0)
    assert cloud.hosts(with_gpu("first")) == cloud.hosts(with_gpu("second"))


@pytest.mark.parametrize("ask_placement_below", [0, 1000])
def test_with_pci_in_placement_the_allocation_names_the_near_devices(
    cloud, placement, ask_placement_below
):
    cloud.conf.set_override("ask_placement_below", ask_placement_below, "nova_scheduler")
    cells = {"a": 0, "b": 1, "c": 1, "d": 0}
    equip(cloud, "compute-2", [{"numa_node": n, "rp_uuid": name} for name, n in cells.items()])
    for name in "abc":  # Placement does not offer d, so only cell 1 has two
        device = Provider(name, NODES["compute-2"], {"CUSTOM_GPU": 1}, {"OWNER_NOVA"})
        placement.providers[name] = device
    cloud.refresh()
    groups = [{"requester_id": f"r-{n}", "resources": {"CUSTOM_GPU": 1}} for n in range(2)]
    asked = {"pci_requests": gpus(2, request_id="r", numa_policy="required")}
    cloud.send(pinned(requested_resources=groups, **asked))
    assert placement.held["vm"].keys() == {NODES["compute-2"], "b", "c"}


def test_the_view_and_the_export_have_cells_and_devices(cloud, make_app):
    view, message = View(cloud), pinned(vcpus=3)
    equip(cloud, "compute-3", shared=range(6), dedicated=range(6), pinned=range(6))
    cloud.send(message)
    [node] = view.client.show_host("compute-2")
    assert [cell["pinned_cpus"] for cell in node["numa"]] == ["2-4", ""]
    assert (node["vcpus_used"], node["resources"]) == (3, {})
    equip(cloud, "compute-2", [{"numa_node": 1}], pinned=[2, 3, 4])
    view.add_server("vm", "compute-2", request=message)
    view.refresh()
    own = AppClient(make_app(pci={"alias": cloud.conf.pci.alias}))
    own.update_inventory(**export_inventory(cloud.conf))
    for extra_specs, count in ((PINNED, 2), ({"pci_passthrough:alias": "gpu:1"}, 1)):
        asked = request()
        asked["request_spec"]["instance_type"]["extra_specs"] = extra_specs
        assert (
            own.count_capacity(**asked) == view.client.count_capacity(**asked) == {"count": count}
        )
        assert view.client.explain(**asked)["destinations"] == [["compute-2", "compute-2"]]


@pytest.fixture
def start_daemon(cloud, app):
    """Starts a scheduler that shares its claims, and returns its endpoint and its claims."""
    stop = threading.Event()
    with contextlib.ExitStack() as undo:

        def start():
            scheduler, store = NovaScheduler(cloud.conf), Store(StoppedClockDatabase(app.engine))
            (shared := scheduler.caches.shared_claims).attach(store)
            scheduler.refresh()
            undo.callback(store.close)
            undo.callback(threads.start("exchange", lambda: shared.run(stop), stop).join)
            undo.callback(stop.set)
            return SchedulerEndpoint(scheduler, cloud.recorder, Notifications(cloud.conf)), shared

        yield start


def test_several_daemons_and_a_restarted_one_share_the_last_gpu(cloud, start_daemon):
    endpoints = [start_daemon()[0] for _ in range(3)]

    def is_placed(number):
        arguments = with_gpu(f"vm-{number}")["args"]
        with contextlib.suppress(ExpectedException):
            return bool(endpoints[number % 3].select_destinations({}, **arguments))

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert list(pool.map(is_placed, range(6))).count(True) == 1
    cloud.endpoint = start_daemon()[0]
    assert "0 free gpu" in refusal(cloud, with_gpu("late"))


def test_only_a_request_for_devices_waits_for_the_database(cloud, app, start_daemon, monkeypatch):
    monkeypatch.setattr(sharing, "WAIT_SECONDS", 0.2)
    cloud.endpoint, shared = start_daemon()
    with app.store.writing():
        cloud.send(boot("plain"))
        assert not list(shared.troubles())
        assert cloud.hosts(with_gpu("first")) == [["compute-2"]]
        with pytest.raises(NoValidHost):
            cloud.send(with_gpu("second"))
    [(_, why)] = shared.troubles()
    assert "for 1 requests, the last 0 min ago. Those were decided on this daemon's own" in why
    shared.exchange()
    cloud.endpoint = start_daemon()[0]
    assert "0 free gpu" in refusal(cloud, with_gpu("third"))
