"""Finds and connects to RabbitMQ as a stock service would."""

import contextlib
import logging
import math
import os
import random
import ssl
import threading
import time
from concurrent import futures
from typing import Any

import amqp
import oslo_messaging
from oslo_config import cfg
from oslo_utils import netutils

from moorage_rpc.config import MESSAGING_OPTS
from moorage_rpc.exceptions import InvalidConfiguration
from moorage_rpc.rabbit.connection import Connection
from moorage_rpc.rabbit.link import Link, is_transient_refusal
from moorage_rpc.rabbit.settings import QueueSettings

LOG = logging.getLogger(__name__)

_WRITE_SECONDS = 10
_CONNECT_SECONDS = 5.0
_HEAD_START_SECONDS = 0.5
_TRIES_OF_A_LONE_HOST = 3  # it may be a load balancer, which hands each try to another node
_PORT = 5672
_TLS_VERSIONS = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}
_SECTION = "oslo_messaging_rabbit"


def is_rabbit(url: str) -> bool:
    return url.partition(":")[0] in ("rabbit", "kombu")


def is_permanent(error: BaseException) -> bool:
    """Whether a retry would fail too, as with a wrong password or certificate."""
    return isinstance(error, amqp.AccessRefused | amqp.NotAllowed | ssl.SSLCertVerificationError)


class Broker:
    """One cluster, as a transport URL and [oslo_messaging_rabbit] describe it."""

    def __init__(self, conf: cfg.ConfigOpts, url: str) -> None:
        if not is_rabbit(url):
            raise InvalidConfiguration("transport_url does not begin with rabbit://")
        opts = [o for g, each in MESSAGING_OPTS if g == _SECTION for o in each]
        conf.register_opts(opts, _SECTION)
        try:
            self.url = oslo_messaging.TransportURL.parse(conf, url)
            # As in oslo.messaging, the URL's query overrides the section.
            query = {
                o.dest: o.type(self.url.query[o.dest]) for o in opts if o.dest in self.url.query
            }
        except (ValueError, oslo_messaging.InvalidTransportURL):  # whose text may quote a password
            raise InvalidConfiguration(
                "transport_url is not a valid URL. Check its port and query, and percent-encode "
                "any / # ? or , in the password."
            ) from None
        self.options = dict(conf[_SECTION]) | query
        self._check_tls_files()
        self._hosts = list(self.url.hosts) or [oslo_messaging.TransportHost("localhost")]
        random.shuffle(self._hosts)
        self._settings = QueueSettings(self.options, len(self._hosts) > 1, self._refuses_transient)

    def connect(self, heartbeat: int | None = None, within: float = math.inf) -> Link:
        """Returns a link to the first host that answers, or raises after `within` seconds.

        A host that is silent does not hold the next one up for more than a moment. `heartbeat`
        lowers the option `heartbeat_timeout_threshold`, and counts even where that is 0.
        """
        threshold = self.options["heartbeat_timeout_threshold"]
        heartbeat = min(filter(None, [heartbeat, threshold]), default=0)
        deadline = time.monotonic() + within
        untried = self._hosts * (_TRIES_OF_A_LONE_HOST if len(self._hosts) == 1 else 1)
        trying: dict[futures.Future[Link], Any] = {}
        errors: list[BaseException] = []
        try:
            while (untried or trying) and time.monotonic() < deadline:
                if untried:
                    host = untried.pop(0)
                    trying[self._begin_connecting(host, heartbeat)] = host
                seconds = min(_HEAD_START_SECONDS, deadline - time.monotonic())
                for attempt in futures.wait(trying, seconds, futures.FIRST_COMPLETED).done:
                    host = trying.pop(attempt)
                    if (error := attempt.exception()) is None:
                        self._hosts = sorted(self._hosts, key=lambda each: each is not host)
                        return attempt.result()
                    errors.append(error)
                    if len(self._hosts) > 1:
                        LOG.warning("The broker at %s is away: %s", _address(host), error)
        finally:
            for attempt in trying:
                attempt.add_done_callback(_close_unwanted)
        raise max(errors, key=is_permanent, default=TimeoutError("it does not answer"))

    def _begin_connecting(self, host: Any, heartbeat: int) -> futures.Future[Link]:
        attempt = futures.Future[Link]()

        def connect() -> None:
            try:
                attempt.set_result(self._connect_to(host, heartbeat))
            except Exception as error:
                attempt.set_exception(error)

        # An executor's threads would keep the program from ending.
        threading.Thread(target=connect, name="connect", daemon=True).start()
        return attempt

    def _refuses_transient(self) -> bool:
        """Whether the broker refuses transient queues. A refusal closes the connection used."""
        with contextlib.closing(self.connect()) as link:
            try:
                queue = link.channel.queue_declare(arguments={"x-expires": 60_000}).queue
            except amqp.InternalError as error:
                if is_transient_refusal(error):
                    return True
                raise
            link.channel.queue_delete(queue)
            link.close_gracefully()
        return False

    def _check_tls_files(self) -> None:
        for name in ("ssl_ca_file", "ssl_cert_file", "ssl_key_file"):
            path = self.options[name]
            if self.options["ssl"] and path and not os.access(path, os.R_OK):
                raise InvalidConfiguration(f"[{_SECTION}] {name}: {path} cannot be read")

    def _connect_to(self, host: Any, heartbeat: int) -> Link:
        connection = Connection(
            _address(host),
            userid=host.username or "guest",
            password=host.password or "guest",
            virtual_host=self.url.virtual_host or "/",
            ssl=self.options["ssl"] and self._tls(host.hostname),
            login_method=self.options["rabbit_login_method"],
            heartbeat=heartbeat,
            connect_timeout=_CONNECT_SECONDS,
            write_timeout=_WRITE_SECONDS,
        )
        return Link(connection, self._settings)

    def _tls(self, hostname: str) -> dict[str, Any]:
        """Returns py-amqp's TLS arguments. Without a CA file, the system's CAs are trusted."""
        options = self.options
        versions = {  # older libraries know neither the options nor the arguments
            name: _TLS_VERSIONS[options[name]]
            for name in ("tls_minimum_version", "tls_maximum_version")
            if options.get(name)
        }
        return versions | {
            "server_hostname": hostname,
            "cert_reqs": ssl.CERT_REQUIRED,
            "ca_certs": options["ssl_ca_file"] or None,
            "keyfile": options["ssl_key_file"] or None,
            "certfile": options["ssl_cert_file"] or None,
        }


def _close_unwanted(attempt: futures.Future[Link]) -> None:
    if not attempt.exception():
        attempt.result().close_gracefully()


def _address(host: Any) -> str:
    return f"{netutils.escape_ipv6(host.hostname)}:{host.port or _PORT}"
