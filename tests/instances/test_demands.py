"""Resource classes, traits, scoped groups, and filters that run on demand."""

import pytest

from moorage_rpc.exceptions import ClaimConflict, InvalidRequest, NoValidHost
from tests.harness import host, request
from tests.instances.rig import GPU, aggregates, confirm, load, move, place, show

RACKS = aggregates("rack", left="abc", right="de")


def asking(specs, **fields):
    asked = request(**fields)
    asked["request_spec"]["instance_type"]["extra_specs"] = specs
    return asked


def scoped(app, policy, **rules):
    group = {"uuid": "g", "policy": policy, "rules": {"scope": "rack", **rules}}
    load(app, *"abcde", "nowhere", aggregates=RACKS, server_groups=[group])
    return {"scheduler_hints": {"group": "g"}}


def test_a_class_is_counted_and_a_refusal_names_it(app):
    load(app, "plain", host("gpu", resources={"VGPU": 3}, resources_used={"VGPU": 1}))
    assert app.call("count_capacity", **asking(GPU)) == {"count": 2}
    with pytest.raises(NoValidHost, match=r"Only 2 of 3.*gpu lacks 1 VGPU; plain has no VGPU"):
        place(app, ["x", "y", "z"], GPU)
    assert place(app, ["x", "y"], GPU) == ["gpu", "gpu"]
    assert app.call("show_status")["zones"][0]["resources"] == {"VGPU": {"total": 3, "used": 3}}


def test_a_host_with_an_unused_class_is_chosen_last(app):
    load(app, host("plain", memory_mb=2048), host("gpu", resources={"VGPU": 1}))
    explained = app.call("explain", **request())
    assert [each[0] for each in explained["ranking"]] == ["plain", "gpu"]
    assert explained["chosen_last"] == 1
    assert app.call("count_capacity", **request()) == {"count": 66}
    [first] = app.call("select_destinations", **request())
    assert [first["host"], first["alternates"][0]["host"]] == ["plain", "gpu"]
    assert app.place(3) == ["plain", "gpu", "gpu"]


def test_traits_of_flavor_and_image_hold_unless_forced(make_app):
    app = make_app(filter_scheduler={"enabled_filters": ["AllHostsFilter"]})
    load(app, host("a", memory_mb=2**20), host("b", traits=["CUSTOM_X"]))
    asked = request()
    asked["request_spec"]["image"] = {"properties": {"trait:CUSTOM_X": "required"}}
    assert app.call("select_destinations", **asked)[0]["host"] == "b"
    with pytest.raises(NoValidHost, match="b has the forbidden trait CUSTOM_X"):
        place(app, specs={"trait:CUSTOM_X": "forbidden"}, ignore_hosts=["a"])
    assert place(app, specs=GPU | {"trait:CUSTOM_X": "required"}, force_hosts=["a"]) == "a"


def test_basic_classes_replace_the_flavors_figures_and_groups_add_up(app):
    load(app, host("metal", memory_mb=1, resources={"CUSTOM_IRON": 2}))
    place(
        app,
        specs={"resources:MEMORY_MB": 0, "resources1:CUSTOM_IRON": 1, "resources2:CUSTOM_IRON": 1},
    )
    assert (show(app)["memory_mb"], show(app)["resources"]) == (0, {"CUSTOM_IRON": 2})


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        ({"resources:VGPU": "many"}, "extra_specs.resources:VGPU: 'many' is not a whole"),
        ({"resources:VGPU": -1}, "resources:VGPU"),
        ({"resources:vgpu": 1}, "capitals"),
        ({"trait:A": "preferred"}, "neither required nor forbidden"),
        ({"trait:A": "required", "trait1:A": "forbidden"}, "both"),
    ],
)
def test_a_malformed_demand_is_named(app, specs, message):
    load(app, "a")
    with pytest.raises(InvalidRequest, match=message):
        place(app, specs=specs)


@pytest.mark.parametrize(
    "fields",
    [{"resources": {"VCPU": 1}}, {"resources_used": {"VGPU": 1}}, {"traits": ["lower"]}],
)
def test_a_malformed_host_is_named(app, fields):
    with pytest.raises(InvalidRequest, match=next(iter(fields))):
        load(app, host("a", **fields))


