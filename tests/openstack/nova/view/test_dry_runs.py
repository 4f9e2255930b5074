import itertools
import random

import msgspec
import pytest

from moorage.openstack.nova.candidates import SHARING_TRAIT
from moorage.openstack.nova.objects import NoValidHost
from moorage_rpc import results
from moorage_rpc.exceptions import CloudUnreachable, InvalidRequest, ServerGroupNotFound
from tests.harness import request
from tests.openstack.nova.captures import NODES, boot
from tests.openstack.nova.fake_placement import Provider


def test_a_flavor_is_explained_by_name_with_its_extra_specs(view, cloud, placement, moorage):
    view.add_flavor("fast", {"trait:CUSTOM_NVME": "required"})
    cloud.provider("compute-3").traits.add("CUSTOM_NVME")
    view.refresh()
    for name in ("fast", "id-fast"):
        [answer] = moorage.json("explain", "--flavor", name)
        assert msgspec.convert(answer, results.Explanation) == answer
        assert answer["destinations"] == [["compute-3", "compute-3"]]
    refusal = moorage.text("explain", "--flavor", "fast", "--zone", "az1")
    assert "compute-1 lacks the trait CUSTOM_NVME" in refusal
    assert moorage.text("instance", "count", "--flavor", "fast") == "8\n"
    rows = moorage.json("capacity", "fast")
    assert [(row["flavor"], row["count"]) for row in rows] == [("fast", 0), ("fast", 8)]
    assert {method for method, *_ in placement.calls} == {"GET"}


def test_explain_names_the_hosts_that_a_boot_gets(view, cloud):
    answer = view.client.explain(**request(3, vcpus=5, memory_mb=512))
    hosts = cloud.hosts(boot("a", "b", "c", flavor={"vcpus": 5}))
    assert [host for host, _ in answer["destinations"]] == [each[0] for each in hosts]


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("explain --flavor tiny", "no flavor called tiny"),
        ("explain --flavor pinned --vcpus 2", "either --flavor or sizes"),
        ("capacity pinned", "hw:cpu_policy=tight"),
        ("capacity pinned --inventory etc/example-cloud.yaml", "an inventory file has none"),
    ],
)
def test_a_flavor_that_cannot_be_used_is_named(view, moorage, words, error):
    view.add_flavor("pinned", {"hw:cpu_policy": "tight"})
    assert error in moorage.error(*words.split())


def test_what_nova_would_not_read_is_refused(view):
    with pytest.raises(InvalidRequest, match="filter_class_names"):
        view.client.explain(**request(filter_class_names=[]))
    with pytest.raises(ServerGroupNotFound):
        view.client.explain(**request(scheduler_hints={"group": "web"}))


@pytest.mark.parametrize(
    ("policy", "rules", "count"),
    [
        ("affinity", None, 8),
        ("anti-affinity", None, 2),
        ("anti-affinity", '{"max_server_per_host": "2"}', 5),
    ],
)
def test_a_server_group_limits_the_count(view, policy, rules, count):
    view.add_server("vm", "compute-2")
    view.add_group("web", policy, "vm", rules=rules)
    asked = request(scheduler_hints={"group": "web"})
    assert view.client.count_capacity(**asked) == {"count": count}


@pytest.mark.parametrize("seed", range(4))
def test_the_count_is_what_boots_until_the_first_refusal(view, cloud, placement, seed):
    chance = random.Random(seed)
    for name, root in NODES.items():
        cloud.provider(name).inventory["VCPU"] = chance.randint(1, 9)
        for uuid in (f"{name}-gpu-{n}" for n in range(chance.randint(1, 2))):
            placement.providers[uuid] = Provider(uuid, root, {"VGPU": chance.randint(1, 5)})
    view.refresh()
    size = {"vcpus": chance.randint(1, 3), "memory_mb": 512, "root_gb": chance.randint(1, 50)}
    specs = {"resources:VGPU": str(chance.randint(1, 2))}
    rows = view.client.report_capacity([size | {"extra_specs": specs}])
    for booted in itertools.count():
        try:
            cloud.send(boot(f"vm-{booted}", flavor=size, extra_specs=specs))
        except NoValidHost:
            break
    assert 0 < booted == sum(row["count"] for row in rows)


def test_a_shared_pool_counts_once_and_outlasts_a_host(view, cloud, placement):
    pool = Provider("ceph", "ceph", {"DISK_GB": 50}, {SHARING_TRAIT}, {"storage"})
    placement.providers["ceph"] = pool
    for name in NODES:
        del cloud.provider(name).inventory["DISK_GB"]
        cloud.provider(name).aggregates.add("storage")
    view.refresh()
    assert view.client.count_capacity(**request(root_gb=10)) == {"count": 5}
    az1, _ = view.client.report_capacity([{"vcpus": 1, "memory_mb": 1, "root_gb": 10}], 1)
    assert (az1["count"], az1["count_after_loss"]) == (5, 5)
    assert [zone["disk_gb"] for zone in view.client.show_status()["zones"]] == [50, 50]


def test_evacuation_counts_placements_use(view, cloud):
    cloud.send(boot(flavor={"vcpus": 4}))
    az1, _ = view.client.report_capacity([{"vcpus": 2, "memory_mb": 512, "root_gb": 1}], 1)
    assert (az1["count"], az1["count_after_loss"], az1["count_after_evacuation"]) == (6, 4, 2)


def test_nothing_is_counted_from_a_stale_cache(view, cloud):
    cloud.scheduler.providers.poll_seconds = -10
    with pytest.raises(CloudUnreachable, match="Placement"):
        view.client.count_capacity(**request())
    assert "Placement" in str(view.client.show_status()["stuck"])
