"""Copies of the notifications, for `moorage events`. No other listener loses one."""

import contextlib
import json
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from oslo_config import cfg

from moorage.records import Json
from moorage_rpc.config import state_path
from moorage_rpc.exceptions import DaemonUnreachable
from moorage_rpc.local.socket import Line, Subscribe
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.link import ERRORS

_MOST_WAITING = 100_000  # behind a reader that has stopped; then the oldest copies are dropped


def follow(conf: cfg.ConfigOpts, on_ready: Callable[[], None]) -> Iterator[Json]:
    """It raises when the connection is lost, since going on would hide the gap."""
    options = conf.oslo_messaging_notifications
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


def _from_broker(
    broker: Broker, exchange: str, routes: list[str], on_ready: Callable[[], None]
) -> Iterator[Json]:
    with contextlib.closing(broker.connect()) as link:
        link.declare(exchange)
        channel, arrived = link.channel, list[Any]()
        limit = {"x-max-length": _MOST_WAITING}
        queue = channel.queue_declare(exclusive=True, arguments=limit).queue
        for route in routes:
            channel.queue_bind(queue, exchange, route)
        channel.basic_qos(0, 100, False)
        channel.basic_consume(queue, callback=arrived.append)
        on_ready()
        while True:
            link.receive(1)
            link.connection.heartbeat_tick()
            while arrived:
                message = arrived.pop(0)
                channel.basic_ack(message.delivery_tag)
                text = json.loads(message.body)
                event = json.loads(text["oslo.message"]) if "oslo.message" in text else text
                # Nova or Neutron may publish on the same exchange.
                if str(event.get("publisher_id")).startswith("moorage."):
                    yield event


def _from_socket(
    conf: cfg.ConfigOpts, routes: list[str], on_ready: Callable[[], None]
) -> Iterator[Json]:
    with contextlib.closing(Line.connect(state_path(conf))) as line:
        line.write(msgspec.json.encode(Subscribe(routes, pool=uuid.uuid4().hex)))
        line.read()
        on_ready()
        while True:
            yield json.loads(line.read())
