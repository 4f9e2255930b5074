"""Connections to RabbitMQ, and declarations that agree with a stock service's."""

import contextlib
import random
import ssl
from collections.abc import Callable
from typing import Any

import amqp
import kombu
import oslo_messaging
from oslo_config import cfg
from oslo_log import log

from moorage_rpc.exceptions import InvalidConfiguration

LOG = log.getLogger(__name__)

# A frozen consumer swallows heartbeats until the broker drops it, so this is far below oslo's 60.
_HEARTBEAT_SECONDS = 5
_NETWORK_SECONDS = 30
_CONNECT_SECONDS = 5
_TLS_VERSIONS = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}
_SECTION = "oslo_messaging_rabbit"

ERRORS = (OSError, amqp.exceptions.AMQPError, amqp.exceptions.MessageNacked)


def is_rabbit(url: str) -> bool:
    return url.partition(":")[0] in ("rabbit", "kombu")


class Broker:
    """One cluster, as a transport URL and [oslo_messaging_rabbit] describe it."""

    def __init__(self, conf: cfg.ConfigOpts, url: str) -> None:
        if not is_rabbit(url):
            raise InvalidConfiguration("transport_url does not begin with rabbit://")
        try:
            parsed = oslo_messaging.TransportURL.parse(conf, url)
            # As in oslo.messaging, the URL's query overrides the section.
            opts = {
                o.dest: o
                for g, each in oslo_messaging.opts.list_opts()
                if g == _SECTION
                for o in each
            }
            query = {k: opts[k].type(v) for k, v in parsed.query.items() if k in opts}
        except (ValueError, oslo_messaging.InvalidTransportURL):  # whose text may quote a password
            raise InvalidConfiguration(
                "transport_url is not a valid URL. Check its port and query, and percent-encode "
                "any / # ? or , in the password."
            ) from None
        self.options = dict(conf[_SECTION]) | query
        place = conf.get_location("heartbeat_timeout_threshold", _SECTION)
        if (
            place
            and not place.location.is_user_controlled
            and "heartbeat_timeout_threshold" not in query
        ):
            self.options["heartbeat_timeout_threshold"] = _HEARTBEAT_SECONDS
        self._virtual_host = parsed.virtual_host or "/"
        self._hosts = list(parsed.hosts) or [oslo_messaging.TransportHost("localhost")]
        random.shuffle(self._hosts)

    def connect(self) -> "Link":
        """Tries each host of the URL once."""
        *others, last = self._hosts
        for host in others:
            try:
                return Link(self._connection(host), self.options)
            except ERRORS as error:
                LOG.warning("The broker at %s is away: %s", host.hostname, error)
        return Link(self._connection(last), self.options)

    def _connection(self, host: Any) -> kombu.Connection:
        return kombu.Connection(
            hostname=host.hostname,
            port=host.port or 5672,
            userid=host.username or "guest",
            password=host.password or "guest",
            virtual_host=self._virtual_host,
            transport="pyamqp",
            ssl=self._tls(host.hostname),
            login_method=self.options["rabbit_login_method"],
            heartbeat=self.options["heartbeat_timeout_threshold"],
            connect_timeout=_CONNECT_SECONDS,
            transport_options={"read_timeout": _NETWORK_SECONDS, "write_timeout": _NETWORK_SECONDS},
        )

    def _tls(self, hostname: str) -> dict[str, Any] | bool:
        options = self.options
        if not options["ssl"]:
            return False
        tls = {
            "keyfile": options["ssl_key_file"],
            "certfile": options["ssl_cert_file"],
            "tls_minimum_version": _TLS_VERSIONS.get(options["tls_minimum_version"]),
            "tls_maximum_version": _TLS_VERSIONS.get(options["tls_maximum_version"]),
        }
        if options["ssl_ca_file"]:
            tls |= {"ca_certs": options["ssl_ca_file"], "cert_reqs": ssl.CERT_REQUIRED}
            if options["ssl_enforce_hostname_verification"]:
                tls["server_hostname"] = hostname
        return {name: value for name, value in tls.items() if value} or True


class Link:
    """One connection with one channel, for one thread at a time."""

    def __init__(self, connection: kombu.Connection, options: dict[str, Any]) -> None:
        self._options = options
        self._is_durable = options["amqp_durable_queues"] or options["rabbit_quorum_queue"]
        self._declared: set[tuple[str, str | None]] = set()
        # kombu's own `connect` would retry, and hide why it failed.
        self.connection = connection.transport.establish_connection()
        self.channel = self.connection.channel()

    def declare(self, exchange: str, queue: str | None = None) -> None:
        """A topic exchange, and perhaps a queue that is bound to it under its own name."""
        if (exchange, queue) in self._declared:
            return
        kind = {"durable": self._is_durable, "auto_delete": self._options["amqp_auto_delete"]}
        self._declare(lambda channel: channel.exchange_declare(exchange, "topic", **kind))
        if queue:
            arguments = self._queue_arguments()
            self._declare(lambda channel: channel.queue_declare(queue, arguments=arguments, **kind))
            self.channel.queue_bind(queue, exchange, queue)
        self._declared.add((exchange, queue))

    def publish(self, exchange: str, route: str, body: bytes, **properties: Any) -> None:
        message = amqp.Message(
            body,
            content_type="application/json",
            content_encoding="utf-8",
            delivery_mode=2,
            **properties,
        )
        self.channel.basic_publish(message, exchange, route)

    def receive(self, timeout: float) -> bool:
        """Hands one frame to its callback, and says whether one came in time."""
        try:
            self.connection.drain_events(timeout=timeout)
        except TimeoutError:
            return False
        return True

    def close(self) -> None:
        """Drops the socket without a farewell, which a dead or blocked broker would not answer."""
        with contextlib.suppress(*ERRORS):
            self.connection.collect()

    def _declare(self, declare: Callable[[Any], Any]) -> None:
        # A refusal closes its channel, and would restart the count of confirms on the main one.
        try:
            with self.connection.channel() as channel:
                declare(channel)
        except amqp.exceptions.PreconditionFailed as error:
            LOG.warning("Using what the broker has, though the options differ: %s", error)

    def _queue_arguments(self) -> dict[str, Any]:
        options = self._options
        if not options["rabbit_quorum_queue"]:
            return {"x-ha-policy": "all"} if options["rabbit_ha_queues"] else {}
        limits = {
            "x-delivery-limit": options["rabbit_quorum_delivery_limit"],
            "x-max-in-memory-length": options["rabbit_quorum_max_memory_length"],
            "x-max-in-memory-bytes": options["rabbit_quorum_max_memory_bytes"],
        }
        return {"x-queue-type": "quorum"} | {name: limit for name, limit in limits.items() if limit}
