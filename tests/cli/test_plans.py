"""The commands for plans, on a file and on a daemon's methods."""

import json

import pytest

from moorage.cli import progress
from moorage.cli.command import Session
from tests.harness import AppClient, host
from tests.instances.rig import load, place
from tests.servers.rig import FakeCompute


@pytest.fixture
def inventory(tmp_path):
    size = {"vcpus": 1, "memory_mb": 16384, "root_gb": 1}
    instances = [size | {"uuid": name, "host": "a", "movable": name != "z"} for name in "xyz"]
    file = tmp_path / "cloud.json"
    file.write_text(json.dumps({"hosts": [host("a"), host("$b$")], "instances": instances}))
    return file


@pytest.fixture
def cloud(make_app, monkeypatch):
    app = make_app(compute=FakeCompute())
    load(app, "a", "b")
    app.agent("a", "compute", moves=True)
    place(app, ["x", "y"], force_hosts=["a"])
    monkeypatch.setattr(Session, "client", AppClient(app))
    monkeypatch.setattr(progress.time, "sleep", lambda seconds: app.settle())
    return app


def test_a_file_gets_its_moves_the_gain_and_a_plot(moorage, inventory, tmp_path):
    text = moorage.text(
        "host", "drain", "a", "--inventory", inventory, "--plot", tmp_path / "a.svg"
    )
    assert (
        "Moves: 2. Instances on the drained hosts: 3 before, 1 after. No plan can beat 1." in text
    )
    assert "It is not movable." in text
    assert "$b$" in (tmp_path / "a.svg").read_text()


def test_room_is_made_for_a_size(moorage, inventory):
    words = "make-room", "--flavor", "1x32768x1", "--max-moves", 3, "--inventory", inventory
    plan = moorage.json("instance", "rebalance", *words)
    assert (plan["before"], plan["after"], plan["moves"]) == (2, 2, [])


def test_wait_follows_a_plan_to_its_end_and_fails_if_something_is_left(moorage, cloud):
    plan = moorage.json("host", "drain", "a", "--wait")
    assert (plan["state"], plan["counts"]["done"]) == ("done", 2)
    assert plan["plan_id"] in moorage.text("plan", "list")
    assert "done" in moorage.text("plan", "show", plan["plan_id"])
    status, out, _ = moorage.run("host", "drain", "b", "--wait")
    assert (status, "is disabled" in out) == (1, True)


def test_cancel_finds_the_plan_by_its_host_or_goal(moorage, cloud):
    moorage.text("instance", "rebalance", "balance", "--max-moves", 1)
    moorage.text("host", "drain", "a")
    assert "drain" in moorage.text("status")
    moorage.text("host", "drain", "a", "--cancel")
    assert [each["state"] for each in moorage.json("plan", "list") if each["hosts"]] == [
        "cancelled"
    ]
    moorage.text("instance", "rebalance", "balance", "--cancel")
    assert "No plan to balance" in moorage.error("instance", "rebalance", "balance", "--cancel")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("instance rebalance balance", "--max-moves"),
        ("instance rebalance balance --max-moves -1", "max_moves"),
        ("instance rebalance make-room --max-moves 1", "needs a flavor"),
        ("instance rebalance balance --max-moves 1 --flavor 1x1x1", "takes no flavor"),
        ("host drain a --cancel --dry-run", "--cancel"),
        ("host drain a --wait --dry-run", "--wait"),
        ("host drain a --plot a.txt", "--plot"),
        ("plan show none --wait", "No plan has the id"),
    ],
)
def test_a_mistake_is_named_and_starts_nothing(moorage, cloud, words, message):
    assert message in moorage.error(*words.split())
    assert cloud.call("list_plans") == cloud.events("host.disabled") == []


def test_wait_fails_for_a_rebalancing_whose_move_was_refused(moorage, cloud):
    plan = moorage.json("instance", "rebalance", "balance", "--max-moves", 1)
    cloud.call("update_host", host="b", disabled=True)
    status, out, _ = moorage.run("plan", "show", plan["plan_id"], "--wait")
    assert (status, "Moves: 0, and 1 failed or refused." in out) == (1, True)
