"""Serving stock L3 agents on a real broker, with their captured requests."""

import contextlib
import time

import kombu
import oslo_messaging
import pytest
from oslo_config import cfg

import moorage.conf
from moorage.messaging.amqp.borrowed_queues import SERVED_MARK
from moorage.openstack.l3_agents.doctor import examine
from tests.harness import host
from tests.integration.peers import L3Agent
from tests.integration.programs import cli_error, cli_json, run, write_config
from tests.integration.rig import refused, running, wait
from tests.openstack.l3_agents.stock_agent import (
    EDGE,
    PRIVATE,
    PUBLIC,
    SERVING,
    capture,
    report,
    server,
)

DOWN_TIME = 3
NEUTRON = kombu.Exchange("neutron", "topic", durable=False)
REPORTS = "q-reports-plugin"


def send(cloud, captured, timeout=30):
    target = oslo_messaging.Target("neutron", captured["topic"], version=captured["version"])
    client = oslo_messaging.get_rpc_client(cloud.agents_transport, target, timeout=timeout)
    return client.call({}, captured["method"], **captured["args"])


def is_alive(cloud):
    return cloud.call("list_agents")[0]["alive"]


def verdicts(cloud):
    conf = moorage.conf.load([f"--config-file={cloud.config}"])
    return {subject: verdict for subject, verdict, _ in examine(conf)}


def logged(cloud, words):
    return any(words in log.read_text() for log in cloud.folder.glob("daemon-*.log"))


@contextlib.contextmanager
def stranger(cloud, queue, priority=0):
    """A consumer that is no daemon, and that keeps whatever it gets."""
    with cloud.amqp.clone() as connection:
        connection.channel().basic_consume(queue, arguments={"x-priority": priority})
        yield


@pytest.fixture
def serve(start):
    def start_serving(l3=SERVING, database="sqlite", quorum=False, **defaults):
        cloud = start(
            database=database,
            l3=l3,
            DEFAULT={"agent_down_time": DOWN_TIME} | defaults,
            oslo_messaging_rabbit={"rabbit_quorum_queue": quorum},
        )
        cloud.queues |= {REPORTS, "q-l3-plugin", "q-plugin", "l3_agent", "l3_agent.net-1"}
        cloud.cleanups.callback(delete_exchange, cloud)
        conf = cfg.ConfigOpts()  # the agents' own, which agrees with the daemons' on queues
        conf([f"--config-file={cloud.config}"])
        cloud.agents_transport = oslo_messaging.get_rpc_transport(conf)
        cloud.cleanups.callback(cloud.agents_transport.cleanup)
        return cloud

    def delete_exchange(cloud):
        with cloud.amqp.clone() as connection:
            NEUTRON(connection).delete()
            connection.default_channel.exchange_delete(SERVED_MARK)

    return start_serving


@pytest.mark.parametrize("exchange", ["moorage", "neutron"])
def test_an_agent_on_neutrons_exchange_is_answered_and_told(serve, exchange):
    cloud, agent = serve(control_exchange=exchange, agent_down_time=60), L3Agent()
    target = oslo_messaging.Target("neutron", "l3_agent", server="net-1")
    with running(oslo_messaging.get_rpc_server(cloud.transport, target, [agent], "threading")):
        assert send(cloud, capture("get_host_ha_router_count")) == 0
        assert send(cloud, capture("report_state.new")) == "new"
        ids = cloud.routers()
        wait(lambda: agent.added == ids)
        assert send(cloud, capture("get_router_ids")) == ids
        assert verdicts(cloud) == {"vhost": "ok", "L3 agents": "ok"}
    with refused("InvalidRequest", "No method"):
        send(cloud, capture("get_router_ids") | {"method": "list_routers", "args": {}})


def test_the_leader_completes_older_routers_and_tells_of_floating_ips(serve):
    cloud = serve(l3={}, agent_down_time=60)
    cloud.agent("net-1")
    for network in (PUBLIC, PRIVATE):
        cloud.call("create_network", network=network)
    ids = cloud.routers(**EDGE)
    assert cloud.call("list_ports") == []
    cloud.daemons[0].terminate()
    cloud.daemons[0].wait()
    cloud.config.write_text(cloud.config.read_text() + "[l3]\nserve_neutron_agents = true\n")
    cloud.start()

    def is_told(times):
        return cloud.told("net-1", "routers_updated") == [{"routers": ids}] * times

    wait(lambda: is_told(1))
    assert len(cloud.call("list_ports")) == 2
    cloud.call("update_inventory", hosts=[host("compute")])
    cloud.call("create_floating_ip", network="public", id="f")
    cloud.call("apply_server", server=server("f"))
    wait(lambda: is_told(2))
    cloud.call("delete_server", name="web")
    wait(lambda: is_told(3))
    assert cloud.call("audit") == []


