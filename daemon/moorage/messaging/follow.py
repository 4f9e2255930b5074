"""Receives copies of the notifications for `moorage events`, taking none from other listeners."""

import contextlib
import json
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from oslo_config import cfg

from moorage.messaging.sender import notification_drivers
from moorage.records import Json
from moorage_rpc.config import state_path
from moorage_rpc.exceptions import DaemonUnreachable, InvalidConfiguration
from moorage_rpc.local.socket import Connection, Subscribe
from moorage_rpc.rabbit import envelopes
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.link import ERRORS

_PUBLISHING_DRIVERS = {"messaging", "messagingv2", "routing"}
_REBIND_SECONDS = 1.0
_MOST_WAITING = 100_000  # behind a reader that has stopped; then the oldest copies are dropped


def follow(conf: cfg.ConfigOpts, on_ready: Callable[[], None]) -> Iterator[Json]:
    """Yields events. A lost connection raises, since reconnecting would hide the gap."""
    options = conf.oslo_messaging_notifications
    _check_that_events_are_published(conf)
    routes = [f"{options.topics[0]}.{priority}" for priority in ("info", "error")]
    url = options.transport_url or conf.transport_url
    try:
        if url:
            yield from _from_broker(Broker(conf, url), conf.control_exchange, routes, on_ready)
        else:
            yield from _from_socket(conf, routes, on_ready)
    except ERRORS as error:
        place = "the broker" if url else f"a daemon under {state_path(conf)}"
        raise DaemonUnreachable(f"No connection to {place}: {error}") from None


def _check_that_events_are_published(conf: cfg.ConfigOpts) -> None:
    drivers = notification_drivers(conf)
    if _PUBLISHING_DRIVERS.isdisjoint(drivers):
        cause, remedy = f"driver = {', '.join(drivers)}", "add driver = messagingv2"
    elif not conf.oslo_messaging_notifications.topics:
        cause, remedy = "an empty topics", "set topics = notifications"
    else:
        return
    raise InvalidConfiguration(
        f"There are no events to show: with {cause} in [oslo_messaging_notifications], the daemon "
        f"publishes none. To see them, {remedy} there, and restart the daemon."
    )


def _from_broker(
    broker: Broker, exchange: str, routes: list[str], on_ready: Callable[[], None]
) -> Iterator[Json]:
    with contextlib.closing(broker.connect()) as link:
        channel, arrived = link.channel, list[Any]()
        limit = {"x-max-length": _MOST_WAITING}
        queue = channel.queue_declare(exclusive=True, arguments=limit).queue

        def bind() -> float:
            """Binds, and returns when to do so again: the broker reports no deleted exchange."""
            for route in routes:
                link.bind(queue, exchange, route)
            return time.monotonic() + _REBIND_SECONDS

        rebind_at = bind()
        channel.basic_qos(0, 100, False)
        channel.basic_consume(queue, callback=arrived.append)
        on_ready()
        while True:
            link.receive(_REBIND_SECONDS)
            link.connection.heartbeat_tick()
            if time.monotonic() >= rebind_at:
                rebind_at = bind()
            while arrived:
                message = arrived.pop(0)
                channel.basic_ack(message.delivery_tag)
                event = envelopes.decode(message)
                # Nova or Neutron may publish on the same exchange.
                if str(event.get("publisher_id")).startswith("moorage."):
                    yield event


def _from_socket(
    conf: cfg.ConfigOpts, routes: list[str], on_ready: Callable[[], None]
) -> Iterator[Json]:
    with contextlib.closing(Connection.connect(state_path(conf))) as line:
        line.write(msgspec.json.encode(Subscribe(routes, pool=uuid.uuid4().hex)))
        line.read()
        on_ready()
        while True:
            yield json.loads(line.read())
