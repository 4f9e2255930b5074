"""The same job with no broker: the programs find each other under state_path."""

import contextlib
import json

import oslo_messaging
import pytest

from moorage_rpc import exceptions, transport
from moorage_rpc.client import Client
from moorage_rpc.config import new_config, read_config
from tests.harness import host, request
from tests.integration.peers import L3Agent, Listener
from tests.integration.programs import Daemon, cli, cli_error, cli_json, run, write_config
from tests.integration.rig import new_id, running, wait


@pytest.fixture
def config(tmp_path):
    return write_config(tmp_path / "moorage.conf", {"DEFAULT": {"state_path": tmp_path / "state"}})


@pytest.fixture
def client(config):
    with Client.from_config(config) as client:
        yield client


@pytest.fixture
def launch(config, client):
    """Starts a daemon and gives it once it answers."""

    def answers(daemon):
        assert daemon.poll() is None, "the daemon exited"
        with contextlib.suppress(exceptions.DaemonUnreachable):
            return client.ping()

    def launch_daemon():
        daemon = daemons.enter_context(Daemon(config))
        wait(lambda: answers(daemon), 60)
        return daemon

    with contextlib.ExitStack() as daemons:
        yield launch_daemon


@contextlib.contextmanager
def stock_peers(config):
    """An L3 agent on net-1 and a notification listener."""
    conf = read_config(new_config(), [f"--config-file={config}"])
    rpc, notifications = (
        transport.get_rpc_transport(conf),
        transport.get_notification_transport(conf),
    )
    agent, listener = L3Agent(), Listener()
    target = oslo_messaging.Target("moorage", "l3_agent", server="net-1")
    with contextlib.ExitStack() as undo:
        undo.callback(rpc.cleanup)
        undo.callback(notifications.cleanup)
        undo.enter_context(
            running(oslo_messaging.get_rpc_server(rpc, target, [agent], "threading"))
        )
        undo.enter_context(running(listener.on(notifications)))
        yield agent, listener


def test_the_client_places_and_raises_moorage_errors_across_a_crash(launch, client):
    daemon = launch()
    client.update_inventory([host("only")])
    assert client.select_destinations(**request())[0]["host"] == "only"
    daemon.kill()
    daemon.wait()
    launch()
    assert client.list_hosts()[0]["memory_mb_used"] == 1024
    with pytest.raises(exceptions.NoValidHost, match="RamFilter"):
        client.select_destinations(**request(memory_mb=10**7))


def test_a_stock_agent_and_listener_hear_the_daemon_and_its_successor(launch, client, config):
    def both_hear_of_a_new_router(routers):
        # What is sent before a peer has subscribed is dropped, so each try makes another.
        routers.add(router := new_id())
        client.create_routers([{"id": router}])
        announced = {event["router_id"] for event in listener.events("router.bound")}
        return routers & announced & set(agent.added)

    daemon, earlier, later = launch(), set(), set()
    client.report_state({"host": "net-1", "agent_type": "L3 agent"})
    with stock_peers(config) as (agent, listener):
        wait(lambda: both_hear_of_a_new_router(earlier))
        daemon.terminate()
        assert daemon.wait(30) == 0
        launch()
        wait(lambda: both_hear_of_a_new_router(later))
    assert set(client.list_router_ids_on_host("net-1")) == earlier | later


def test_the_command_loads_an_inventory_and_places(launch, config, tmp_path):
    inventory = tmp_path / "inventory.json"
    inventory.write_text(json.dumps({"hosts": [host("only")]}))
    launch()
    loaded = cli("--config-file", config, "inventory", "load", inventory)
    assert loaded.returncode == 0, loaded.stderr
    assert cli_json("--config-file", config, "instance", "place")[0]["host"] == "only"


def test_the_command_says_that_there_is_no_daemon(config):
    assert "No daemon" in cli_error("--config-file", config, "host", "list")


def test_a_second_daemon_on_the_same_state_path_is_refused(launch, client, config):
    launch()
    first = client.ping()
    second = run("moorage-server", "--config-file", config)
    assert second.returncode == 1
    assert "in use by another moorage daemon" in second.stderr
    assert "Traceback" not in second.stderr
    with Client.from_config(config) as newcomer:
        assert newcomer.ping() == first