def test_anti_affinity_over_racks(app):
    in_group = scoped(app, "anti-affinity", max_server_per_host=2)
    assert app.call("count_capacity", **request(**in_group)) == {"count": 4}
    assert sorted(app.place(4, **in_group)) == ["a", "b", "d", "e"]
    with pytest.raises(NoValidHost, match="in the rack left, which already has its share"):
        app.place(**in_group)
    with pytest.raises(NoValidHost, match="nowhere is not in exactly one rack"):
        app.place(ignore_hosts=list("abcde"), **in_group)


def test_affinity_over_racks_and_a_move_within_one(app):
    in_group = scoped(app, "affinity")
    assert place(app, ["vm", "x"], **in_group) == ["a", "b"]
    with pytest.raises(NoValidHost):
        move(app, host="d")
    assert move(app)["host"] == "c"
    assert app.place(**in_group)[0] in "abc"
    assert app.call("audit") == []


def test_affinity_takes_no_member_while_its_only_one_changes_racks(app):
    in_group = scoped(app, "affinity")
    place(app, **in_group)
    move(app, host="d")
    with pytest.raises(NoValidHost, match="while another is moving"):
        app.place(**in_group)
    confirm(app)
    assert app.place(**in_group) == ["e"]


@pytest.mark.parametrize(
    ("policy", "second"), [("soft-affinity", "b"), ("soft-anti-affinity", "d")]
)
def test_soft_policies_over_racks(app, policy, second):
    assert app.place(2, **scoped(app, policy)) == ["a", second]


def test_declared_members_keep_their_groups_in_one_request(app):
    apart = {"policy": "anti-affinity"}
    groups = [
        apart | {"uuid": "g", "members": ["x", "y"]},
        apart | {"uuid": "h", "members": ["y", "z"]},
    ]
    load(app, host("a", memory_mb=2**20), "b", server_groups=groups)
    x, y, z = place(app, ["x", "y", "z"])
    assert x == z != y


def test_an_operators_list_is_followed_and_says_what_it_ignores(make_app):
    app = make_app(filter_scheduler={"enabled_filters": ["ComputeFilter"]})
    load(app, "a")
    specs = {"aggregate_instance_extra_specs:ssd": "true"}
    asked = asking(specs, ids=["vm"], scheduler_hints={"same_host": ["x"]})
    assert app.call("explain", **asked)["ignored"] == ["same_host", *specs]
    app.call("select_destinations", **asked)
    assert app.call("list_decisions", instance_uuid="vm")[0]["ignored"] == ["same_host", *specs]


def test_by_default_a_bare_key_counts_only_if_an_aggregate_has_it(app):
    load(app, "a", "b", aggregates=aggregates("ssd", true="b"))
    assert place(app, specs={"ssd": "true", "billing_code": "7"}) == "b"


def test_a_zone_and_hints_count_directly_under_the_spec(app):
    load(app, "a", "b", "c", aggregates=aggregates("availability_zone", east="bc"))
    place(app, zone="east")
    asked = request()
    asked["request_spec"] |= {"availability_zone": "east", "scheduler_hints": {"same_host": "vm"}}
    assert app.call("select_destinations", **asked)[0]["host"] == "b"
    asked["request_spec"]["instance_properties"] = {"availability_zone": "west"}
    with pytest.raises(InvalidRequest, match="availability_zone differs"):
        app.call("select_destinations", **asked)


@pytest.mark.parametrize(
    "other", [{"vcpus": 2}, {"specs": GPU}, {"zone": "nova"}, {"scheduler_hints": {"group": "g"}}]
)
def test_asking_again_on_other_terms_is_a_conflict(app, other):
    load(
        app,
        "a",
        host("b", resources={"VGPU": 1}),
        server_groups=[{"uuid": "g", "policy": "affinity"}],
    )
    assert place(app) == place(app) == "a"
    with pytest.raises(ClaimConflict, match="vm holds a with"):
        place(app, **other)
    assert place(app, ignore_hosts=["a"], **other) == "b"
