"""The caches give the answer that Placement and the cells would give, or stand aside."""

import pytest

from moorage.openstack.nova.objects import NoValidHost
from tests.openstack.nova.captures import CELL, NODES, boot, capture
from tests.openstack.nova.fake_placement import Provider

APART = {"policy": "anti-affinity", "members": ["vm", "other"], "hosts": []}


def searches(placement):
    return sum(path == "/allocation_candidates" for _, path, *_ in placement.calls)


def reason(cloud, message):
    with pytest.raises(NoValidHost):
        cloud.send(message)
    return cloud.decisions("vm")[-1]["reason"]


def test_own_claims_are_counted_without_a_reread(cloud, placement):
    chosen = [cloud.hosts(boot(f"vm-{n}", flavor={"vcpus": 4}))[0][0] for n in range(5)]
    assert chosen == ["compute-1"] * 2 + ["compute-2"] * 2 + ["compute-3"]
    assert searches(placement) == 0
    placement.calls.clear()
    cloud.scheduler.providers.refresh()
    assert [path for _, path, *_ in placement.calls] == ["/resource_providers"]


def test_a_poll_rereads_only_what_has_changed(cloud, placement):
    cloud.provider("compute-3").inventory["VCPU"] = 64
    cloud.scheduler.providers.refresh()
    assert not any(NODES["compute-1"] in path for _, path, *_ in placement.calls)
    assert cloud.hosts(boot(flavor={"vcpus": 16})) == [["compute-3"]]
    assert searches(placement) == 0


def test_a_deletion_is_seen_although_it_changes_no_generation(cloud, placement):
    cloud.send(boot("large", flavor={"vcpus": 8}))
    del placement.held["large"]
    message = capture("delete_instance_info")
    message["args"]["host_name"] = "compute-1"
    cloud.send(message)
    cloud.scheduler.providers.refresh()
    assert cloud.hosts(boot())[0][0] == "compute-1"


def test_a_small_cloud_is_asked_each_time(cloud, placement):
    cloud.conf.clear_override("ask_placement_below", "nova_scheduler")
    cloud.send(boot())
    assert searches(placement) == 1


def test_several_instances_are_claimed_in_one_call(cloud, placement):
    hosts = cloud.hosts(boot("a", "b", "c", flavor={"vcpus": 8}))
    assert hosts == [[name] for name in NODES]
    assert [method for method, *_ in placement.calls if method != "GET"] == ["POST"]


def test_disk_comes_from_a_sharing_provider(cloud, placement):
    for host in NODES:
        del cloud.provider(host).inventory["DISK_GB"]
    cloud.provider("compute-2").aggregates.add("ceph")
    shares = {"MISC_SHARES_VIA_AGGREGATE"}
    placement.providers["pool"] = Provider("pool", "pool", {"DISK_GB": 1}, shares, {"ceph"})
    cloud.refresh()
    assert cloud.hosts(boot("first")) == [["compute-2"]]
    assert placement.held["first"]["pool"] == {"resources": {"DISK_GB": 1}}
    assert "compute-2 lacks 1 DISK_GB (1 wanted, 0 free)" in reason(cloud, boot())


@pytest.mark.parametrize(
    ("asked", "text"),
    [
        ({"flavor": {"vcpus": 9}}, "compute-1 lacks 1 VCPU (9 wanted, 8 free)"),
        ({"extra_specs": {"resources:VGPU": "1"}}, "compute-1 has no VGPU"),
        ({"extra_specs": {"trait:HW_CPU_X86_AVX": "required"}}, "lacks the trait HW_CPU_X86_AVX"),
        ({"force_hosts": ["nowhere"]}, "No compute node is called nowhere"),
        (
            {"availability_zone": "az1", "requested_destination": {"host": "compute-3"}},
            "Nearest: compute-3 is not in the aggregate rack-1 in Placement.",
        ),
    ],
)
def test_a_refusal_names_what_is_lacking(cloud, asked, text):
    assert text in reason(cloud, boot(**asked))


def test_a_refusal_tells_disabled_from_forced_down_from_dead(cloud):
    cloud.provider("compute-1").traits.add("COMPUTE_STATUS_DISABLED")
    cloud.sql(
        CELL,
        """UPDATE services SET disabled = 1, disabled_reason = 'a bad fan' WHERE id = 1;
        UPDATE services SET forced_down = 1 WHERE id = 2;
        UPDATE services SET last_seen_up = '2020-01-01 00:00:00.000000' WHERE id = 3""",
    )
    cloud.refresh()
    text = reason(cloud, boot())
    assert reason(cloud, boot(force_nodes=["compute-1"])).endswith(" is disabled (a bad fan).")
    assert "compute-2 is forced down" in text
    assert "compute-3 is dead" in text


def test_a_group_whose_members_cannot_be_read_gets_no_host_there(cloud):
    cloud.sql(CELL, "DROP TABLE instances")
    assert "which is down" in reason(cloud, boot(instance_group=APART))


def test_a_member_may_be_resized_beside_another(cloud):
    cloud.run_instance("vm", "compute-1"), cloud.run_instance("other", "compute-1")
    assert cloud.hosts(boot(instance_group=APART))[0][0] == "compute-1"


def test_a_cell_that_failed_once_is_used_as_soon_as_it_is_back(cloud):
    cloud.sql(CELL, "ALTER TABLE services RENAME TO away")
    cloud.refresh()
    cloud.sql(CELL, "ALTER TABLE away RENAME TO services")
    assert cloud.hosts(boot())[0][0] == "compute-1"


@pytest.mark.parametrize("url", ["mysql+nodriver://db/x", "sqlite:///{unknown}"])
def test_a_cell_with_a_bad_url_harms_no_other(cloud, url):
    cloud.insert("api", "cell_mappings", uuid="bad", database_connection=url)
    cloud.refresh()
    assert cloud.hosts(boot())[0][0] == "compute-1"


def test_without_the_api_database_only_a_request_that_needs_it_fails(cloud):
    cloud.sql("api", "DROP TABLE cell_mappings")
    cloud.refresh()
    assert cloud.hosts(boot("plain"))[0][0] == "compute-1"
    assert "Nova's API" in reason(cloud, boot(availability_zone="az1"))


def test_odd_rows_are_used_as_nova_uses_them(cloud):
    stats = '{"io_workload": "-1", "cpu_arch": null}'
    cloud.sql(
        CELL,
        f"""UPDATE compute_nodes SET vcpus_used = -8, stats = '{stats}',
        supported_instances = '[[null, "baremetal", "hvm"]]' WHERE host = 'compute-3'""",
    )
    cloud.refresh()
    assert cloud.hosts(boot())[0][0] == "compute-3"
