import json

import pytest

from moorage.openstack.nova.doctor import examine
from tests.openstack.nova.captures import CELL, boot


def problems(cloud):
    return {subject: verdict for subject, verdict, _ in examine(cloud.conf) if verdict != "ok"}


def test_the_doctor_names_what_stands_in_the_way(cloud):
    assert problems(cloud) == {}
    cloud.insert("api", "flavors", id=1, name="pinned")
    cloud.insert("api", "flavor_extra_specs", flavor_id=1, key="hw:cpu_policy", value="dedicated")
    cloud.sql(CELL, "DROP TABLE services")
    assert problems(cloud) == {"flavor pinned": "note", f"cell {CELL}": "unreachable"}
    assert "Without NUMATopologyFilter in" in details(cloud, "flavor pinned")[0]
    cloud.conf.set_override("enabled_filters", ["NUMATopologyFilter"], "filter_scheduler")
    assert details(cloud, "flavor pinned") == []
    cloud.sql("api", "UPDATE flavor_extra_specs SET key = 'hw:numa_nodes', value = '2'")
    assert "not valid by itself: extra_specs.hw:numa_nodes" in details(cloud, "flavor pinned")[0]


def details(cloud, subject):
    return [detail for each, _, detail in examine(cloud.conf) if each == subject]


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("resources:CUSTOM_GOLD", "1", "has no resource class CUSTOM_GOLD"),
        ("resources1:VGPU", "1", "No provider has 1 VGPU free"),
        ("trait:CUSTOM_FAST", "forbidden", "has no trait CUSTOM_FAST"),
    ],
)
def test_a_flavor_that_asks_for_what_placement_lacks_is_noted(cloud, key, value, words):
    cloud.insert("api", "flavors", id=1, name="odd")
    cloud.insert("api", "flavor_extra_specs", flavor_id=1, key="resources:CUSTOM_NONE", value="0")
    cloud.insert("api", "flavor_extra_specs", flavor_id=1, key=key, value=value)
    [found] = details(cloud, "flavor odd")
    assert words in found
    assert problems(cloud) == {"flavor odd": "note"}
    cloud.provider("compute-1").inventory |= {"CUSTOM_GOLD": 1, "VGPU": 1}
    cloud.provider("compute-1").traits.add("CUSTOM_FAST")
    assert problems(cloud) == {}


def test_servers_that_could_not_be_moved_are_named_by_cause(cloud, monkeypatch):
    def add(uuid, spec, cell_id=1, **mapping):
        cloud.insert("api", "request_specs", instance_uuid=uuid, spec=spec)
        cloud.insert("api", "instance_mappings", instance_uuid=uuid, cell_id=cell_id, **mapping)

    monkeypatch.setattr("moorage.openstack.nova.databases._PAGE", 2)
    plain = json.dumps(boot()["args"]["spec_obj"])
    newer = json.dumps(boot()["args"]["spec_obj"] | {"nova_object.version": "1.16"})
    cloud.insert("api", "cell_mappings", id=9, uuid="00000000-0000-0000-0000-000000000000")
    add("plain", plain)
    add("deleted", newer, queued_for_delete=1)
    add("never-built", newer, cell_id=9)
    assert problems(cloud) == {}
    add("old", newer, queued_for_delete=None)
    add("damaged", "{")
    add("new", newer)
    too_new, damaged = details(cloud, "servers")
    assert too_new.startswith("2 of 4")
    assert "(old, new): moorage knows RequestSpec up to" in too_new
    assert "(damaged)" in damaged
    assert problems(cloud) == {"servers": "unsupported"}


def test_a_skipped_node_is_named_and_not_counted(cloud):
    cloud.sql(CELL, "DELETE FROM services WHERE host = 'compute-3'")
    cloud.sql("api", "UPDATE cell_mappings SET name = 'east'")
    count, skipped = details(cloud, "cell east")
    assert count == "Compute nodes: 2"
    assert "compute-3 is skipped" in skipped


def test_an_awkward_password_matters_only_to_a_template_and_is_not_quoted(cloud):
    cloud.conf.set_override("connection", "mysql+pymysql://nova:se/cret@db/nova", "database")
    assert problems(cloud) == {}
    cloud.sql("api", "UPDATE cell_mappings SET database_connection = '{scheme}://{port}/cell'")
    [words] = details(cloud, f"cell {CELL}")
    assert words.startswith("A cell's URL cannot be filled in")
    assert "cret" not in words
    assert problems(cloud) == {f"cell {CELL}": "unsupported"}
