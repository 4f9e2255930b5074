"""The messaging options as deployments set them, with stock clients under the same options."""

import contextlib
import signal
import time

import pytest

from moorage_rpc.client import Client
from tests import harness
from tests.harness import request
from tests.integration import services
from tests.integration.link import Link
from tests.integration.peers import L3Agent
from tests.integration.private_broker import PrivateBroker, certificate, free_ports, rabbitmq4
from tests.integration.programs import cli_error, cli_json, run, write_config
from tests.integration.rig import envelope, wait
from tests.integration.stock_cloud import PLACED, do_the_main_job, placed

DOWN_TIME = 3
QUORUM = {"rabbit_quorum_queue": True, "rabbit_quorum_delivery_limit": 50}
STREAMS = QUORUM | {
    "rabbit_transient_quorum_queue": True,
    "rabbit_stream_fanout": True,
    "rabbit_qos_prefetch_count": 10,
}


@pytest.fixture(scope="module")
def rabbit(tmp_path_factory):
    with PrivateBroker(tmp_path_factory.mktemp("rabbit"), tls=True) as private:
        yield private


@pytest.fixture(scope="module")
def rabbit4(tmp_path_factory):
    with PrivateBroker(tmp_path_factory.mktemp("rabbit4"), rabbitmq4()) as private:
        with services.amqp_connection(private.url) as connection:
            assert connection.connection.server_properties["version"].startswith("4.")
        yield private


def over_tls(rabbit, ca_file, hostname="localhost", **options):
    return {
        "DEFAULT": {"transport_url": f"rabbit://guest:guest@{hostname}:{rabbit.tls_port}/"},
        "oslo_messaging_rabbit": {"ssl": True, "ssl_ca_file": ca_file, **options},
    }


@pytest.mark.parametrize(
    ("server", "options", "queue"),
    [
        pytest.param("rabbit", {"amqp_durable_queues": True}, "classic\ttrue", id="durable"),
        pytest.param("rabbit", QUORUM, "quorum\ttrue", id="quorum"),
        pytest.param("rabbit4", {}, "classic\tfalse", id="defaults on 4"),
        pytest.param("rabbit4", STREAMS, "quorum\ttrue", id="quorum and streams on 4"),
    ],
)
def test_the_main_job_on_each_kind_of_queue(request, cloud_on, server, options, queue):
    private = request.getfixturevalue(server)
    do_the_main_job(cloud_on(private.url, oslo_messaging_rabbit=options))
    queues = private.ctl("list_queues", "name", "type", "durable").splitlines()
    own_queue = queue.replace("false", "true")
    assert {f"moorage\t{own_queue}", f"notifications.info\t{queue}"} <= set(queues)


def test_the_main_job_over_tls_with_a_client_certificate(cloud_on, rabbit):
    own = certificate(rabbit.folder, "client", issuer="ca")
    files = {"ssl_cert_file": own, "ssl_key_file": own.with_suffix(".key")}
    do_the_main_job(cloud_on(rabbit.url, **over_tls(rabbit, rabbit.ca_file, **files)))
    assert set(rabbit.ctl("list_connections", "peer_cert_subject").split()[1:]) == {"CN=client"}


@pytest.mark.parametrize("wrong", ["CA", "name", "name, with the system's CAs"])
def test_a_broker_with_the_wrong_certificate_is_refused(
    cloud_on, rabbit, tmp_path, monkeypatch, wrong
):
    monkeypatch.setenv("SSL_CERT_FILE", str(rabbit.ca_file))
    if wrong == "CA":
        sections = over_tls(rabbit, certificate(tmp_path, "other"))
    else:
        sections = over_tls(rabbit, rabbit.ca_file if wrong == "name" else "", "127.0.0.1")
    cloud = cloud_on(rabbit.url, is_started=False, **sections)
    cloud.spawn()
    assert "certificate verify failed" in cli_error("--config-file", cloud.config, "ping")
    wait(lambda: "certificate verify failed" in cloud.log())
    assert "Consuming" not in cloud.log()


def test_the_systems_cas_are_trusted_by_default(cloud_on, rabbit, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(rabbit.ca_file))
    cloud = cloud_on(rabbit.url, **over_tls(rabbit, ""))
    assert cli_json("--config-file", cloud.config, "host", "list")[0]["host"] == "only"


def test_a_missing_tls_file_is_named_at_the_start(rabbit, tmp_path):
    sections = over_tls(rabbit, tmp_path / "absent.pem")
    sections["DEFAULT"]["state_path"] = tmp_path
    done = run("moorage-server", "--config-file", write_config(tmp_path / "m.conf", sections))
    assert done.returncode != 0
    assert f"ssl_ca_file: {tmp_path}/absent.pem cannot be read" in done.stderr


@pytest.fixture
def links(rabbit):
    with contextlib.closing(Link(rabbit.port)) as one, contextlib.closing(Link(rabbit.port)) as two:
        yield one, two


