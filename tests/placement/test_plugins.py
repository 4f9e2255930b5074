"""Runs the examples of docs/extending/plugins.md."""

import re
import sys
from collections import Counter

import pytest

import moorage.conf
from moorage.placement.cluster import NUMBER_FIELDS
from moorage.placement.described import cluster_of
from moorage.placement.explain import explain
from moorage.placement.policy import Policy
from moorage.placement.records import Inventory
from moorage.placement.request import Query, Request
from moorage.placement.scheduler import Scheduler
from moorage.records import parse
from moorage_rpc.exceptions import InvalidConfiguration, InvalidRequest
from tests import ROOT
from tests.harness import configuration, host, request

PAGE = ROOT / "docs/extending/plugins.md"
HOSTS = [
    host("a", memory_mb=10240, stats={"rack": "r1"}, metrics={"inlet.celsius": 30}),
    host("b", memory_mb=5120, stats={"rack": "r2"}, metrics={"inlet.celsius": 20}),
    host("c", memory_mb=2560),
]


def blocks(language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL))


@pytest.fixture
def site_rules(tmp_path, monkeypatch):
    (tmp_path / "site_rules.py").write_text(blocks("python"))
    monkeypatch.syspath_prepend(tmp_path)
    yield
    del sys.modules["site_rules"]


@pytest.fixture
def ask(site_rules, tmp_path):
    (tmp_path / "moorage.conf").write_text(blocks("ini"))
    conf = moorage.conf.load(["--config-file", str(tmp_path / "moorage.conf")])
    scheduler = Scheduler(Policy(conf))
    cluster = cluster_of(conf, parse({"hosts": HOSTS}, Inventory))

    def answer(**asked):
        query = parse(request(**asked), Query)
        return explain(scheduler, cluster, Request.of(query.request_spec, query.filter_properties))

    return answer


def test_the_weigher_ranks_by_its_own_multiplier(ask):
    answer = ask()
    assert [name for name, *_ in answer["ranking"]] == ["b", "a", "c"]
    assert answer["weighers"]["CoolWeigher"] == 2


def test_the_configuration_keeps_every_default_rule(site_rules, tmp_path):
    (tmp_path / "moorage.conf").write_text(blocks("ini"))
    shown = Policy(moorage.conf.load(["--config-file", str(tmp_path / "moorage.conf")]))
    default = Policy(configuration())
    for kind in ("filters", "weighers"):
        assert {r.name for r in getattr(default, kind)} < {r.name for r in getattr(shown, kind)}


def test_the_filter_sees_the_instances_placed_so_far(ask):
    assert Counter(name for name, _ in ask(count=15)["destinations"]) == {"a": 9, "b": 4, "c": 2}
    assert not ask(count=16)["destinations"]


def test_the_filter_explains_a_refusal(ask):
    assert ask(memory_mb=9728)["nearest_misses"] == ["a would be 512 MB into its headroom"]


def test_the_nova_style_filter_reads_a_hint(ask):
    answer = ask(scheduler_hints={"rack": ["r1"]})
    assert answer["destinations"] == [["a", "a"]]
    assert {"name": "RackFilter", "before": 3, "after": 1} in answer["filters"]


def test_every_column_on_the_page_exists_and_none_is_left_out():
    table = PAGE.read_text().split("| Column of `hosts`")[1].split("\n\n")[0]
    cells = re.findall(r"(?m)^\| (.*?) \|", table)
    assert set(re.findall(r"`(\w+)`", "".join(cells))) == set(NUMBER_FIELDS)


def test_the_scheduler_driver_picks_among_the_nearly_best(site_rules, make_app):
    app = make_app(scheduler={"driver": "site_rules.NearlyBest"})
    small = host("small", memory_mb=32768)
    app.call("update_inventory", hosts=[host("a"), host("b", memory_mb=65000), small])
    chosen = {app.call("explain", **request())["destinations"][0][0] for _ in range(40)}
    assert chosen == {"a", "b"}


def test_the_router_driver_keeps_its_zone_through_a_rebalance(site_rules, make_app):
    app = make_app(DEFAULT={"router_scheduler_driver": "site_rules.DedicatedZone"})
    app.agent("gold-1", zone="gold")
    app.agent("net-1")
    app.routers("s1", project_id="shop")
    app.routers("r1", "r2", "r3", "r4")
    assert [id for id, hosts in app.bindings().items() if hosts == ["gold-1"]] == ["s1"]
    assert app.call("rebalance_routers", dry_run=True) == []


class SmallestWeigher:
    minval = 0

    def _weigh_object(self, host_state, spec_obj):
        return host_state.free_ram_mb - spec_obj.memory_mb

    def weight_multiplier(self, host_state):
        return -9.0


def test_a_nova_style_weigher_keeps_its_floor_and_multiplier(make_app):
    app = make_app(filter_scheduler={"weight_classes": [f"{__name__}.SmallestWeigher"]})
    app.call("update_inventory", hosts=HOSTS)
    ranking = app.call("explain", **request())["ranking"]
    assert ranking == [["c", "c", -1.5], ["b", "b", -4], ["a", "a", -9]]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("RamFiltre", "did you mean RamFilter"),
        ("no_such_module.Filter", "cannot load"),
        ("pathlib.Path", "has no host_passes"),
    ],
)
def test_a_bad_filter_name_stops_the_start(make_app, name, words):
    with pytest.raises(InvalidConfiguration, match=words):
        make_app(filter_scheduler={"enabled_filters": [name]})


def test_a_request_cannot_have_a_class_imported(app):
    with pytest.raises(InvalidRequest, match="is unknown"):
        app.place(filter_class_names=["pathlib.Path"])


class AllAtOnce:
    """Its methods for all hosts contradict those for one."""

    def host_passes(self, host_state, spec_obj):
        return True

    def filter_all(self, host_states, spec_obj):
        return (each for each in host_states if each.host != "a")

    def _weigh_object(self, host_state, spec_obj):
        return host_state.free_ram_mb

    def weigh_objects(self, weighed, spec_obj):
        return [-each.obj.free_ram_mb for each in weighed]


def test_a_nova_style_plugins_own_methods_for_all_hosts_decide():
    path = [f"{__name__}.AllAtOnce"]
    conf = configuration(filter_scheduler={"enabled_filters": path, "weight_classes": path})
    cluster = cluster_of(conf, parse({"hosts": HOSTS}, Inventory))
    query = parse(request(), Query)
    asked = Request.of(query.request_spec, query.filter_properties)
    ranking = explain(Scheduler(Policy(conf)), cluster, asked)["ranking"]
    assert [name for name, *_ in ranking] == ["c", "b"]


class OnlyEmptyHosts:
    def host_passes(self, host_state, spec_obj):
        return not host_state.instances


def test_a_nova_style_filter_sees_the_instances_placed_earlier_in_the_request(make_app):
    app = make_app(filter_scheduler={"enabled_filters": [f"{__name__}.OnlyEmptyHosts"]})
    app.call("update_inventory", hosts=[host("big", memory_mb=10**6, vcpus=999), host("small")])
    assert app.place(2) == ["big", "small"]
