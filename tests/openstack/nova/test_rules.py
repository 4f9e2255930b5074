"""Details of Nova's decisions. The differential test compares them with Nova's own scheduler."""

import json

import pytest
import sqlalchemy as sa

from moorage.openstack.nova.databases import NovaDatabase
from moorage.openstack.nova.objects import NoValidHost
from tests.openstack.nova.captures import CELL, DATA, NODES, boot, capture
from tests.openstack.nova.fake_placement import Provider

POOLS = {
    "nova_object.name": "PciDevicePoolList",
    "nova_object.version": "1.1",
    DATA: {"objects": [{"count": 2}]},
}
ISOLATION = {"enabled_filters": ["AggregateMultiTenancyIsolation"]}


class SpyFilter:
    seen = []

    def host_passes(self, host, spec):
        self.seen.append((host, spec))
        return True


class OnceFilter(SpyFilter):
    run_filter_once_per_request = True


def spy(cloud, kind):
    """Enables a site's filter, and returns the list of what it is shown."""
    kind.seen = []
    cloud.restart(filter_scheduler={"enabled_filters": [f"{__name__}.{kind.__name__}"]})
    return kind.seen


def set_node(cloud, host, column, value):
    cloud.sql(CELL, f"UPDATE compute_nodes SET {column} = '{value}' WHERE host = '{host}'")
    cloud.refresh()


@pytest.mark.parametrize(
    ("pools", "host"),
    [(json.dumps(POOLS), "compute-2"), ('{"count": 1}', "compute-2"), ("junk", "compute-1")],
)
def test_a_node_with_free_pci_devices_is_avoided(cloud, pools, host):
    set_node(cloud, "compute-1", "pci_stats", pools)
    assert cloud.hosts(boot())[0][0] == host


def test_a_stat_that_is_null_meets_no_extra_spec(cloud):
    set_node(cloud, "compute-1", "stats", '{"cpu_arch": null}')
    assert cloud.hosts(boot(extra_specs={"cpu_arch": "x86_64"})) == [["compute-2", "compute-3"]]


def test_a_flavor_can_name_a_node_by_its_uuid(cloud):
    message = boot(extra_specs={"capabilities:uuid": NODES["compute-3"]})
    assert cloud.hosts(message) == [["compute-3"]]


def test_an_image_property_that_is_false_isolates_nothing(cloud):
    cloud.set_metadata(hw_qemu_guest_agent="True")
    cloud.restart(filter_scheduler={"enabled_filters": ["AggregateImagePropertiesIsolation"]})
    assert cloud.hosts(boot(image={"hw_qemu_guest_agent": False}))[0][0] == "compute-1"


def test_an_image_property_is_weighed_in_any_spelling(cloud):
    cloud.run_instance("other", "compute-3")
    row = {"instance_uuid": "other", "key": "image_hw_qemu_guest_agent", "value": "yes"}
    cloud.insert(CELL, "instance_system_metadata", **row)
    cloud.restart(filter_scheduler={"image_props_weight_multiplier": 1})
    assert cloud.hosts(boot(image={"hw_qemu_guest_agent": True}))[0][0] == "compute-3"


def test_an_alternate_may_need_the_shared_disk_that_the_instance_holds(cloud, placement):
    for host in NODES:
        del cloud.provider(host).inventory["DISK_GB"]
        cloud.provider(host).aggregates.add("ceph")
    shares = {"MISC_SHARES_VIA_AGGREGATE"}
    placement.providers["pool"] = Provider("pool", "pool", {"DISK_GB": 1}, shares, {"ceph"})
    cloud.refresh()
    assert cloud.hosts(boot()) == [[*NODES]]


def test_finished_builds_count_for_no_limit(cloud):
    cloud.restart(filter_scheduler={"enabled_filters": ["IoOpsFilter"], "max_io_ops_per_host": 1})
    assert [cloud.hosts(boot(uuid))[0][0] for uuid in "ab"] == ["compute-1"] * 2


@pytest.mark.parametrize(("multiplier", "host"), [(1e6, "compute-1"), (-1e6, "far-1")])
def test_a_cross_cell_move_follows_its_multiplier(cloud, multiplier, host):
    cloud.add_cell("far")
    cloud.add_host("far-1", "far-node", cell="far")
    cloud.restart(filter_scheduler={"cross_cell_move_weight_multiplier": multiplier})
    destination = {"cell": {"uuid": CELL}, "allow_cross_cell_move": True}
    assert cloud.hosts(boot(requested_destination=destination))[0][0] == host


