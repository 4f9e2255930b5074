"""What the mode for Nova does with its queues on a real broker."""

import contextlib
import threading

import amqp
import oslo_messaging
import pytest
import sqlalchemy as sa

from moorage import threads
from moorage.openstack.mode import Additions
from moorage.openstack.nova.mode import NovaMode
from moorage.openstack.nova.shadow import Shadow
from moorage_rpc.transport import get_rpc_transport
from tests.harness import configuration
from tests.integration import services
from tests.integration.link import Link
from tests.integration.rig import wait
from tests.openstack.nova.captures import boot
from tests.openstack.nova.cloud import NovaCloud
from tests.openstack.nova.fake_placement import FakePlacement


@pytest.fixture(scope="module")
def broker():
    with services.broker() as url:
        yield url


@pytest.fixture
def start(tmp_path, app):
    """Starts the mode's consumer, and gives a function that returns its verdict on the broker."""

    def with_mode(mode, url):
        cloud.conf.set_override("transport_url", url)
        cloud.conf.set_override("mode", mode, "nova_scheduler")
        NovaMode(cloud.conf).attach(app.components, additions := Additions())
        for name in ("Placement cache", "Nova server"):
            work = additions.standalone[name]
            undo.callback(threads.start(name, lambda work=work: work(stop), stop).join, 10)
        undo.callback(stop.set)
        return dict(additions.health)["broker"]

    with contextlib.ExitStack() as undo:
        placement = undo.enter_context(contextlib.closing(FakePlacement()))
        cloud, stop = NovaCloud(tmp_path, placement, app), threading.Event()
        yield with_mode


@pytest.mark.parametrize("mode", ["serve", "shadow"])
def test_health_fails_while_novas_requests_are_not_taken(broker, start, mode):
    url = sa.make_url(broker)
    with contextlib.closing(Link(url.port or 5672, url.host)) as link:
        with link.cut():
            linked = url.set(host="127.0.0.1", port=link.port)
            problem = start(mode, linked.render_as_string(False))
            wait(lambda: "not taking" in (problem() or ""), 10)
        wait(lambda: problem() is None)
    wait(lambda: "not taking" in (problem() or ""))


def test_the_copies_for_a_slow_shadow_wait_in_its_limited_queue(broker, start, monkeypatch):
    def waiting():
        with contextlib.suppress(amqp.NotFound), connection.channel() as channel:
            return channel.queue_declare("scheduler.moorage-shadow", passive=True)

    is_busy, may_go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(Shadow, "add_request", lambda *_: is_busy.set() or may_go_on.wait())
    start("shadow", broker)
    transport = get_rpc_transport(configuration(DEFAULT={"transport_url": broker}))
    client = oslo_messaging.get_rpc_client(transport, oslo_messaging.Target("nova", "scheduler"))
    with contextlib.ExitStack() as undo:
        undo.callback(transport.cleanup), undo.callback(may_go_on.set)
        connection = undo.enter_context(services.amqp_connection(broker))
        wait(lambda: (queue := waiting()) and queue.consumer_count)
        for _ in range(5):
            client.cast({}, "select_destinations", **boot()["args"])
        wait(is_busy.is_set)
        wait(lambda: waiting().message_count >= 3, 8)
