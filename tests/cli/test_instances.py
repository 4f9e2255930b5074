"""The commands for instances, moves, hosts and groups."""

import json
import re

import pytest

from moorage.cli.command import Session
from tests.harness import AppClient, host, request


@pytest.fixture(autouse=True)
def cloud(app, monkeypatch):
    monkeypatch.setattr(Session, "client", AppClient(app))
    app.call(
        "update_inventory",
        hosts=[
            host("a"),
            host("b", memory_mb=8192, traits=["CUSTOM_NVME"]),
            host("gpu", resources={"VGPU": 4}),
        ],
        aggregates=[{"name": "r1", "hosts": ["a", "b"], "metadata": {"rack": "r1"}}],
        server_groups=[{"uuid": "web", "policy": "anti-affinity"}],
    )


@pytest.fixture
def run(moorage):
    return lambda line: moorage.text(*line.split())


@pytest.fixture
def ask(moorage):
    return lambda line: moorage.json(*line.split())


def rows(printed):
    """The rows of a table by their first cell, each as a dict."""
    header, *lines = (re.split(r"  +", line) for line in printed.splitlines() if line)
    return {line[0]: dict(zip(header, line, strict=True)) for line in lines}


@pytest.mark.parametrize(
    ("options", "chosen", "count"),
    [
        ("--resource VGPU=2", "gpu", 2),
        ("--trait CUSTOM_NVME", "b", 8),
        ("--forbid-trait CUSTOM_NVME", "a", 128),
    ],
)
def test_every_command_asks_for_resources_and_traits(ask, options, chosen, count):
    assert ask(f"instance count {options}") == {"count": count}
    assert [row["count"] for row in ask(f"capacity 1x1024x10 {options}")] == [count]
    assert ask(f"explain {options}")[0]["destinations"] == [[chosen, chosen]]
    assert ask(f"instance place {options}")[0]["host"] == chosen


