import pytest

from moorage_rpc.exceptions import HostInUse, InvalidRequest, NoValidHost, ServerGroupNotFound
from tests.harness import host, request


def group(policy, **fields):
    return {"uuid": "g", "policy": policy, **fields}


IN_GROUP = {"scheduler_hints": {"group": "g"}}


def test_claims_outlast_a_restart(make_app):
    app = make_app()
    app.call("update_inventory", hosts=[host("a"), host("b", memory_mb=2**17)])
    first = app.call("select_destinations", **request(ids=["vm"]))
    restarted = make_app()
    assert restarted.call("select_destinations", **request(ids=["vm"])) == first
    assert restarted.used() == {"a": 0, "b": 1024}
    assert first[0]["limits"] == {"memory_mb": 2**17, "vcpu": 128, "disk_gb": 1000}
    assert [each["host"] for each in first[0]["alternates"]] == ["a"]


@pytest.mark.parametrize(
    ("enabled", "properties", "ratio"),
    [
        ("AggregateRamFilter", {"force_hosts": ["a"]}, 1),
        ("RamFilter", {"filter_class_names": ["AggregateRamFilter"]}, 2),
    ],
)
def test_a_repeated_request_gets_the_limits_of_its_own_filters(
    make_app, enabled, properties, ratio
):
    app = make_app(filter_scheduler={"enabled_filters": [enabled]})
    dense = {"name": "dense", "hosts": ["a"], "metadata": {"ram_allocation_ratio": "2"}}
    app.call("update_inventory", hosts=[host("a", memory_mb=4096)], aggregates=[dense])
    first = app.call("select_destinations", **request(ids=["vm"], **properties))
    assert first[0]["limits"]["memory_mb"] == 4096 * ratio
    assert app.call("select_destinations", **request(ids=["vm"], **properties)) == first


def test_a_batch_is_all_or_none(app):
    app.call("update_inventory", hosts=[host("a", memory_mb=2560)])
    with pytest.raises(NoValidHost, match=r"2 of 3.*RamFilter.*a lacks 512 MB"):
        app.place(3)
    assert app.used() == {"a": 0}


def test_a_claim_counts_until_the_host_lists_it_and_ends_when_it_stops(app):
    app.call("update_inventory", hosts=[host("a")])
    app.place(ids=["vm"])
    assert app.call("list_hosts")[0]["stats"] == {"io_workload": "1"}
    for report, used in [
        ({}, 1024),
        ({"memory_mb_used": 1500, "instances": ["vm"]}, 1500),
        ({"memory_mb_used": 1000, "instances": ["vm"]}, 1024),
        ({}, 0),
    ]:
        app.call("update_inventory", hosts=[host("a", **report)])
        assert app.used() == {"a": used}
        assert app.call("list_hosts")[0]["stats"] == {}


def test_a_migrated_instance_stays_in_its_group(app):
    hosts = [host("a", instances=["vm"]), host("b")]
    app.call("update_inventory", hosts=hosts, server_groups=[group("anti-affinity")])
    app.place(ids=["vm"], force_hosts=["a"], **IN_GROUP)
    app.call("update_inventory", hosts=[host("a"), host("b", instances=["vm"], memory_mb=2**20)])
    assert app.place(**IN_GROUP) == ["a"]


@pytest.mark.parametrize("exclusion", [{"ignore_hosts": ["a"]}, {"retry": {"hosts": [["a", "a"]]}}])
def test_a_claim_moves_off_an_excluded_host_even_for_a_lone_affinity_member(make_app, exclusion):
    app = make_app(filter_scheduler={"enabled_filters": ["ServerGroupAffinityFilter"]})
    app.call("update_inventory", hosts=[host("a"), host("b")], server_groups=[group("affinity")])
    assert app.place(ids=["vm"], **IN_GROUP) == ["a"]
    assert app.place(ids=["vm"], **IN_GROUP, **exclusion) == ["b"]
    assert app.used() == {"a": 0, "b": 1024}


