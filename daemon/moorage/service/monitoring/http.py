"""Serves /healthcheck and /metrics. Both only read, and ask for no password."""

import functools
import http.server
import io
import json
import queue
import socket
import threading
from http import HTTPStatus
from typing import Any

import prometheus_client
from oslo_utils import netutils

from moorage import threads
from moorage.messaging.socket.connections import Connection, Server
from moorage.service.monitoring.health import Health
from moorage.service.monitoring.metrics import Metrics
from moorage_rpc.exceptions import InvalidConfiguration
from moorage_rpc.text import mask_urls

_OPTION = "[http] bind"
_MOST_CONNECTIONS = 128
_HEAD_BYTES = 2**16
_SCRAPERS = 4
_WAITING_SCRAPES = 32  # far below the connections, so that a health check always gets one
_BUSY = b"HTTP/1.0 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n"


def address(bind: str) -> tuple[str, int]:
    try:
        host, port = netutils.parse_host_port(bind)
    except ValueError:
        host, port = "", None
    if not (host and port and 0 < port < 2**16):
        raise InvalidConfiguration(f"{_OPTION}: {bind} is not ADDRESS:PORT, such as 127.0.0.1:9797")
    return host, port


class HttpServer:
    """Serves all clients from one thread. Scrapes wait for the store, so they run in others."""

    def __init__(self, bind: str, health: Health, metrics: Metrics) -> None:
        self.health, self.metrics, place = health, metrics, address(bind)
        family = socket.AF_INET6 if ":" in place[0] else socket.AF_INET
        try:
            self._listener = socket.create_server(
                place,
                family=family,
                backlog=socket.SOMAXCONN,
                dualstack_ipv6=family == socket.AF_INET6,
            )
        except OSError as error:
            raise InvalidConfiguration(f"{_OPTION}: {bind}: {error.strerror}") from None
        self._server = Server(self._accept, _MOST_CONNECTIONS, max_stall=0)
        self._scrapes = queue.Queue[tuple[Connection, bytes]](_WAITING_SCRAPES)

    def start(self) -> None:
        self._server.start(self._listener, "http")
        for _ in range(_SCRAPERS):
            threads.start("scraper", self._scrape_forever, threading.Event())

    def _accept(self, client: Connection) -> None:
        client.read_lines(functools.partial(self._read_head, client, bytearray()), _HEAD_BYTES)

    def _read_head(self, client: Connection, head: bytearray, line: bytes) -> None:
        head += line
        if len(head) > _HEAD_BYTES:
            client.abort()
        elif not line.strip():
            self._answer(client, bytes(head))

    def _answer(self, client: Connection, head: bytes) -> None:
        client.end_request()
        if b"/metrics" not in head.partition(b"\n")[0]:
            client.finish(_Handler(head, self).response)
        elif self._scrapes.full():
            client.finish(_BUSY)
        else:
            self._scrapes.put((client, head))

    def _scrape_forever(self) -> None:
        while True:
            (client, head), response = self._scrapes.get(), _BUSY
            try:
                if client.is_open:
                    response = _Handler(head, self).response
            finally:
                self._server.soon(client.finish, response)


class _Handler(http.server.BaseHTTPRequestHandler):
    """Builds the response to a request that has been read whole. It touches no socket."""

    def __init__(self, head: bytes, served: HttpServer) -> None:
        self._served, self.rfile = served, io.BytesIO(head)
        self.wfile = written = io.BytesIO()
        self.handle_one_request()
        self.response = written.getvalue()

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/healthcheck":
                problems = self._served.health.problems()
                code = HTTPStatus.SERVICE_UNAVAILABLE if any(problems.values()) else HTTPStatus.OK
                verdicts = {part: mask_urls(problem or "ok") for part, problem in problems.items()}
                self._answer(code, "application/json", f"{json.dumps(verdicts)}\n".encode())
            case "/metrics":
                text = prometheus_client.generate_latest(self._served.metrics.registry)
                self._answer(HTTPStatus.OK, "text/plain; version=0.0.4; charset=utf-8", text)
            case _:
                self._answer(HTTPStatus.NOT_FOUND, "text/plain", b"Try /healthcheck or /metrics\n")

    do_HEAD = do_OPTIONS = do_GET  # HAProxy's check asks OPTIONS

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing, since a line for each scrape would flood the log."""

    def _answer(self, code: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
