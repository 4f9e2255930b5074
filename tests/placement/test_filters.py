"""Filters, weighers and refusals, case by case."""

import json

import numpy as np
import pytest

from moorage.placement.filters.operators import matches, numbers_match
from moorage_rpc.exceptions import InvalidConfiguration, InvalidRequest, NoValidHost
from tests.harness import host, request

HOSTS = [
    host(
        "a",
        memory_mb=4096,
        host_ip="10.0.0.0",
        hypervisor_type="QEMU",
        hypervisor_version=6002000,
        supported_instances=[["x86_64", "kvm", "hvm"], ["i686", "kvm", "hvm"]],
        cpu_info={"features": ["aes", "avx2"], "maxphysaddr": {"bits": 46}},
        stats={"rack": "r1"},
        metrics={"load": 10, "heat": 1},
    ),
    host(
        "b",
        memory_mb=8192,
        host_ip="10.0.1.255",
        hypervisor_type="QEMU",
        hypervisor_version=8000000,
        supported_instances=[["aarch64", "kvm", "hvm"], ["x86_64", "xen", "xen"]],
        cpu_info=json.dumps({"features": ["aes"], "maxphysaddr": {"bits": 40}}),
        stats={"rack": "r2"},
        metrics={"load": 30},
    ),
    host("c", memory_mb=16384, host_ip="fd00::1"),
]


@pytest.fixture
def stocked(make_app):
    def make(hosts=HOSTS, aggregates=(), metrics=None, **options):
        app = make_app(filter_scheduler=options, metrics=metrics or {})
        app.call("update_inventory", hosts=hosts, aggregates=aggregates)
        return app

    return make


def weights(app, specs=None, image=None, **properties):
    asked = request(**properties)
    asked["request_spec"]["instance_type"]["extra_specs"] = specs or {}
    asked["request_spec"]["image"] = {"properties": image or {}}
    return {name: weight for name, _, weight in app.call("explain", **asked)["ranking"]}


def passing(app, **asked):
    return "".join(sorted(weights(app, **asked)))


def table(columns, cases):
    return pytest.mark.parametrize(columns, cases.values(), ids=cases)


@table(
    "requirement, good, bad",
    {
        "plain text": ("a b", "a b", "a"),
        "plain digits are text": ("1", "1", "1.0"),
        "= is at least": ("= 4", "5", "3"),
        "==": ("== 4", "4.0", "5"),
        "!=": ("!= 4", "5", "4.0"),
        ">=": (">= 4", "10", "3.9"),
        "<=": ("<= 4", "4", "10"),
        "> is no operator": ("> 4", "> 4", "5"),
        "s==": ("s== 4", "4", "4.0"),
        "s!=": ("s!= 4", "4.0", "4"),
        "s<": ("s< 4", "10", "4"),
        "s<=": ("s<= 4", "4", "5"),
        "s>": ("s> 4", "5", "10"),
        "s>=": ("s>= 4", "4", "10"),
        "<in> finds a substring": ("<in> avx", "aes avx2", "aes"),
        "<all-in>": ("<all-in> aes avx", ["avx", "aes"], ["aes"]),
        "<or>": ("<or> a <or> b", "b", "<or>"),
        "further operands are ignored": (">= 4 9", "5", "3"),
        "text is no number": ("!= 4", "5", "five"),
        "an absent value": ("s!= a", "b", None),
    },
)
def test_operator(requirement, good, bad):
    assert matches(good, requirement)
    assert not matches(bad, requirement)


@pytest.mark.parametrize("requirement", ["= 4", "!= 4", "4", "s< 4", "<or> 3 <or> 10", ">=", "= x"])
def test_a_column_matches_as_its_numbers_do(requirement):
    numbers = [10, 3, 4, 3]
    expected = [matches(number, requirement) for number in numbers]
    assert numbers_match(np.array(numbers, float), requirement, int).tolist() == expected


@table(
    "specs, expected",
    {
        "a number": ({"capabilities:free_ram_mb": ">= 8192"}, "bc"),
        "a path, also in JSON text": ({"capabilities:cpu_info:features": "<in> aes"}, "ab"),
        "a scoped stat must be there": ({"capabilities:rack": "r1"}, "a"),
        "an unscoped stat may be absent": ({"rack": "r1"}, "ac"),
        "an unscoped field must be there": ({"hypervisor_type": "QEMU"}, "ab"),
        "another scope": ({"quota:rack": "r1"}, "abc"),
        "address bits": ({"hw:maxphysaddr_bits": "42"}, "a"),
        "all must hold": ({"rack": "r2", "free_ram_mb": "<= 8192"}, "b"),
    },
)
def test_capabilities(stocked, specs, expected):
    assert passing(stocked(), specs=specs) == expected


