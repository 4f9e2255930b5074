"""Failover and maintenance through a real neutron-server's API."""

import contextlib
import time

import pytest

from tests.integration.rig import wait
from tests.real.neutron.beside import Beside
from tests.real.neutron.simulated import simulated_agents
from tests.real.neutron.stack import real_neutron

DOWN_TIME = 16


@pytest.fixture(scope="module")
def server():
    with real_neutron() as neutron:
        # So that every list comes in pages.
        neutron.start_server(agent_down_time=DOWN_TIME, pagination_max_limit=2)
        yield neutron


@pytest.fixture
def undo():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def neutron(server):
    yield server
    while routers := server.call("GET", "routers")["routers"]:
        for router in routers:
            server.call("DELETE", f"routers/{router['id']}")
    for agent in server.agents().values():
        server.call("DELETE", f"agents/{agent['id']}")


@pytest.fixture
def moorage(neutron, undo, tmp_path):
    sections = {"DEFAULT": {"agent_down_time": DOWN_TIME}, "failover": {"mode": "act"}}
    return Beside(neutron, tmp_path, undo, **sections)


def test_a_killed_agents_routers_run_on_the_survivors(neutron, moorage, undo):
    for host in ("net-1", "net-2", "net-3"):
        neutron.start_agent(host)
        undo.callback(neutron.kill_agent, host)
    wait(lambda: len(neutron.agents()) == 3, 120)
    ids = neutron.routers_for("net-1", 4)
    wait(lambda: neutron.namespaces("net-1") == ids, 120)
    moorage.start()

    neutron.kill_agent("net-1")
    wait(lambda: neutron.namespaces("net-2") | neutron.namespaces("net-3") == ids, 180)
    assert [len(neutron.routers_on(f"net-{n}")) for n in (1, 2, 3)] == [0, 2, 2]
    [move] = wait(lambda: moorage.ask("router", "why", min(ids))["moves"])
    assert (move["from"], move["reason"]) == ("net-1", "failover")
    assert {each["verdict"] for each in moorage.ask("doctor")} == {"ok", "note"}


def test_a_drain_killed_half_way_finishes_with_every_router_hosted(neutron, moorage, undo):
    undo.enter_context(simulated_agents(neutron, ["a", "b", "c"], 2))
    ids = neutron.routers_for("a", 24)
    moorage.start()
    assert len(moorage.ask("agent", "drain", "a", "--dry-run")) == 24
    assert neutron.routers_on("a") == ids

    def hosted():
        return [each for host in "bca" for each in neutron.routers_on(host)]

    moorage.client.drain_agent("a")
    while moorage.daemon.poll() is None:  # until it has been killed between the calls of a move
        wait(lambda: len(moorage.tasks("move/")) == 4)
        time.sleep(0.3)
        moorage.daemon.kill()
        moorage.daemon.wait()
        time.sleep(3)  # for Neutron to finish the calls that it has
        if len(hosted()) == 24:
            moorage.start()
    assert neutron.agents()["a"]["admin_state_up"], "it was disabled before it was empty"

    moorage.start()
    wait(lambda: not moorage.tasks(), 180)
    assert sorted(hosted()) == sorted(ids)
    assert [len(neutron.routers_on(host)) for host in "abc"] == [0, 12, 12]
    assert not neutron.agents()["a"]["admin_state_up"]

    assert len(moorage.ask("agent", "restore", "a", "--dry-run")) == 24
    moorage.ask("agent", "restore", "a", "--wait")
    assert neutron.routers_on("a") == ids
    moorage.ask("router", "rebalance", "--wait")
    assert [len(neutron.routers_on(host)) for host in "abc"] == [8, 8, 8]
    assert moorage.ask("audit", "--live") == []


def test_a_drain_replaces_a_replica(neutron, moorage, undo):
    undo.enter_context(simulated_agents(neutron, ["a", "b", "c"], 2))
    router = neutron.call("POST", "routers", {"router": {"ha": True}})["router"]["id"]
    for host in "ab":
        neutron.call(
            "POST", f"agents/{neutron.agents()[host]['id']}/l3-routers", {"router_id": router}
        )
    moorage.start()
    moorage.ask("agent", "drain", "a", "--wait")
    assert [host for host in "abc" if neutron.routers_on(host)] == ["b", "c"]
