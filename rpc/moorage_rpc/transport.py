"""oslo.messaging transports that reach moorage, through a broker or without one."""

from typing import Any
from urllib.parse import quote

import oslo_messaging
from oslo_config import cfg

from moorage_rpc import exceptions
from moorage_rpc.config import state_path


def transport_url(conf: cfg.ConfigOpts) -> str:
    """The broker's URL or, without one, the URL of the daemon's own socket."""
    return str(conf.transport_url or f"moorage:///{quote(str(state_path(conf)))}")


def get_rpc_transport(conf: cfg.ConfigOpts) -> Any:
    """A transport for stock RPC clients and servers, which raises moorage's own errors."""
    return oslo_messaging.get_rpc_transport(
        conf, transport_url(conf), allowed_remote_exmods=[exceptions.__name__]
    )


def get_notification_transport(conf: cfg.ConfigOpts) -> Any:
    """A transport for stock notification listeners."""
    url = conf.oslo_messaging_notifications.transport_url or transport_url(conf)
    return oslo_messaging.get_notification_transport(conf, url)
