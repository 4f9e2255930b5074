"""The daemon, the command and the agent on a RabbitMQ 4 that refuses transient queues, as 4.3 does.

They have default options, or those that Kolla or OpenStack-Ansible write, and no lock_path.
"""

import contextlib
import sys
import threading
import types

import amqp
import oslo_messaging
import pytest
from oslo_config import cfg

from moorage.openstack.mode import Additions
from moorage.openstack.nova.mode import NovaMode
from tests.harness import host
from tests.integration import services
from tests.integration.peers import L3Agent, Listener
from tests.integration.private_broker import NO_TRANSIENT_QUEUES, PrivateBroker, rabbitmq4
from tests.integration.programs import cli_error, cli_json, write_config
from tests.integration.rig import envelope, running, wait
from tests.integration.stock_cloud import PLACED, placed
from tests.openstack.l3_agents.stock_agent import SERVING, report
from tests.openstack.nova.captures import DATA, boot, selecting
from tests.openstack.nova.cloud import NovaCloud
from tests.openstack.nova.fake_placement import FakePlacement

QUORUM = {"rabbit_quorum_queue": True, "rabbit_transient_quorum_queue": True}
COMMON = QUORUM | {"use_queue_manager": True, "rabbit_stream_fanout": True}
LASTING_QUEUES = {"moorage", "notifications.info", "notifications.error", "l3_agent", "l3_agent.a"}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strict")
    with PrivateBroker(folder, rabbitmq4(), tls=True, settings=NO_TRANSIENT_QUEUES) as private:
        yield private


def deployed(url, rabbit_options):
    notifications = {"transport_url": url, "driver": "messagingv2", "topics": "notifications"}
    return {
        "DEFAULT": {"transport_url": url},
        "oslo_messaging_notifications": notifications,
        "oslo_messaging_rabbit": COMMON | rabbit_options,
    }


def kolla(private):
    url = f"rabbit://guest:guest@localhost:{private.tls_port}//"
    options = {"heartbeat_in_pthread": False, "ssl": True, "ssl_ca_file": private.ca_file}
    return deployed(url, options | {"rabbit_qos_prefetch_count": 50})


def openstack_ansible(private):
    query = "ssl=1&ssl_version=TLSv1_2&ssl_ca_file="  # so the system's CAs are trusted
    url = f"rabbit://guest:guest@localhost:{private.tls_port}//?{query}"
    options = {
        "rabbit_qos_prefetch_count": 10,
        "hostname": "infra1-moorage",
        "rabbit_quorum_delivery_limit": 0,
        "rabbit_quorum_max_memory_bytes": 0,
    }
    return deployed(url, options)


def defaults(private):
    return {}


@contextlib.contextmanager
def stock_transport(private, get=oslo_messaging.get_rpc_transport, **options):
    """A stock service can use this broker only with the quorum options."""
    conf = cfg.ConfigOpts()
    conf(
        [],
        default_config_files=[
            write_config(private.folder / "stock.conf", {"oslo_messaging_rabbit": QUORUM})
        ],
    )
    transport = get(conf, private.url, **options)
    try:
        yield transport
    finally:
        transport.cleanup()


@pytest.mark.parametrize("deployment", [defaults, kolla, openstack_ansible])
def test_the_three_programs_work_and_leave_no_queue(cloud_on, strict, monkeypatch, deployment):
    monkeypatch.setenv("SSL_CERT_FILE", str(strict.ca_file))
    cloud = cloud_on(strict.url, is_stock=False, **deployment(strict))
    records, first_event = cloud.run_agent("a"), cloud.follow(PLACED)
    cloud.place(ids=["vm"])
    routers = set(cloud.routers())
    assert first_event()["instance_uuids"] == ["vm"]
    wait(lambda: records() == routers)
    assert cli_json("--config-file", cloud.config, "host", "list")[0]["host"] == "only"
    listener = Listener()
    with (
        stock_transport(strict, oslo_messaging.get_notification_transport) as transport,
        running(listener.on(transport)),
    ):
        wait(lambda: placed(listener) == {"vm"})
    rows = [row.split("\t") for row in strict.ctl("list_queues", "name", "exclusive").splitlines()]
    assert {name for name, is_exclusive in rows[1:] if is_exclusive != "true"} == LASTING_QUEUES
    assert "WARNING" not in cloud.log()


