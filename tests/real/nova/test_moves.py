"""Drains, consolidation and evacuation through Nova's API, under either scheduler."""

import contextlib
import json

import pytest

from tests.integration.programs import cli, write_tree
from tests.integration.rig import wait
from tests.real.nova.cloud import HOSTS, SMALL, hosts_of

pytestmark = pytest.mark.usefixtures("nothing_leaks")

FENCE = """#!/bin/sh
[ "$1" = --config ] && exec echo '{"configVersion": "v1", "beforeEvacuation": 1}'
cat "$BINDING_CONTEXT_PATH" >> FILE
"""


@pytest.fixture
def start(nova, tmp_path):
    """Gives a function that starts a daemon which moves servers. All hosts are open afterwards."""
    auth = json.loads((nova.dir / "clouds.yaml").read_text())["clouds"]["admin"]["auth"]
    account = {"enabled": True, "poll_interval": 0.5, "auth_type": "password", **auth}
    with contextlib.ExitStack() as undo:

        def start(mode="serve", nova_moves=None, **sections):
            if not mode:
                undo.enter_context(nova.own_scheduler())
            options = account | (nova_moves or {})
            return undo.enter_context(nova.moorage(tmp_path, mode, nova_moves=options, **sections))

        yield start
    for host in HOSTS:
        nova.set_service(host, status="enabled")


def now(nova, *servers):
    return [(each["status"], each["host"]) for each in map(nova.server, [s["id"] for s in servers])]


@pytest.mark.parametrize("mode", ["serve", None], ids=["moorage serves", "nova-scheduler serves"])
def test_a_drain_moves_running_and_stopped_servers_and_honours_a_lock(nova, start, mode):
    moorage = start(mode)
    running, stopped, locked = nova.boot(3, host="compute-1")
    [pinned] = nova.boot(flavorRef="pinned", host="compute-1")
    nova.act(stopped, "os-stop", until="SHUTOFF")
    nova.act(locked, "lock")
    done = cli(*moorage.options, "host", "drain", "compute-1", "--wait", "-f", "json")
    plan = json.loads(done.stdout)
    assert (done.returncode, plan["left"]) == (
        1,
        [{"instance": locked["id"], "reason": "It is locked."}],
    )
    assert [each["state"] for each in plan["moves"]] == ["done"] * 3
    assert now(nova, running, pinned, stopped, locked) == [
        *[("ACTIVE", "compute-3")] * 2,  # compute-2 is in another cell
        ("SHUTOFF", "compute-3"),
        ("ACTIVE", "compute-1"),
    ]
    assert plan["plan_id"] in cli(*moorage.options, "why", running["id"]).stdout
    assert "compute-1" not in hosts_of(nova.boot(2))


def test_hosts_are_consolidated_without_breaking_a_group(nova, start):
    moorage = start()
    servers = [nova.boot(host=host)[0] for host in ("compute-1", "compute-3", "compute-3")]
    words = "instance", "rebalance", "consolidate", "--max-moves", "5"
    plan = moorage.ask(*words, "--wait")
    assert (plan["before"], plan["after"], plan["bound"]) == (1, 2, 2)
    assert now(nova, *servers) == [("ACTIVE", "compute-3")] * 3
    nova.clear()
    nova.boot(3, nova.group("anti-affinity"), flavorRef=SMALL)
    assert moorage.ask(*words, "--dry-run")["moves"] == []


def test_a_dead_host_is_fenced_evacuated_and_enabled_again(nova, start, tmp_path):
    hooks = write_tree(
        tmp_path / "hooks", {"fence": FENCE.replace("FILE", str(tmp_path / "fences"))}
    )
    moorage = start(
        DEFAULT={"service_down_time": 30},
        evacuation={"mode": "act"},
        modules={"global_hooks_dir": hooks},
    )
    running, stopped = nova.boot(2, host="compute-3")
    nova.act(stopped, "os-stop", until="SHUTOFF")
    with nova.without("compute-3"):
        wait(lambda: "compute-3" in json.dumps(moorage.ask("failover", "status")), 90)
        wait(lambda: not moorage.ask("failover", "status")["evacuation"]["dead"], 120)
        expected = [("ACTIVE", "compute-1"), ("SHUTOFF", "compute-1")]
        wait(lambda: now(nova, running, stopped) == expected, 60)
        assert json.loads((tmp_path / "fences").read_text())[0]["agent"]["host"] == "compute-3"
        assert cli(*moorage.options, "host", "enable", "compute-3").returncode == 1
    wait(lambda: cli(*moorage.options, "host", "enable", "compute-3").returncode == 0, 90)
    assert hosts_of(wait(lambda: (s := nova.boot(host="compute-3"))[0]["host"] and s, 90)) == [
        "compute-3"
    ]


def test_doctor_checks_the_rights(nova, start, tmp_path):
    moorage = start()
    findings = json.loads(cli(*moorage.options, "doctor", "-f", "json").stdout)
    assert [each["verdict"] for each in findings if each["subject"] == "Nova's API"] == ["ok"]
    (wrong := tmp_path / "wrong.conf").write_text("[nova_moves]\npassword = wrong\n")
    assert "401" in cli(*moorage.options, "--config-file", wrong, "doctor").stdout
