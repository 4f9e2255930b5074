"""moorage's oslo.messaging driver for RabbitMQ, which speaks the stock driver's wire format.

The stock driver drops a cast that no queue takes, checks no TLS host name by default, and needs
transient queues, which RabbitMQ 4.3 refuses.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import oslo_messaging
from oslo_config import cfg
from oslo_messaging._drivers import base

from moorage_rpc.messages import Payload, request_payload, result_of, route_of
from moorage_rpc.rabbit.broker import Broker
from moorage_rpc.rabbit.listener import Binding, Listener
from moorage_rpc.rabbit.sender import Outgoing, Sender

LOG = logging.getLogger(__name__)

_SEND_SECONDS = 60.0  # for a cast, notification or reply, which has no timeout of its own


class RabbitDriver(base.BaseDriver):  # type: ignore[misc]
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        url: str,
        allowed_remote_exmods: Sequence[str] = (),
        on_gap: Callable[[], None] = lambda: None,
        exchange: str | None = None,
        on_loss: Callable[[], None] = lambda: None,
        is_consuming: threading.Event | None = None,
        keeps_fanout: bool = False,
    ) -> None:
        """The functions of `moorage_rpc.transport` describe the last five arguments."""
        self._on_loss, self._is_consuming, self._keeps_fanout = on_loss, is_consuming, keeps_fanout
        self._broker, self._on_gap = Broker(conf, url), on_gap
        self._sender = Sender(self._broker)
        exchange = exchange or conf.control_exchange
        super().__init__(conf, self._broker.url, exchange, list(allowed_remote_exmods))

    def require_features(self, requeue: bool = False) -> None:
        """Requeueing, the only optional feature, is supported."""

    def send(
        self,
        target: Any,
        ctxt: Mapping[str, Any],
        message: Mapping[str, Any],
        wait_for_reply: bool | None = None,
        timeout: float | None = None,
        call_monitor_timeout: float | None = None,
        retry: int | None = None,
        **_: Any,
    ) -> Any:
        route = route_of(target.topic, target.server, target.fanout)
        outgoing = Outgoing(
            route if target.fanout else self._exchange_of(target),
            route,
            request_payload(ctxt, message, bool(wait_for_reply)),
            time.monotonic() + (timeout or _SEND_SECONDS),
            call_monitor_timeout,
            is_fanout=bool(target.fanout),
        )
        reply = self._sender.send(outgoing, retry)
        return reply and result_of(reply, self._allowed_remote_exmods)

    def send_notification(
        self,
        target: Any,
        ctxt: Mapping[str, Any],
        message: Mapping[str, Any],
        version: float,
        retry: int | None = None,
    ) -> None:
        text, deadline = request_payload(ctxt, message, False), time.monotonic() + _SEND_SECONDS
        exchange = self._exchange_of(target)
        outgoing = Outgoing(exchange, target.topic, text, deadline, declares_queue=True)
        try:
            self._sender.send(outgoing, retry)
        except Exception:  # oslo.messaging's notifier only logs it
            self._on_loss()
            raise

    def listen(self, target: Any, batch_size: int, batch_timeout: float | None) -> Any:
        routes = [target.topic, route_of(target.topic, target.server)]
        bindings = [Binding(route, self._exchange_of(target), route) for route in routes]
        fanout = route_of(target.topic, fanout=True)
        options = self._on_gap, self._is_consuming, self._keeps_fanout
        listener = Listener(self._broker, bindings, fanout, self._reply, *options)
        return base.PollStyleListenerAdapter(listener, batch_size, batch_timeout)

    def listen_for_notifications(
        self,
        targets_and_priorities: Iterable[tuple[Any, str]],
        pool: str | None,
        batch_size: int,
        batch_timeout: float | None,
    ) -> Any:
        bindings = []
        for target, priority in targets_and_priorities:
            route = route_of(target.topic, priority)
            bindings.append(Binding(pool or route, self._exchange_of(target), route))
        listener = Listener(self._broker, bindings, None, self._reply, self._on_gap)
        return base.PollStyleListenerAdapter(listener, batch_size, batch_timeout)

    def cleanup(self) -> None:
        self._sender.close()

    def _exchange_of(self, target: Any) -> str:
        return str(target.exchange or self._default_exchange)

    def _reply(self, reply_queue: str, reply: Payload) -> None:
        try:
            self._sender.send(Outgoing("", reply_queue, reply, time.monotonic() + _SEND_SECONDS))
        except oslo_messaging.MessageDeliveryFailure as error:
            LOG.warning("A reply is dropped, and its caller may be gone: %s", error)