@table(
    "query, expected",
    {
        "empty": ([], "abc"),
        "a number": ([">=", "$free_ram_mb", 8192], "bc"),
        "the first against each other": ([">", "$free_ram_mb", 1, 9000], "c"),
        "two variables": (["<", "$free_ram_mb", "$hypervisor_version"], "ab"),
        "in": (["in", "$host", "a", "c"], "ac"),
        "a path": (["=", "$stats.rack", "r2"], "b"),
        "the service": (["=", "$service.disabled", False], "abc"),
        "and": (["and", [">", "$free_ram_mb", 4096], ["=", "$hypervisor_type", "QEMU"]], "b"),
        "or": (["or", ["=", "$host", "a"], [">", "$free_ram_mb", 9000]], "ac"),
        "not": (["not", ["=", "$host", "a"]], "bc"),
        "an inner not is true, as in Nova": (["and", ["not", ["=", "$host", "a"]]], "abc"),
        "an absent variable is dropped": (["=", "$stats.rack", "r1", "r1"], "ac"),
        "an unknown variable": (["=", "$nothing", 1], ""),
    },
)
def test_json_query(stocked, query, expected):
    app = stocked(enabled_filters=["JsonFilter"])
    assert passing(app, scheduler_hints={"query": json.dumps(query)}) == expected


@table(
    "query, words",
    {
        "not JSON": ("[=", "Expecting value"),
        "not a list": ("{}", "a JSON list"),
        "no such operator": ('["~", 1, 2]', "'~' is not one of"),
        "text against a number": ('["<", "$host", 2]', "not supported"),
        "too deep": ('["and",' * 200 + "1" + "]" * 200, "nesting"),
    },
)
def test_a_bad_json_query_is_refused(stocked, query, words):
    with pytest.raises(InvalidRequest, match=f"scheduler_hints.query: .*{words}"):
        stocked(enabled_filters=["JsonFilter"]).place(scheduler_hints={"query": query})


@table(
    "image, expected",
    {
        "nothing asked": ({"os_distro": "debian"}, "abc"),
        "an architecture": ({"hw_architecture": "x86_64"}, "ab"),
        "an old name and spelling": ({"architecture": "I386"}, "a"),
        "one triple must have all": ({"hw_architecture": "x86_64", "img_hv_type": "kvm"}, "a"),
        "a VM mode": ({"hw_vm_mode": "pv"}, "b"),
        "a version": ({"img_hv_type": "kvm", "img_hv_requested_version": ">=7.0"}, "b"),
        "a version alone is not read": ({"img_hv_requested_version": ">=7.0"}, "abc"),
        "address bits": ({"img_hv_type": "kvm", "hw_maxphysaddr_bits": 42}, "a"),
    },
)
def test_image_properties(stocked, image, expected):
    assert passing(stocked(), image=image) == expected


@pytest.mark.parametrize(("distro", "expected"), [("rhel", "abc"), ("arch", "bc"), (None, "abc")])
def test_an_aggregate_keeps_out_other_images(stocked, distro, expected):
    licensed = {"name": "licensed", "hosts": ["a"], "metadata": {"os_distro": "sles, rhel"}}
    app = stocked(aggregates=[licensed], enabled_filters=["AggregateImagePropertiesIsolation"])
    assert passing(app, image={"os_distro": distro}) == expected


@pytest.mark.parametrize(
    ("near", "cidr", "expected"),
    [("10.0.0.9", None, "a"), ("10.0.0.9", "/23", "ab"), ("fd00::9", "/64", "c")],
)
def test_cidr_affinity(stocked, near, cidr, expected):
    app = stocked(enabled_filters=["SimpleCIDRAffinityFilter"])
    assert passing(app, scheduler_hints={"build_near_host_ip": near, "cidr": cidr}) == expected


@pytest.mark.parametrize("name", ["Big", "big", "BIG"])
def test_named_hosts_match_in_any_case(stocked, name):
    app = stocked([host("Big"), host("small")])
    assert passing(app, force_hosts=[name]) == "Big"
    assert passing(app, ignore_hosts=[name]) == "small"