def test_capacity_adds_to_the_extra_specs_of_each_flavor(run, tmp_path):
    size = {"vcpus": 1, "memory_mb": 1024, "root_gb": 1}
    flavors = {"gpu": size | {"extra_specs": {"resources:VGPU": "1"}}, "plain": size}
    (file := tmp_path / "flavors.json").write_text(json.dumps(flavors))
    shown = rows(run(f"capacity --flavors {file} --forbid-trait CUSTOM_NVME"))
    assert [(row["COUNT"], row["EXTRA SPECS"]) for row in shown.values()] == [
        ("4", "resources:VGPU=1, trait:CUSTOM_NVME=forbidden"),
        ("128", "trait:CUSTOM_NVME=forbidden"),
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("instance place --resource VGPU", "VGPU is not CLASS=N"),
        ("instance place --resource VGPU=-1", "VGPU=-1 is not CLASS=N"),
        ("instance place --resource VGPU=1 --resource VGPU=2", "about resources:VGPU"),
        ("instance place --trait CUSTOM_A --forbid-trait CUSTOM_A", "about trait:CUSTOM_A"),
        ("instance place --resource VGPU=5", "gpu lacks 1 VGPU"),
        ("instance place --file asked.json --resource VGPU=1", "asked.json or --resource"),
        ("explain asked.json --vcpus 0", "asked.json or --vcpus"),
        ("instance resize vm", "Give a size"),
        ("instance resize vm --root-gb 1", "root_gb"),
        ("instance move vm --host lost", "lost"),
        ("instance show lost", "lost"),
        ("instance list --state lost", "invalid choice"),
        ("host show lost", "lost"),
        ("host disable lost", "lost"),
        ("group delete web", "web"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(moorage, run, ask, line, words):
    run("instance place vm --group web")
    before = [ask(f"{noun} list") for noun in ("instance", "host", "group")]
    status, _, printed = moorage.run(*line.split())
    assert status != 0
    assert words in printed
    assert [ask(f"{noun} list") for noun in ("instance", "host", "group")] == before


@pytest.mark.parametrize(
    ("options", "listed"),
    [
        ("", "vwxyz"),
        ("--host gpu", "xyz"),
        ("--project shop", "vw"),
        ("--group web --host b", "w"),
        ("--state running", "y"),
    ],
)
def test_the_list_is_filtered_and_has_every_page(app, run, monkeypatch, options, listed):
    monkeypatch.setattr("moorage_rpc.client._PAGE_SIZE", 2)
    run("instance place v w --group web --project shop")
    run("instance place z y x --resource VGPU=1")
    app.call("update_inventory", hosts=[host("gpu", resources={"VGPU": 4}, instances=["y"])])
    assert "".join(rows(run(f"instance list {options}"))) == listed


def test_an_instance_is_shown_with_its_request(run):
    run("instance place vm --resource VGPU=1 --project shop")
    own, asked = map(rows, run("instance show vm").split("\n\n"))
    assert (own["host"]["VALUE"], own["resources"]["VALUE"]) == ("gpu", "VGPU=1")
    assert asked["flavor.extra_specs"]["VALUE"] == "resources:VGPU=1"
    assert asked["project_id"]["VALUE"] == "shop"


@pytest.mark.parametrize(("ending", "holder"), [("confirm", "b"), ("revert", "a")])
def test_a_move_is_begun_and_ended(moorage, run, ask, ending, holder):
    run("instance place vm")
    move = ask("instance move vm")
    assert rows(run("instance move vm"))["b"]["MOVE ID"] == move["move_id"]
    assert rows(run("instance list"))["vm"]["TARGET"] == "b"
    assert "Chose to move from a to b" in run("why vm")
    moorage.error("instance", ending, "vm", "--move-id", "another")
    run(f"instance {ending} vm --move-id {move['move_id']}")
    assert [(each["host"], each["target"]) for each in ask("instance list")] == [(holder, None)]


@pytest.mark.parametrize(("ending", "status"), [("confirm_move", 0), ("revert_move", 1)])
@pytest.mark.parametrize("line", ["instance move vm", "instance resize vm --vcpus 2"])
def test_waiting_fails_if_the_move_is_reverted(
    app, moorage, run, monkeypatch, line, ending, status
):
    run("instance place vm")
    monkeypatch.setattr("time.sleep", lambda _: app.call(ending, instance_uuid="vm"))
    assert moorage.run(*line.split(), "--wait")[0] == status
    assert app.call("list_instances", state="moving") == []


def test_a_resize_changes_only_what_it_is_given(run, ask):
    run("instance place vm --vcpus 2 --resource VGPU=1 --forbid-trait CUSTOM_NVME")
    run("instance resize vm --memory-mb 2048 --resource VGPU=3 --drop-trait CUSTOM_NVME")
    run("instance confirm vm")
    flavor = ask("instance show vm")["request"]["flavor"]
    assert (flavor["vcpus"], flavor["memory_mb"], flavor["root_gb"]) == (2, 2048, 10)
    assert flavor["extra_specs"] == {"resources:VGPU": "3"}
    assert "Chose to stay on gpu" in run("why vm")

    assert ask("instance resize vm --resource VGPU=0 --host a")["host"] == "a"
    run("instance confirm vm")
    assert ask("instance show vm")["resources"] == {}


def test_a_host_is_disabled_and_enabled(moorage, run, ask):
    moorage.text("host", "disable", "a", "--reason", "a bad fan")
    row = rows(run("host list"))["a"]
    assert (row["ENABLED"], row["REASON"]) == ("no", "a bad fan")
    assert "disabled" in rows(run("host show a"))["closed"]["VALUE"]
    assert ask("instance place")[0]["host"] == "b"
    run("host enable a")
    assert ask("instance place")[0]["host"] == "a"


def test_hosts_and_the_status_show_resources(app, run):
    app.call("update_inventory", hosts=[host("diskless", local_gb=None)])
    run("instance place vm --resource VGPU=1")
    hosts = rows(run("host list"))
    assert (hosts["gpu"]["RESOURCES"], hosts["b"]["TRAITS"]) == ("VGPU=1/4", "CUSTOM_NVME")
    assert hosts["diskless"]["DISK GB"] == "0/-"
    _, zones, instances, *_ = run("status").split("\n\n")
    assert rows(zones)["nova"]["VGPU"] == "1/4 (25%)"
    assert instances == "Instances: 1 claimed."


def test_reasons_name_what_was_ignored_or_ranked_last(make_app, monkeypatch, run, tmp_path):
    app = make_app(filter_scheduler={"enabled_filters": ["ComputeFilter"]})
    monkeypatch.setattr(Session, "client", AppClient(app))
    asked = request(ids=["vm"], scheduler_hints={"same_host": ["other"]})
    (file := tmp_path / "asked.json").write_text(json.dumps(asked))
    explained = run(f"explain {file}")
    run(f"instance place --file {file}")
    for printed in explained, run("why vm"):
        assert re.search("No enabled filter reads: .*same_host", printed)
        assert re.search("ranked last.*: 1", printed)


def test_aggregates_and_groups_are_listed_and_deleted(run, ask):
    run("instance place vm --group web")
    assert rows(run("aggregate list"))["r1"]["HOSTS"] == "a, b"
    assert rows(run("group list"))["web"]["MEMBERS"] == "vm"
    run("instance release vm")
    run("aggregate delete r1")
    run("group delete web")
    assert ask("aggregate list") == ask("group list") == []
