"""oslo.messaging transports that reach moorage, through a broker or without one."""

import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import oslo_messaging
from oslo_config import cfg
from oslo_messaging.transport import NotificationTransport, RPCTransport

from moorage_rpc import exceptions
from moorage_rpc.config import state_path
from moorage_rpc.local.driver import LocalDriver
from moorage_rpc.rabbit.broker import is_rabbit
from moorage_rpc.rabbit.driver import RabbitDriver


def transport_url(conf: cfg.ConfigOpts) -> str:
    """Returns the broker's URL or, without a broker, the URL of the daemon's socket."""
    return str(conf.transport_url or f"moorage:///{quote(str(state_path(conf)))}")


def get_rpc_transport(
    conf: cfg.ConfigOpts,
    on_gap: Callable[[], None] = lambda: None,
    is_consuming: threading.Event | None = None,
    keeps_fanout: bool = False,
) -> Any:
    """Creates a transport for stock RPC clients and servers that raises moorage's errors.

    `on_gap` is called when a server has reconnected, and may have missed casts.
    `is_consuming` is set while the transport's one server consumes from RabbitMQ.
    `keeps_fanout` makes its fanout exchange outlast it by an hour. A stock client declares that
    exchange only once, and its next cast fails if the exchange has gone with its last queue.
    """
    url, modules = transport_url(conf), [exceptions.__name__]
    if is_rabbit(url):
        options: Any = {"is_consuming": is_consuming, "keeps_fanout": keeps_fanout}
        return RPCTransport(RabbitDriver(conf, url, modules, on_gap, **options))
    if (place := oslo_messaging.TransportURL.parse(conf, url)).transport == "moorage":
        return RPCTransport(LocalDriver(conf, place, allowed_remote_exmods=modules, on_gap=on_gap))
    return oslo_messaging.get_rpc_transport(conf, url, allowed_remote_exmods=modules)


def get_notification_transport(
    conf: cfg.ConfigOpts, exchange: str | None = None, on_loss: Callable[[], None] = lambda: None
) -> Any:
    """Creates a transport for stock notifiers and listeners, by default on `control_exchange`.

    `on_loss` is called for each notification that RabbitMQ has not taken in time.
    """
    url = conf.oslo_messaging_notifications.transport_url or transport_url(conf)
    if is_rabbit(url):
        return NotificationTransport(RabbitDriver(conf, url, exchange=exchange, on_loss=on_loss))
    return oslo_messaging.get_notification_transport(conf, url)