@table(
    "filters, metrics, expected",
    {
        "the filter drops the silent": (
            ["MetricsFilter"],
            {"weight_setting": ["load=-1"]},
            {"a": 1, "b": 0},
        ),
        "the filter wants every metric": (
            ["MetricsFilter"],
            {"weight_setting": ["load=1", "heat=1"]},
            {"a": 0},
        ),
        "a stand-in weight": (
            [],
            {"weight_setting": ["load=1"], "required": False, "weight_of_unavailable": -10},
            {"a": 0.5, "b": 1, "c": 0},
        ),
        "a ratio of 0 needs no metric": (
            ["ComputeFilter"],
            {"weight_setting": ["heat=0"], "required": False},
            {"a": 0, "b": 0, "c": 0},
        ),
    },
)
def test_metrics(stocked, filters, metrics, expected):
    app = stocked(metrics=metrics, enabled_filters=filters, weight_classes=["MetricsWeigher"])
    assert weights(app) == expected


def test_a_required_metric_is_named_with_its_host(stocked):
    with pytest.raises(NoValidHost, match="metric load, which c does not report"):
        stocked(metrics={"weight_setting": ["load=1"]}).place()


def test_a_malformed_metric_setting_stops_the_start(stocked):
    with pytest.raises(InvalidConfiguration, match="load is not NAME=NUMBER"):
        stocked(metrics={"weight_setting": ["load"]})


def test_like_images_are_drawn_together(stocked):
    app = stocked(weight_classes=["ImagePropertiesWeigher"], image_props_weight_multiplier=2)
    asked = request(force_hosts=["b"])
    asked["request_spec"]["image"] = {"properties": {"os_distro": "rhel"}}
    app.call("select_destinations", **asked)
    assert weights(app, image={"os_distro": "rhel"}) == {"a": 0, "b": 2, "c": 0}


@table(
    "hosts, asked, reason",
    {
        "no hosts": ([], {}, "The inventory has no hosts."),
        "the three nearest, in order": (
            [host(name, memory_mb=512 * size) for size, name in enumerate("abcd", 1)],
            {"memory_mb": 2560},
            "RamFilter removed the last 4 of 4 hosts. Nearest: d lacks 512 MB of RAM; "
            "c lacks 1024 MB of RAM; b lacks 1536 MB of RAM.",
        ),
        "a miss for each filter": (
            [host("a", disabled=True), host("b", vcpus=2)],
            {"vcpus": 4},
            "CoreFilter removed the last 1 of 2 hosts. Nearest: b lacks 2 vCPUs; a is disabled.",
        ),
        "two faults of one node": (
            [host("a", hypervisor_hostname="n1", forced_down=True, local_gb=1)],
            {"root_gb": 2},
            "ComputeFilter removed the last 1 of 1 hosts. "
            "Nearest: a/n1 is forced down and lacks 1024 MB of disk.",
        ),
        "part of a batch": (
            [host("a", memory_mb=2560)],
            {"count": 3},
            "Only 2 of 3 instances fit; RamFilter removed the last host. "
            "Nearest: a lacks 512 MB of RAM.",
        ),
        "an unknown forced host": (
            [host("a")],
            {"force_hosts": ["z"]},
            "force_hosts removed the last 1 of 1 hosts. Nearest: a is not in force_hosts.",
        ),
    },
)
def test_refusal(stocked, hosts, asked, reason):
    app = stocked(hosts)
    with pytest.raises(NoValidHost) as refusal:
        app.place(**asked)
    assert str(refusal.value) == f"No valid host was found. {reason}"
    assert app.call("explain", **request(**asked))["reason"] == str(refusal.value)


def test_the_weighers_shares_add_up_to_the_winners_weight(stocked):
    answer = stocked().call("explain", **request())
    assert answer["weighers"]["RAMWeigher"] == 0.5
    assert sum(answer["weighers"].values()) == pytest.approx(answer["ranking"][0][2])


@table(
    "options, winners",
    {
        "the first by name": ({}, "b"),
        "a subset": ({"host_subset_size": 2}, "bc"),
        "a subset past the end": ({"host_subset_size": 9}, "abcd"),
        "shuffling": ({"shuffle_best_same_weighed_hosts": True}, "bcd"),
        "both": ({"shuffle_best_same_weighed_hosts": True, "host_subset_size": 2}, "bcd"),
    },
)
def test_who_may_win(stocked, options, winners):
    app = stocked([host("a", memory_mb=2048), host("b"), host("c"), host("d")], **options)
    # A possible winner is missed less than once in 10^12 runs.
    seen = {app.call("explain", **request())["destinations"][0][0] for _ in range(110)}
    assert seen == set(winners)
