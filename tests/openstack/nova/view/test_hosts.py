import msgspec
import pytest

from moorage.openstack.nova.view import hosts
from moorage.openstack.nova.view.export import export_inventory
from moorage_rpc import results
from moorage_rpc.exceptions import CloudUnreachable, HostNotFound, InvalidRequest
from tests.harness import AppClient, host, request
from tests.openstack.nova.captures import CELL, NODES, boot
from tests.openstack.nova.fake_placement import Provider


def test_a_host_has_placements_figures_and_novas_servers(view, cloud, placement):
    placement.providers["gpu"] = Provider("gpu", NODES["compute-1"], {"VGPU": 4}, {"CUSTOM_A10"})
    cloud.refresh()
    cloud.send(boot(flavor={"vcpus": 3}, extra_specs={"resources:VGPU": "1"}))
    view.add_server("vm", "compute-1")
    view.add_server("gone", "compute-1", deleted=7)
    [node] = view.client.show_host("compute-1")
    assert msgspec.convert(node, results.HostDetails) == node
    assert (node["vcpus_used"], node["vcpus"], node["instances"]) == (3, 8, ["vm"])
    assert (node["resources"], node["resources_used"]) == ({"VGPU": 4}, {"VGPU": 1})
    assert (node["availability_zone"], node["aggregates"]) == ("az1", ["rack-1"])
    assert "CUSTOM_A10" in node["traits"]
    assert view.client.list_aggregates()[0]["hosts"] == ["compute-1", "compute-2"]
    with pytest.raises(HostNotFound):
        view.client.show_host("compute-9")


def test_reserved_amounts_and_ratios_are_placements(view, placement, monkeypatch):
    part = placement._part

    def overcommitted(provider, name):
        found = part(provider, name)
        if name == "inventories":
            found["VCPU"] |= {"reserved": 2, "allocation_ratio": 4.0}
        return found

    monkeypatch.setattr(placement, "_part", overcommitted)
    view.refresh()
    [node] = view.client.show_host("compute-3")
    assert (node["vcpus"], node["cpu_allocation_ratio"], node["limits"]["vcpu"]) == (6, 4, 24)
    assert [zone["vcpus"] for zone in view.client.show_status()["zones"]] == [48, 24]


def test_hosts_are_paged_by_name(view, monkeypatch):
    monkeypatch.setattr(hosts, "_AT_ONCE", 2)
    assert [each["host"] for each in view.client.list_hosts()] == list(NODES)
    page = view.client.call("list_hosts", limit=1, marker=["compute-1", "compute-1"])
    assert [each["host"] for each in page] == ["compute-2"]


def test_the_list_says_why_each_host_is_closed(view, cloud, placement, moorage):
    view.add_second_cell()
    cloud.sql(CELL, "UPDATE services SET disabled = 1, disabled_reason = 'a fan' WHERE id = 1")
    cloud.sql(CELL, "UPDATE services SET last_seen_up = '2020-01-01 00:00:00' WHERE id = 2")
    del placement.providers[NODES["compute-3"]]
    view.break_second_cell()
    rows = [line for line in moorage.text("host", "list").splitlines() if "compute-" in line]
    reasons = "a fan", "is dead", "no resource provider", "cell2, which is down"
    assert all(reason in row for reason, row in zip(reasons, rows, strict=True))


def test_hosts_are_not_listed_without_a_cell_that_was_never_read(view, cloud):
    cloud.add_cell("cell2")
    view.break_second_cell()
    with pytest.raises(CloudUnreachable, match="cell2"):
        view.client.list_hosts()
    assert view.client.show_host("compute-1")


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("host disable compute-1", "openstack compute service set"),
        ("host delete compute-1", "openstack compute service delete"),
        ("aggregate delete rack-1", "openstack aggregate delete"),
        ("group delete web", "openstack server group delete"),
        ("instance place", "openstack server create"),
        ("instance release vm", "openstack server delete"),
        ("instance move vm", "openstack server migrate"),
        ("instance confirm vm", "migration confirm"),
    ],
)
def test_a_command_that_would_not_change_nova_is_refused(moorage, words, advice):
    assert advice in moorage.error(*words.split())


def test_no_own_host_is_stored_unseen(view, app):
    with pytest.raises(InvalidRequest, match="Nova's"):
        view.client.update_inventory([host("mine")])
    assert not app.components.placement.hosts.all()


def test_the_view_replaces_only_methods_that_exist(view):
    assert view.additions.methods.keys() <= set(dir(view.client))


def test_an_exported_cloud_has_the_same_room(view, cloud, placement, make_app):
    placement.providers["gpu"] = Provider("gpu", NODES["compute-3"], {"VGPU": 4})
    cloud.sql(CELL, "UPDATE services SET disabled = host = 'compute-1'")
    cloud.sql(CELL, "UPDATE compute_nodes SET disk_available_least = 2")
    view.refresh()
    requests = {
        "plain": boot("plain", flavor={"vcpus": 3}),
        "on-a-volume": boot("on-a-volume", flavor={"root_gb": 500}, is_bfv=True),
        "gpu": boot("gpu", extra_specs={"resources:VGPU": "1"}),
    }
    for uuid, message in requests.items():
        view.add_server(uuid, cloud.hosts(message)[0][0], request=message)
    view.add_server("pinned", "compute-1", request=boot(image={"hw_numa_nodes": 1}))
    view.add_group("web", "affinity", "plain", "deleted")

    inventory, own = export_inventory(cloud.conf), AppClient(make_app())
    assert {each["uuid"] for each in inventory["instances"]} == set(requests)
    assert inventory["hosts"][0]["instances"] == ["pinned"]
    assert inventory["server_groups"][0]["members"] == ["plain"]
    own.update_inventory(**inventory)
    for extra_specs, count in (({}, 11), ({"resources:VGPU": "1"}, 3)):
        asked = request()
        asked["request_spec"]["instance_type"] |= {"memory_mb": 512, "extra_specs": extra_specs}
        assert (
            own.count_capacity(**asked) == view.client.count_capacity(**asked) == {"count": count}
        )


def test_a_cloud_is_not_exported_without_a_cell_that_is_down(cloud):
    cloud.sql(CELL, "DROP TABLE compute_nodes")
    with pytest.raises(CloudUnreachable, match=CELL):
        export_inventory(cloud.conf)