def test_a_stranger_on_the_reports_queue_kills_no_agent(serve):
    cloud = serve()
    with stranger(cloud, REPORTS, priority=-5):  # so the probes all pass it by
        send(cloud, report("net-1"))
        time.sleep(2 * DOWN_TIME)
        assert is_alive(cloud)
        assert verdicts(cloud)["vhost"] == "unsupported"
    wait(lambda: not is_alive(cloud))
    assert send(cloud, report("net-1")) == "revived"


def test_the_agents_queues_are_bound_again_after_their_exchange_is_lost(serve):
    cloud = serve(control_exchange="neutron", agent_down_time=60)
    with cloud.amqp.clone() as connection:
        NEUTRON(connection).delete()

    def is_answered():
        with contextlib.suppress(oslo_messaging.MessagingTimeout):
            return send(cloud, report("net-1"), timeout=1)

    wait(is_answered)
    assert send(cloud, capture("get_router_ids")) == []


def test_a_lost_binding_is_restored_and_begins_the_count_of_silence_again(serve):
    cloud = serve(agent_down_time=6)
    wait(lambda: logged(cloud, "Heartbeats are heard"))
    send(cloud, report("net-1"))
    with cloud.amqp.clone() as connection:
        for _ in range(80):
            connection.default_channel.queue_unbind(REPORTS, NEUTRON.name, REPORTS)
            time.sleep(0.1)
    assert is_alive(cloud)
    wait(lambda: not is_alive(cloud))


@pytest.mark.parametrize("quorum", [False, True], ids=["classic", "quorum"])
def test_a_neutron_server_keeps_its_agents(serve, quorum):
    cloud = serve(quorum=quorum)
    send(cloud, report("net-1"))
    with stranger(cloud, "q-plugin"):
        wait(lambda: logged(cloud, "to the server that consumes q-plugin"))
        with pytest.raises(oslo_messaging.MessagingTimeout):
            send(cloud, capture("get_router_ids"), timeout=2 * DOWN_TIME)
        assert is_alive(cloud)
        assert verdicts(cloud)["vhost"] == "unsupported"
    with pytest.raises(oslo_messaging.MessagingTimeout):  # that server may only be restarting
        send(cloud, capture("get_router_ids"), timeout=3)
    cloud.daemons[0].terminate()
    cloud.daemons[0].wait()
    cloud.start()
    assert send(cloud, capture("get_router_ids")) == []


@pytest.mark.parametrize(
    ("sections", "saying"),
    [
        ({}, "needs the agents' broker"),
        (
            {
                "DEFAULT": {"transport_url": "rabbit://127.0.0.1:1/"},
                "neutron_scheduler": {"enabled": True},
            },
            "turn one of them off",
        ),
    ],
)
def test_a_configuration_that_cannot_work_stops_the_start(tmp_path, sections, saying):
    defaults = {"state_path": tmp_path} | sections.get("DEFAULT", {})
    config = write_config(
        tmp_path / "moorage.conf", sections | {"DEFAULT": defaults, "l3": SERVING}
    )
    done = run("moorage-server", "--config-file", config)
    assert done.returncode == 1
    assert saying in done.stderr
    assert saying in cli_error("--config-file", config, "config", "check")


@pytest.mark.parametrize(("database", "quorum"), [("postgresql", False), ("mysql", True)])
def test_two_daemons_share_the_agents_and_hear_their_silence(serve, database, quorum):
    cloud = serve(database=database, quorum=quorum)
    cloud.start()
    wait(lambda: sum(each["consuming"] for each in cloud.call("list_daemons")) == 2)
    assert send(cloud, report("net-1")) == "new"
    for network in (PUBLIC, PRIVATE):
        cloud.call("create_network", network=network)
    cloud.routers(**EDGE)
    first, second = (send(cloud, capture("sync_routers.plain", router_ids=None)) for _ in "12")
    assert first == second != []
    assert verdicts(cloud)["vhost"] == "ok"
    wait(lambda: not is_alive(cloud))


def test_an_agent_that_restarts_beside_an_empty_database_gets_no_sync_until_it_is_accepted(serve):
    cloud, list_ids = serve(), capture("get_router_ids")
    send(cloud, report("net-1", routers=0))
    assert cloud.routers() == send(cloud, list_ids)
    cloud.restart_on_an_empty_database()
    send(cloud, report("net-1", routers=0))  # its namespaces are there, but it counts none yet
    routers = cloud.routers()
    with refused("WrongDatabase", saying="moorage db accept"):
        send(cloud, list_ids)
    assert cli_json("--config-file", cloud.config, "db", "accept") == ["net-1"]
    assert send(cloud, list_ids) == routers
    send(cloud, report("net-2", routers=0))
    assert not any(agent["holds_foreign_routers"] for agent in cloud.call("list_agents"))