def test_a_replaced_group_keeps_placed_members_and_a_release_drops_declared_ones(app):
    hosts = [host("a", instances=["old"]), host("b")]
    apart = group("anti-affinity", members=["old"])
    app.call("update_inventory", hosts=hosts, server_groups=[apart])
    assert app.place(**IN_GROUP) == ["b"]
    app.call("update_inventory", server_groups=[apart | {"name": "renamed"}])
    app.call("release_instances", instance_uuids=["old", "unknown"])
    assert app.place(**IN_GROUP) == ["a"]
    with pytest.raises(NoValidHost, match="AntiAffinity"):
        app.place(**IN_GROUP)


def test_anti_affinity_counts_the_nodes_of_a_host_as_one(app):
    nodes = [host("a", hypervisor_hostname=name) for name in ("n0", "n1")]
    app.call("update_inventory", hosts=nodes, server_groups=[group("anti-affinity")])
    assert app.call("count_capacity", **request(**IN_GROUP)) == {"count": 1}
    with pytest.raises(NoValidHost):
        app.place(2, **IN_GROUP)


def test_a_forced_host_is_claimed_beyond_capacity_and_then_cannot_be_deleted(app):
    app.call("update_inventory", hosts=[host("a", memory_mb=1, disabled=True), host("b")])
    assert app.place(ids=["vm"], force_hosts=["a"]) == ["a"]
    with pytest.raises(HostInUse, match="vm"):
        app.call("delete_hosts", hosts=["b", "a"])
    assert app.used() == {"a": 1024, "b": 0}
    app.call("delete_hosts", hosts=["b"])
    assert app.used() == {"a": 1024}


def test_a_closed_compute_agent_gets_no_instances(app):
    app.call("update_inventory", hosts=[host("a"), host("b")])
    app.call("update_agent", agent_id=app.agent("a", "compute"), admin_state_up=False)
    assert app.place(2) == ["b", "b"]


def test_chance_spreads_over_the_hosts_that_fit(make_app):
    app = make_app(scheduler={"driver": "nova.scheduler.chance.ChanceScheduler"})
    hosts = [host("small", memory_mb=1), host("a", memory_mb=2**30), host("b")]
    app.call("update_inventory", hosts=hosts)
    assert set(app.place(60)) == {"a", "b"}


def test_hosts_are_paged_in_order_of_name(app):
    for name in "cadb":
        app.call("update_inventory", hosts=[host(name)])
    assert [h["host"] for h in app.call("list_hosts", limit=2, marker=["a", "a"])] == ["b", "c"]


@pytest.mark.parametrize(
    ("asked", "error", "words"),
    [
        (request(memory_mb=-5), InvalidRequest, "memory_mb"),
        (request(ids=["a", "a"]), InvalidRequest, "twice"),
        (request(10_001), InvalidRequest, "10000"),
        (request(**IN_GROUP), ServerGroupNotFound, "g"),
        (request(filter_class_names=["os.system"]), InvalidRequest, "os.system"),
        (request(retry={"num_attempts": 4}), NoValidHost, "max_attempts"),
        (request(pci_requests=[{"count": 1}]), InvalidRequest, "pci_requests belongs"),
        (
            {"request_spec": request()["request_spec"] | {"force_hosts": ["a"]}},
            InvalidRequest,
            "belong in filter_properties",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_by_name(app, asked, error, words):
    app.call("update_inventory", hosts=[host("a")])
    with pytest.raises(error, match=words):
        app.call("select_destinations", **asked)


def test_hosts_whose_names_differ_in_case_can_each_be_named(app):
    app.call("update_inventory", hosts=[host("rack"), host("Rack")])
    assert [app.place(force_hosts=[name])[0] for name in ("rack", "Rack")] == ["rack", "Rack"]
    assert app.place(ignore_hosts=["Rack"]) == ["rack"]
