import random

import msgspec
import pytest

from moorage.openstack.nova.databases import CellDatabase
from moorage.openstack.nova.view import servers
from moorage_rpc import results
from moorage_rpc.exceptions import CloudUnreachable, InstanceNotFound
from tests.openstack.nova.captures import CELL, boot


def uuids(view, **filters):
    return [each["uuid"] for each in view.client.list_instances(**filters)]


def test_a_server_is_shown_with_its_request(view, moorage):
    asked = boot(extra_specs={"resources:VGPU": "2"}, availability_zone="az1")
    columns = {"display_name": "web-1", "vm_state": "stopped", "launched_at": "1970-01-02 00:00:00"}
    view.add_server("vm", "compute-2", request=asked, **columns)
    view.add_group("web", "affinity", "vm", "deleted")
    found = view.client.show_instance("vm")
    assert msgspec.convert(found, results.InstanceDetails) == found
    assert (found["resources"], found["group"], found["since"]) == ({"VGPU": 2}, "web", 86400)
    assert found["request"]["availability_zone"] == "az1"
    assert view.client.list_server_groups()[0]["members"] == ["vm"]
    assert {"web-1", "stopped", "compute-2"} <= set(moorage.text("instance", "list").split())
    assert "resources:VGPU" in moorage.text("instance", "show", "vm")


@pytest.mark.parametrize("text", ["", "[]", "{}", '{"cur": 3}', '{"nova_object.name": "Flavor"}'])
def test_a_server_with_odd_rows_is_still_shown(view, cloud, text):
    cloud.insert(CELL, "instances", uuid="vm", host="compute-1", vcpus=6)
    cloud.insert(CELL, "instance_extra", instance_uuid="vm", flavor=text)
    cloud.insert("api", "request_specs", instance_uuid="vm", spec=text)
    found = view.client.show_instance("vm")
    assert (found["vcpus"], found["request"]) == (6, None)


@pytest.mark.parametrize("columns", [{"deleted": 3}, {"hidden": 1}, {"host": None}])
def test_a_server_that_holds_no_host_is_left_out(view, columns):
    view.add_server("vm", **{"host": "compute-1"} | columns)
    assert uuids(view) == []
    with pytest.raises(InstanceNotFound):
        view.client.show_instance("vm")


@pytest.mark.parametrize(
    ("columns", "status", "state"),
    [
        ({"vm_state": "building"}, None, "claimed"),
        ({"task_state": "migrating"}, "running", "moving"),
        ({"vm_state": "resized"}, "finished", "moving"),
        ({"task_state": "rebooting"}, "completed", "running"),
        ({}, "running", "running"),  # Nova has left the migration open
    ],
)
def test_novas_states_become_moorages(view, cloud, columns, status, state):
    view.add_server("vm", "compute-1", **columns)
    move = {"uuid": "m", "instance_uuid": "vm", "dest_compute": "compute-2"}
    if status:
        cloud.insert(CELL, "migrations", status=status, **move)
    [found] = view.client.list_instances(state=state)
    expected = ("compute-2", "m") if state == "moving" else (None, None)
    assert (found["target"], found["move_id"]) == expected
    view.refresh()
    assert {name for name, n in view.client.show_status()["instances"].items() if n} == {state}


def test_pages_of_any_size_give_each_match_once_in_order(view, monkeypatch):
    view.add_second_cell()
    chance, facts = random.Random(1), {}
    for uuid in map(str, chance.sample(range(1000), 30)):
        host = chance.choice(["compute-1", "compute-2", "compute-4"])
        facts[uuid] = {"host": host, "project_id": chance.choice("ab")}
        view.add_server(uuid, cell="cell2" if host == "compute-4" else CELL, **facts[uuid])
    view.add_group("web", "affinity", *(members := chance.sample(sorted(facts), 9)))
    for uuid in members:
        facts[uuid]["group"] = "web"
    choices = ("host", "compute-4"), ("project_id", "a"), ("group", "web"), ("group", "' OR ''='")
    for _ in range(25):
        monkeypatch.setattr(servers, "PAGE_SIZE", chance.randint(1, 7))
        filters, limit = dict(chance.sample(choices, chance.randint(0, 2))), chance.randint(1, 12)
        found, marker = [], None
        while page := uuids(view, **filters, limit=limit, marker=marker):
            found, marker = found + page, page[-1]
        assert found == sorted(u for u, each in facts.items() if filters.items() <= each.items())


def test_a_page_reads_no_more_rows_in_a_larger_cloud(view, cloud, monkeypatch):
    values = ", ".join(f"('vm-{n:04}', 'compute-1')" for n in range(3000))
    cloud.sql(CELL, f"INSERT INTO instances (uuid, host) VALUES {values}")
    counts, rows = [], CellDatabase.rows

    def counted(self, query):
        counts.append(len(found := rows(self, query)))
        return found

    monkeypatch.setattr(CellDatabase, "rows", counted)
    assert uuids(view, limit=2, marker="vm-1500") == ["vm-1501", "vm-1502"]
    assert counts == [2]


def test_a_cell_that_is_down_is_never_left_out_silently(view):
    view.add_second_cell()
    view.add_server("vm", "compute-1")
    view.break_second_cell()
    assert uuids(view, host="compute-1") == [view.client.show_instance("vm")["uuid"]]
    for ask in (view.client.list_instances, lambda: view.client.show_instance("other")):
        with pytest.raises(CloudUnreachable, match="cell2"):
            ask()