def test_whichever_broker_of_the_url_is_up_serves(links, cloud_on, rabbit):
    ports = [*free_ports(1), *(link.port for link in links)]
    url = "rabbit://" + ",".join(f"guest:guest@127.0.0.1:{port}" for port in ports) + "/"
    with links[0].cut():
        # The clients go straight to the broker: a stock one can stick to a dead host of the list.
        cloud = cloud_on(rabbit.url, client_url=rabbit.url, DEFAULT={"transport_url": url})
    links[1].close()
    wait(lambda: cloud.log().count("Consuming the queue") == 2)
    do_the_main_job(cloud)


def test_heartbeats_keep_an_idle_daemon_connected_and_drop_a_frozen_one(cloud_on, rabbit):
    cloud = cloud_on(rabbit.url, oslo_messaging_rabbit={"heartbeat_timeout_threshold": 3})
    time.sleep(6)
    assert "will try again" not in cloud.log()
    cloud.daemons[0].send_signal(signal.SIGSTOP)
    with cloud.amqp.clone() as connection:
        channel = connection.default_channel
        wait(lambda: not channel.queue_declare("moorage", passive=True).consumer_count)
    cloud.daemons[0].send_signal(signal.SIGCONT)
    assert cloud.place() == ["only"]


@pytest.mark.parametrize(("driver", "sent"), [("messaging", 1), ("log", 0), ("noop", 0)])
def test_the_driver_decides_where_a_notification_goes(cloud_on, rabbit, driver, sent):
    options = {"driver": driver, "topics": "billing,audit"}
    cloud = cloud_on(rabbit.url, oslo_messaging_notifications=options)
    listeners = [cloud.listen("billing"), cloud.listen("audit")]
    cloud.place()
    cloud.daemons[0].terminate()  # it first empties the outbox
    assert cloud.daemons[0].wait(30) == 0
    wait(lambda: [len(each.events(PLACED)) for each in listeners] == [sent, sent])
    assert (f'"event_type": "{PLACED}"' in cloud.log()) == (driver == "log")


@pytest.mark.parametrize("trouble", ["away", "alarm"])
def test_casts_go_on_while_the_notifications_broker_cannot(cloud_on, broker, rabbit, trouble):
    with contextlib.closing(Link(rabbit.port)) as link:
        options = {"transport_url": f"rabbit://guest:guest@127.0.0.1:{link.port}/"}
        cloud, agent = cloud_on(broker, oslo_messaging_notifications=options), L3Agent()
        listener = cloud.listen(url=rabbit.url)
        cloud.serve("l3_agent", "net-1", agent)
        cloud.agent("net-1")
        routers = []
        with link.cut() if trouble == "away" else alarm(rabbit):
            for _ in range(3):
                routers.extend(cloud.routers())
                wait(lambda: agent.added == routers, 20)
            assert not listener.events("router.bound")
        wait(lambda: {e["router_id"] for e in listener.events("router.bound")} == set(routers))
        assert agent.added == routers


@contextlib.contextmanager
def alarm(rabbit):
    rabbit.ctl("set_vm_memory_high_watermark", 0)
    try:
        yield
    finally:
        rabbit.ctl("set_vm_memory_high_watermark", 0.4)


def test_an_alarm_is_logged_moves_no_router_and_loses_nothing(cloud_on, rabbit):
    cloud = cloud_on(
        rabbit.url,
        DEFAULT={"agent_down_time": DOWN_TIME},
        failover={"max_down_fraction": 1.0, "check_interval": 0.2},  # the brake must not save it
    )
    listener, names = cloud.listen(), ("net-1", "net-2", "net-3")
    for name in names:
        cloud.agent(name)
    cloud.routers(9)
    before = {name: cloud.routers_on(name) for name in names}
    with cloud.amqp.clone() as connection:
        producer = connection.Producer(routing_key="moorage")
        with alarm(rabbit):
            wait(lambda: "memory or disk alarm" in cloud.log())
            for _ in range(10):
                producer.publish(envelope("select_destinations", **request()))
            time.sleep(DOWN_TIME + 1)
            assert not listener.events(PLACED)
    wait(lambda: len(listener.events(PLACED)) == 10 and "is over" in cloud.log())
    time.sleep(1)  # a few checks
    assert cloud.used() == {"only": 10 * 1024}
    assert {name: cloud.routers_on(name) for name in names} == before
    assert not listener.events("agent.down")


@pytest.mark.parametrize("server", ["rabbit", "rabbit4"])
def test_casts_and_unread_notifications_outlast_a_restart_of_the_broker(request, cloud_on, server):
    private = request.getfixturevalue(server)
    cloud = cloud_on(private.url)
    cloud.place(ids=["unread"])
    cloud.daemons[0].terminate()
    cloud.daemons[0].wait()
    cloud.cast("select_destinations", **harness.request(ids=["stock cast"]))
    with Client.from_config(cloud.config) as client:
        private.stop()
        private.start()
        client.cast("select_destinations", **harness.request(ids=["with no binding"]))
    listener = cloud.listen()  # it declares the queue again before the daemon can miss it
    cloud.spawn()
    wait(lambda: placed(listener) == {"unread", "stock cast", "with no binding"})
