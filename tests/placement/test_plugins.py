"""Runs the examples of docs/extending/plugins.md."""

import re
import sys
from pathlib import Path

import pytest

import moorage.conf
from moorage.placement.cluster import Cluster
from moorage.placement.explain import explain
from moorage.placement.policy import Policy
from moorage.placement.records import Inventory
from moorage.placement.request import Query, Request
from moorage.placement.scheduler import Scheduler
from moorage.records import parse
from moorage_rpc.exceptions import InvalidConfiguration, InvalidRequest
from tests.harness import configuration, host, request

PAGE = Path(__file__).parents[2] / "docs/extending/plugins.md"
HOSTS = [
    host("a", memory_mb=10240, stats={"rack": "r1"}, metrics={"inlet.celsius": 30}),
    host("b", memory_mb=5120, stats={"rack": "r2"}, metrics={"inlet.celsius": 20}),
    host("c", memory_mb=2560),
]


def blocks(language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL))


@pytest.fixture
def ask(tmp_path, monkeypatch):
    (tmp_path / "site_rules.py").write_text(blocks("python"))
    (tmp_path / "moorage.conf").write_text(blocks("ini"))
    monkeypatch.syspath_prepend(tmp_path)
    conf = moorage.conf.load(["--config-file", str(tmp_path / "moorage.conf")])
    scheduler = Scheduler(Policy(conf))
    cluster = Cluster.of(conf, parse({"hosts": HOSTS}, Inventory))

    def answer(**asked):
        query = parse(request(**asked), Query)
        return explain(scheduler, cluster, Request.of(query.request_spec, query.filter_properties))

    yield answer
    del sys.modules["site_rules"]


def test_the_weigher_ranks_by_its_own_multiplier(ask):
    assert ask()["ranking"] == [["b", "b", 2], ["a", "a", 1], ["c", "c", 0]]


def test_the_filter_sees_the_instances_placed_so_far(ask):
    assert [name for name, _ in ask(count=6)["destinations"]] == list("bbbbaa")


def test_the_filter_explains_a_refusal(ask):
    assert ask(memory_mb=9728)["nearest_misses"] == ["a would be 512 MB into its headroom"]


def test_the_nova_style_filter_reads_a_hint(ask):
    answer = ask(scheduler_hints={"rack": ["r1"]})
    assert answer["destinations"] == [["a", "a"]]
    assert {"name": "RackFilter", "before": 3, "after": 1} in answer["filters"]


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
    cluster = Cluster.of(conf, parse({"hosts": HOSTS}, Inventory))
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
