"""Finds and connects to RabbitMQ as a stock service would."""

import os
import random
import ssl
from typing import Any

import kombu
import oslo_messaging
from oslo_config import cfg
from oslo_log import log
from oslo_utils import netutils

from moorage_rpc.exceptions import InvalidConfiguration
from moorage_rpc.rabbit.link import ERRORS, Link

LOG = log.getLogger(__name__)

# A frozen consumer swallows heartbeats until the broker drops it, so this is far below oslo's 60.
_HEARTBEAT_SECONDS = 5
_NETWORK_SECONDS = 30
_CONNECT_SECONDS = 5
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
        self._check_tls_files()
        self._virtual_host = parsed.virtual_host or "/"
        self._hosts = list(parsed.hosts) or [oslo_messaging.TransportHost("localhost")]
        random.shuffle(self._hosts)

    def connect(self) -> Link:
        """Tries each host of the URL once."""
        *others, last = self._hosts
        for host in others:
            try:
                return Link(self._connection(host), self.options)
            except ERRORS as error:
                LOG.warning(
                    "The broker at %s:%s is away: %s", host.hostname, host.port or _PORT, error
                )
        return Link(self._connection(last), self.options)

    def _check_tls_files(self) -> None:
        for name in ("ssl_ca_file", "ssl_cert_file", "ssl_key_file"):
            path = self.options[name]
            if self.options["ssl"] and path and not os.access(path, os.R_OK):
                raise InvalidConfiguration(f"[{_SECTION}] {name}: {path} cannot be read")

    def _connection(self, host: Any) -> kombu.Connection:
        return kombu.Connection(
            hostname=netutils.escape_ipv6(host.hostname),
            port=host.port or _PORT,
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
            tls["server_hostname"] = hostname
        return {name: value for name, value in tls.items() if value} or True
