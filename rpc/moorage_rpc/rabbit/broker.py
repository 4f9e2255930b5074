"""Finds and connects to RabbitMQ as a stock service would."""

import logging
import os
import random
import ssl
from typing import Any

import oslo_messaging
import oslo_messaging.opts
from oslo_config import cfg
from oslo_utils import netutils

from moorage_rpc.exceptions import InvalidConfiguration
from moorage_rpc.rabbit.link import ERRORS, Connection, Link, QueueSettings

LOG = logging.getLogger(__name__)

_WRITE_SECONDS = 10
_CONNECT_SECONDS = 5.0
_PORT = 5672
_TLS_VERSIONS = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}
_SECTION = "oslo_messaging_rabbit"


def is_rabbit(url: str) -> bool:
    return url.partition(":")[0] in ("rabbit", "kombu")


class Broker:
    """One cluster, as a transport URL and [oslo_messaging_rabbit] describe it."""

    def __init__(self, conf: cfg.ConfigOpts, url: str) -> None:
        if not is_rabbit(url):
            raise InvalidConfiguration("transport_url does not begin with rabbit://")
        opts = [o for g, each in oslo_messaging.opts.list_opts() if g == _SECTION for o in each]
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
        self._queues = QueueSettings(self.options, is_cluster=len(self._hosts) > 1)

    def connect(self, heartbeat: int | None = None, within: float | None = None) -> Link:
        """Tries each host of the URL once, and all of them `within` so many seconds.

        `heartbeat` replaces the option `heartbeat_timeout_threshold`.
        """
        *others, last = hosts = self._hosts
        timeout = min(_CONNECT_SECONDS, within / len(hosts)) if within else _CONNECT_SECONDS
        for host in others:
            try:
                return self._connect_to(host, heartbeat, timeout)
            except ERRORS as error:
                LOG.warning("The broker at %s is away: %s", _address(host), error)
                self._hosts = [each for each in self._hosts if each is not host] + [host]
        return self._connect_to(last, heartbeat, timeout)

    def _check_tls_files(self) -> None:
        for name in ("ssl_ca_file", "ssl_cert_file", "ssl_key_file"):
            path = self.options[name]
            if self.options["ssl"] and path and not os.access(path, os.R_OK):
                raise InvalidConfiguration(f"[{_SECTION}] {name}: {path} cannot be read")

    def _connect_to(self, host: Any, heartbeat: int | None, timeout: float) -> Link:
        connection = Connection(
            _address(host),
            userid=host.username or "guest",
            password=host.password or "guest",
            virtual_host=self.url.virtual_host or "/",
            ssl=self.options["ssl"] and self._tls(host.hostname),
            login_method=self.options["rabbit_login_method"],
            heartbeat=heartbeat or self.options["heartbeat_timeout_threshold"],
            connect_timeout=timeout,
            write_timeout=_WRITE_SECONDS,
        )
        return Link(connection, self._queues)

    def _tls(self, hostname: str) -> dict[str, Any]:
        """py-amqp's TLS arguments. Without a CA file, it trusts the system's CAs."""
        options = self.options
        return {
            "server_hostname": hostname,
            "cert_reqs": ssl.CERT_REQUIRED,
            "ca_certs": options["ssl_ca_file"] or None,
            "keyfile": options["ssl_key_file"] or None,
            "certfile": options["ssl_cert_file"] or None,
            "tls_minimum_version": _TLS_VERSIONS.get(options.get("tls_minimum_version", "")),
            "tls_maximum_version": _TLS_VERSIONS.get(options.get("tls_maximum_version", "")),
        }


def _address(host: Any) -> str:
    return f"{netutils.escape_ipv6(host.hostname)}:{host.port or _PORT}"