def test_a_soft_policy_counts_the_instance_that_is_resized(cloud):
    cloud.run_instance("vm", "compute-1")
    group = {"policy": "soft-anti-affinity", "members": ["vm"], "hosts": ["compute-1"]}
    assert cloud.hosts(boot(instance_group=group))[0][0] == "compute-2"


def test_a_requested_host_may_differ_in_case_on_mariadb(cloud, monkeypatch):
    monkeypatch.setattr(NovaDatabase, "ignores_case", True)
    assert cloud.hosts(boot(requested_destination={"host": "COMPUTE-2"})) == [["compute-2"]]


def test_a_site_filter_sees_novas_fields(cloud):
    cloud.run_instance("other", "compute-1")
    seen = spy(cloud, SpyFilter)
    cloud.send(boot("a", "b", is_bfv=True, image={"hw_qemu_guest_agent": False}))
    views = [(host, spec) for host, spec in seen if host.uuid == NODES["compute-1"]]
    assert len(views) > 1
    for host, spec in views:
        assert (host.cell_uuid, [each.name for each in host.aggregates]) == (CELL, ["rack-1"])
        assert host.aggregates[0].availability_zone == "az1"
        assert list(host.instances) == ["other"]  # only a group's new members are added
        assert (spec.is_bfv, spec.image.properties.hw_qemu_guest_agent) == (True, False)


def test_a_once_per_request_filter_runs_once(cloud):
    seen = spy(cloud, OnceFilter)
    cloud.send(boot("a", "b"))
    assert sorted(host.host for host, _ in seen) == [*NODES]


@pytest.mark.parametrize("stale_cell", [CELL, "far"])
def test_a_host_that_has_changed_cells_is_used_in_the_new_one(cloud, placement, stale_cell):
    cloud.add_cell("far")
    cloud.add_host("compute-1", "far-node", cell="far")
    long_ago = "last_seen_up = '2020-01-01 00:00:00.000000'"
    cloud.sql(stale_cell, f"UPDATE services SET {long_ago} WHERE host = 'compute-1'")
    del placement.providers["far-node" if stale_cell == "far" else NODES["compute-1"]]
    for uuid in "abc":
        cloud.refresh()
        chosen = cloud.send(boot(uuid))[0][0][DATA]
        assert (chosen["service_host"], chosen["cell_uuid"] == stale_cell) == ("compute-1", False)


def test_a_cell_with_an_unreadable_value_harms_no_other(cloud):
    cloud.add_cell("far")
    cloud.add_host("far-1", "far-node", cell="far")
    cloud.sql("far", "UPDATE compute_nodes SET created_at = 'yesterday'")
    cloud.refresh()
    assert cloud.hosts(boot()) == [[*NODES]]


def test_no_host_is_given_before_the_aggregates_have_been_read(cloud):
    cloud.set_metadata(filter_tenant_id="other")
    cloud.sql("api", "ALTER TABLE aggregate_hosts RENAME TO away")
    cloud.restart(filter_scheduler=ISOLATION)
    with pytest.raises(NoValidHost):
        cloud.send(boot())
    cloud.sql("api", "ALTER TABLE away RENAME TO aggregate_hosts")
    assert cloud.hosts(boot()) == [["compute-3"]]


def test_no_host_is_given_while_a_changed_aggregate_cannot_be_read(cloud):
    cloud.restart(filter_scheduler=ISOLATION)
    cloud.set_metadata(filter_tenant_id="other")
    cloud.sql("api", "ALTER TABLE aggregate_hosts RENAME TO away")
    cloud.send(capture("update_aggregates"))
    with pytest.raises(NoValidHost):
        cloud.send(boot())


def test_the_caches_are_not_used_while_a_changed_aggregate_is_being_read(cloud, monkeypatch):
    cloud.restart(filter_scheduler=ISOLATION)
    cloud.set_metadata(filter_tenant_id="other")
    with monkeypatch.context() as patch:  # as if the cast's thread were still waiting
        patch.setattr("moorage.openstack.nova.host_state.read_all", lambda *_, **__: None)
        cloud.send(capture("update_aggregates"))
    assert cloud.hosts(boot()) == [["compute-3"]]


def test_a_cell_whose_connections_are_all_busy_harms_no_other(cloud, monkeypatch):
    def connect():
        raise sa.exc.TimeoutError

    cloud.add_cell("busy")
    cloud.refresh()
    monkeypatch.setattr(cloud.scheduler.state.cells["busy"].database._engine, "connect", connect)
    group = {"policy": "anti-affinity", "members": ["vm", "other"], "hosts": []}
    assert cloud.hosts(boot(instance_group=group))[0][0] == "compute-1"
