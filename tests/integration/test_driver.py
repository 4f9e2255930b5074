"""moorage's RabbitMQ driver, with stock clients, servers and listeners as its peers."""

import contextlib
import socket
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import oslo_messaging
import pytest
from oslo_config import cfg

from moorage_rpc import exceptions, transport
from moorage_rpc.rabbit.broker import Broker
from tests.harness import configuration
from tests.integration.peers import Listener
from tests.integration.rig import running, wait
from tests.integration.services import amqp_connection


class Endpoint:
    def __init__(self):
        self.heard = []

    def echo(self, context, value, seconds=0):
        self.heard.append(value)
        time.sleep(seconds)
        return [context.get("request_id"), value]

    @oslo_messaging.expected_exceptions(exceptions.NoValidHost)
    def refuse(self, context):
        raise exceptions.NoValidHost("Nothing fits")


class Peers:
    """Transports of both kinds, on an exchange and a topic of their own."""

    def __init__(self, url, cleanups):
        self.url, self.cleanups, self.name = url, cleanups, uuid.uuid4().hex
        self.target = oslo_messaging.Target(self.name, self.name)
        self.channel = cleanups.enter_context(amqp_connection(url)).channel()
        cleanups.callback(self.channel.exchange_delete, self.name)
        for suffix in ("", ".a", ".b", ".info", ".pool"):
            cleanups.callback(self.channel.queue_delete, self.name + suffix)

    def transport(self, kind, use="rpc", query=""):
        url = self.url + query
        if kind == "own":
            conf = configuration(DEFAULT={"transport_url": url})
            made = getattr(transport, f"get_{use}_transport")(conf)
        else:
            conf = cfg.ConfigOpts()
            conf([])
            made = getattr(oslo_messaging, f"get_{use}_transport")(conf, url, [exceptions.__name__])
        made._driver._default_exchange = self.name  # a notifier has no target to name it
        self.cleanups.callback(made.cleanup)
        return made

    def client(self, kind, query=""):
        return oslo_messaging.get_rpc_client(
            self.transport(kind, query=query), self.target, timeout=20
        )

    def server(self, kind, name="a", query=""):
        endpoint, target = Endpoint(), self.target(server=name)
        server = oslo_messaging.get_rpc_server(
            self.transport(kind, query=query), target, [endpoint]
        )
        self.cleanups.enter_context(running(server))
        return endpoint

    def listen(self, kind, endpoint, **options):
        made = self.transport(kind, "notification")
        listener = oslo_messaging.get_notification_listener(
            made, [self.target], [endpoint], **options
        )
        self.cleanups.enter_context(running(listener))
        return endpoint


@pytest.fixture
def peers(broker, prompt_stock_servers):
    with contextlib.ExitStack() as cleanups:
        yield Peers(broker, cleanups)


both_ways = pytest.mark.parametrize(("sender", "receiver"), [("own", "stock"), ("stock", "own")])


@both_ways
def test_calls_casts_fanout_and_errors(peers, sender, receiver):
    a, b, client = peers.server(receiver), peers.server(receiver, "b"), peers.client(sender)
    client.prepare(fanout=True).cast({}, "echo", value="all")
    wait(lambda: a.heard == b.heard == ["all"])
    client.prepare(server="b").cast({}, "echo", value="b alone")
    wait(lambda: (a.heard, b.heard) == (["all"], ["all", "b alone"]))
    large = "é" * 2**20
    assert client.call({"request_id": "req-1"}, "echo", value=large) == ["req-1", large]
    with pytest.raises(exceptions.NoValidHost, match="Nothing fits"):
        client.call({}, "refuse")
    with pytest.raises(oslo_messaging.RemoteError, match="NoSuchMethod"):
        client.call({}, "unknown")


@both_ways
def test_a_monitored_call_outlasts_its_monitor_and_a_late_reply_is_not_mistaken(
    peers, sender, receiver
):
    peers.server(receiver)
    client = peers.client(sender)
    with pytest.raises(oslo_messaging.MessagingTimeout):
        client.prepare(timeout=0.3).call({}, "echo", value="late", seconds=1)
    monitored = client.prepare(call_monitor_timeout=2)
    assert monitored.call({}, "echo", value="slow", seconds=3) == [None, "slow"]


def test_a_monitored_call_fails_soon_if_nobody_works_on_it(peers):
    peers.channel.queue_declare(peers.name, auto_delete=False)
    began = time.monotonic()
    with pytest.raises(oslo_messaging.MessagingTimeout):
        peers.client("own").prepare(call_monitor_timeout=0.5).call({}, "echo", value=1)
    assert time.monotonic() - began < 10


@both_ways
def test_threads_that_share_a_client_get_their_own_replies(peers, sender, receiver):
    peers.server(receiver, query="?rabbit_qos_prefetch_count=1" if receiver == "own" else "")
    client = peers.client(sender)
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda number: client.call({}, "echo", value=number)[1], range(100))
        assert list(replies) == list(range(100))


def test_a_client_and_a_server_that_were_idle_past_their_heartbeat_still_work(peers):
    query = "?heartbeat_timeout_threshold=1"
    endpoint, client = peers.server("own", query=query), peers.client("own", query)
    client.call({}, "echo", value=1)
    time.sleep(3.5)
    client.call({}, "echo", value=2)
    assert endpoint.heard == [1, 2]


@pytest.mark.parametrize("lost", ["exchange", "queue"])
def test_calls_go_on_after_a_loss(peers, lost):
    peers.server("own")
    client = peers.client("own").prepare(server="a")
    client.call({}, "echo", value=1)
    if lost == "exchange":
        peers.channel.exchange_delete(peers.name)
    else:
        peers.channel.queue_delete(f"{peers.name}.a")
    assert client.call({}, "echo", value=2) == [None, 2]


class Hesitant(Listener):
    """It hands the first delivery back."""

    has_hesitated = False

    def info(self, *notification):
        if self.has_hesitated:
            return super().info(*notification)
        self.has_hesitated = True
        return oslo_messaging.NotificationResult.REQUEUE


@both_ways
def test_each_pool_gets_a_notification_and_one_that_is_handed_back_comes_again(
    peers, sender, receiver
):
    pool = peers.listen(receiver, Hesitant(), pool=f"{peers.name}.pool", allow_requeue=True)
    made = peers.transport(sender, "notification")
    notifier = oslo_messaging.Notifier(made, "test", "messagingv2", topics=[peers.name])
    notifier.info({}, "hello", {"number": 1})
    latecomer = peers.listen(receiver, Listener())
    wait(lambda: pool.events("hello") == latecomer.events("hello") == [{"number": 1}])


def test_a_broker_that_falls_silent_within_a_frame_holds_no_thread(broker):
    with contextlib.closing(Broker(configuration(), broker).connect()) as link:
        near, far = socket.socketpair()
        with near, far, link.connection.transport.sock:
            link.connection.transport.sock, link.connection._read = near, near.recv
            far.sendall(b"\x01\x00\x01\x00\x00\x01\x00the start of 256 bytes")
            reader = threading.Thread(target=link.receive, args=[0], daemon=True)
            reader.start()
            reader.join(5)
            assert not reader.is_alive()