def test_stock_l3_agents_are_served_by_default(cloud_on, strict):
    cloud, agent = cloud_on(strict.url, is_stock=False, l3=SERVING), L3Agent()
    cloud.queues |= {"q-reports-plugin", "q-l3-plugin", "q-plugin", "l3_agent", "l3_agent.net-1"}
    target, state = oslo_messaging.Target("moorage", "l3_agent", server="net-1"), report("net-1")
    with (
        stock_transport(strict) as transport,
        running(oslo_messaging.get_rpc_server(transport, target, [agent])),
    ):
        reports = oslo_messaging.Target("moorage", state["topic"], version=state["version"])
        client = oslo_messaging.get_rpc_client(transport, reports, timeout=30)
        assert client.call({}, state["method"], **state["args"]) == "new"
        routers = cloud.routers()
        wait(lambda: agent.added == routers)


class NovasNoValidHost(Exception):
    def __init__(self, message, **details):
        super().__init__(message)


def test_novas_requests_are_answered_under_kollas_options(strict, tmp_path, app, monkeypatch):
    monkeypatch.setitem(sys.modules, "nova", types.ModuleType("nova"))
    monkeypatch.setitem(
        sys.modules, "nova.exception", types.SimpleNamespace(NoValidHost=NovasNoValidHost)
    )
    with (
        contextlib.closing(FakePlacement()) as placement,
        stock_transport(strict, allowed_remote_exmods=["nova.exception"]) as transport,
    ):
        conf, stop = NovaCloud(tmp_path, placement, app).conf, threading.Event()
        conf.set_override("transport_url", kolla(strict)["DEFAULT"]["transport_url"])
        for name, value in kolla(strict)["oslo_messaging_rabbit"].items():
            if name in conf.oslo_messaging_rabbit:
                conf.set_override(name, value, "oslo_messaging_rabbit")
        mode = NovaMode(conf)
        mode.attach(app.components, Additions())
        service = threading.Thread(target=mode.run, args=[stop])
        service.start()
        target = oslo_messaging.Target("nova", "scheduler", version="4.5")
        conductor = oslo_messaging.get_rpc_client(transport, target, timeout=30)

        def ask(message):
            return conductor.call(message["context"], message["method"], **message["args"])

        try:
            wait(lambda: "scheduler\n" in strict.ctl("list_consumers", "queue_name"))
            with pytest.raises(NovasNoValidHost, match="No valid host"):
                ask(selecting("novalidhost-placement"))
            assert ask(boot())[0][0][DATA]["service_host"] == "compute-1"
        finally:
            stop.set()
            service.join()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"driver": "noop", "topics": ""}, "driver = noop"),
        ({"driver": "log", "topics": ""}, "driver = log"),
        ({"topics": ""}, "an empty topics"),
    ],
)
def test_events_says_why_there_are_none(cloud_on, broker, options, cause):
    cloud = cloud_on(broker, is_stock=False, oslo_messaging_notifications=options)
    assert cloud.place() == ["only"]
    assert cause in cli_error("--config-file", cloud.config, "events")
    assert "WARNING" not in cloud.log()
    assert "ERROR" not in cloud.log()


def cast_to_the_queue(channel, vcpus):
    message = amqp.Message(envelope("update_inventory", hosts=[host("only", vcpus=vcpus)]))
    channel.basic_publish_confirm(message, "", "moorage")


@pytest.mark.parametrize(("version", "released_limit"), [(4, 0), (4, 3), (3, 3)])
def test_the_released_queue_loses_its_delivery_limit_and_no_cast(
    request, cloud_on, version, released_limit
):
    url = (
        request.getfixturevalue("strict").url if version == 4 else request.getfixturevalue("broker")
    )
    options = {"rabbit_quorum_queue": True, "rabbit_quorum_delivery_limit": released_limit}
    cloud = cloud_on(url, is_started=False, is_stock=False, oslo_messaging_rabbit=options)
    arguments = {"x-queue-type": "quorum"}
    if released_limit:
        arguments["x-delivery-limit"] = released_limit
    with services.amqp_connection(url) as connection:
        channel = connection.channel()
        channel.queue_declare("moorage", durable=True, auto_delete=False, arguments=arguments)
        for vcpus in range(1, 6):
            cast_to_the_queue(channel, vcpus)
        daemon = cloud.start()
        assert [each["vcpus"] for each in cloud.call("list_hosts")] == [5]
        daemon.terminate()
        assert daemon.wait() == 0
        cast_to_the_queue(channel, 6)
        for _ in range(25):
            with connection.channel() as holder:  # closing it hands the message back
                wait(lambda: holder.basic_get("moorage"), 5)
        with pytest.raises(amqp.NotFound):
            channel.queue_declare("moorage.standby", passive=True)
