"""Serves /healthcheck and /metrics. Both only read, and ask for no password."""

import http.server
import json
import socket
import threading
from http import HTTPStatus
from typing import Any

import prometheus_client
from oslo_utils import netutils

from moorage.service.health import Health
from moorage.service.metrics import Metrics
from moorage_rpc.exceptions import InvalidConfiguration
from moorage_rpc.text import mask_urls

_OPTION = "[http] bind"


def address(bind: str) -> tuple[str, int]:
    try:
        host, port = netutils.parse_host_port(bind)
    except ValueError:
        host, port = "", None
    if not (host and port and 0 < port < 2**16):
        raise InvalidConfiguration(f"{_OPTION}: {bind} is not ADDRESS:PORT, such as 127.0.0.1:9797")
    return host, port


class HttpServer(http.server.ThreadingHTTPServer):
    def __init__(self, bind: str, health: Health, metrics: Metrics) -> None:
        self.health, self.metrics, place = health, metrics, address(bind)
        self.address_family = socket.AF_INET6 if ":" in place[0] else socket.AF_INET
        try:
            super().__init__(place, _Handler)
        except OSError as error:
            raise InvalidConfiguration(f"{_OPTION}: {bind}: {error.strerror}") from None

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, name="http", daemon=True).start()


class _Handler(http.server.BaseHTTPRequestHandler):
    server: HttpServer
    timeout = 10

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/healthcheck":
                problems = self.server.health.problems()
                code = HTTPStatus.SERVICE_UNAVAILABLE if any(problems.values()) else HTTPStatus.OK
                verdicts = {part: mask_urls(problem or "ok") for part, problem in problems.items()}
                self._answer(code, "application/json", f"{json.dumps(verdicts)}\n".encode())
            case "/metrics":
                text = prometheus_client.generate_latest(self.server.metrics.registry)
                self._answer(HTTPStatus.OK, "text/plain; version=0.0.4; charset=utf-8", text)
            case _:
                self._answer(HTTPStatus.NOT_FOUND, "text/plain", b"Try /healthcheck or /metrics\n")

    do_HEAD = do_OPTIONS = do_GET  # HAProxy's check asks OPTIONS

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each scrape would bury the log."""

    def _answer(self, code: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
