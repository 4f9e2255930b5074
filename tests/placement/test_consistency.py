"""A host is in one zone, and a name that matches nothing is pointed out."""

import pytest

from moorage.placement.records import Aggregate
from moorage_rpc.exceptions import InvalidRequest
from tests.harness import host


def aggregate(name, *hosts, **metadata):
    return {"name": name, "hosts": hosts, "metadata": metadata}


def zone(name, *hosts):
    return aggregate(name, *hosts, availability_zone=name)


def zone_of(app, name):
    return app.call("show_host", host=name)[0]["availability_zone"]


@pytest.mark.parametrize(
    "aggregates",
    [
        [zone("west", "a")],
        [zone("west", "new"), zone("north", "new")],
        [aggregate("east", "a", availability_zone="east,west")],
    ],
)
def test_a_second_zone_is_refused(app, aggregates):
    app.call("update_inventory", hosts=[host("a")], aggregates=[zone("east", "a")])
    with pytest.raises(InvalidRequest, match=r"a host has one zone, but .* 'west' by the"):
        app.call("update_inventory", aggregates=aggregates)
    assert (zone_of(app, "a"), len(app.call("list_aggregates"))) == ("east", 1)


def test_a_host_changes_its_zone_in_one_call(app):
    app.call("update_inventory", hosts=[host("a")], aggregates=[zone("east", "a")])
    both = [zone("west", "a"), aggregate("rack", "a", availability_zone="west"), zone("east")]
    app.call("update_inventory", aggregates=both)
    assert zone_of(app, "a") == "west"


def test_a_stored_host_with_two_zones_is_pointed_out_and_can_be_corrected(app, make_app):
    with app.store.writing() as tx:
        for name in "east", "west":
            stored = Aggregate(name, ("a",), {"availability_zone": name})
            tx.put(app.components.placement.aggregates, stored)
    app.store.close()
    app = make_app()
    resent = [zone("east", "a", "b"), zone("west", "a")]
    app.call("update_inventory", hosts=[host("a"), host("b")], aggregates=resent)
    [breach] = app.call("audit")
    assert (breach["rule"], [breach["breach"]]) == ("zones", app.call("show_status")["warnings"])
    app.call("update_inventory", aggregates=[zone("west")])
    assert app.call("audit") == app.call("show_status")["warnings"] == []


def group(**fields):
    return {"server_groups": [{"uuid": "g", "policy": "anti-affinity", **fields}]}


VM = {"uuid": "VM", "host": "a", "vcpus": 1, "memory_mb": 1, "root_gb": 1}
DOUBTS = {
    "unknown hosts: c": {"aggregates": [zone("x", "c")]},
    "A (did you mean a?)": {"aggregates": [zone("x", "A")]},
    "a.example.org (did you mean a?)": {"aggregates": [zone("x", "a.example.org")]},
    "n (did you mean c?)": {
        "hosts": [host("c", hypervisor_hostname="n")],
        "aggregates": [zone("x", "n")],
    },
    "the hosts 'A' and 'a'": {"hosts": [host("A")]},
    "the aggregates 'EAST' and 'east'": {"aggregates": [aggregate("EAST", "a")]},
    "the zones 'East' and 'east'": {"aggregates": [aggregate("x", "b", availability_zone="East")]},
    "the zones 'Nova' and 'nova'": {"aggregates": [zone("Nova", "b")]},
    "did you mean availability_zone?": {"aggregates": [aggregate("x", "b", Availability_Zone="x")]},
    "mean cpu_allocation_ratio?": {"aggregates": [aggregate("x", "b", cpuAllocationRatio=2)]},
    "metadata 'Rack' and 'rack'": {"aggregates": [aggregate("x", "b", Rack="r2")]},
    "rack 'R1' and 'r1'": {"aggregates": [aggregate("x", "b", rack="R1")]},
    "key: Rack (did you mean rack?)": group(rules={"scope": "Rack"}),
    "instances: vm (did you mean VM?)": group(members=["vm"]),
    "VM has the zone East, but its host a is in east": {
        "instances": [VM | {"availability_zone": "East"}]
    },
    "x is listed by c and d": {"hosts": [host(name, instances=["x"]) for name in "cd"]},
}


@pytest.mark.parametrize("words", DOUBTS)
def test_a_doubtful_name_is_pointed_out(app, words):
    east = aggregate("east", "a", availability_zone="east", rack="r1", gpu_weight_multiplier=2)
    hosts, groups = [host("a"), host("b")], group(members=["VM"], rules={"scope": "rack"})
    app.call("update_inventory", hosts=hosts, aggregates=[east], instances=[VM], **groups)
    assert app.call("check_inventory") == []
    app.call("update_inventory", **DOUBTS[words])
    [warning] = app.call("check_inventory")
    assert words in warning
