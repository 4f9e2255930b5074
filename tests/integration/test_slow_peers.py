"""A daemon with no broker, beside callers, subscribers, HTTP clients and a log that misbehave."""

import contextlib
import json
import os
import resource
import signal
import socket
import sqlite3
import subprocess
import time

import psutil
import pytest
import requests

from moorage_rpc import exceptions
from moorage_rpc.client import Client
from tests.harness import host, message
from tests.integration.programs import BIN, write_config
from tests.integration.rig import wait

DESCRIPTORS = 256


class Site:
    def __init__(self, folder, undo):
        self.folder, self.undo = folder, undo
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        sections = {
            "DEFAULT": {"state_path": folder},
            "http": {"bind": f"127.0.0.1:{self.port}"},
        }
        self.config = write_config(folder / "moorage.conf", sections)
        self.client = undo.enter_context(Client.from_config(self.config, timeout=4))

    def run(self, program, *words, log=None):
        log = log or self.undo.enter_context((self.folder / "log").open("a"))
        command = [BIN / program, "--config-file", self.config, *words]
        process = subprocess.Popen(command, stdout=log, stderr=log, preexec_fn=few_descriptors)
        self.undo.enter_context(process)
        self.undo.callback(process.kill)
        return process

    def start(self, log=None):
        def answers():
            with contextlib.suppress(exceptions.DaemonUnreachable):
                return self.client.ping()

        self.daemon = self.run("moorage-server", log=log)
        wait(answers, 60)
        return self

    def connect(self, *lines):
        peer = self.undo.enter_context(socket.socket(socket.AF_UNIX))
        with contextlib.chdir(self.folder):
            peer.connect("moorage.sock")
        peer.sendall(b"".join(line + b"\n" for line in lines))
        return peer

    def ask(self, method, route="moorage", **arguments):
        header = json.dumps({"type": "Send", "route": route, "is_call": True}).encode()
        return self.connect(header, message(method, **arguments))

    def subscribe(self, route):
        peer = self.connect(json.dumps({"type": "Subscribe", "routes": [route]}).encode())
        assert peer.recv(100)
        return peer

    def descriptors(self):
        return psutil.Process(self.daemon.pid).num_fds()

    def log(self):
        return (self.folder / "log").read_text()

    def stop(self):
        self.daemon.terminate()
        assert self.daemon.wait(15) == 0


def few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS))


@pytest.fixture
def site(tmp_path):
    with contextlib.ExitStack() as undo:
        yield Site(tmp_path, undo)


def test_peers_that_do_not_read_or_send_hold_nobody_up(site):
    site.start().client.update_inventory([host(f"h{number}") for number in range(2000)])
    late, *_ = [site.ask("list_hosts") for _ in range(3)]
    assert site.client.ping()
    assert len(json.loads(late.makefile().readline())["result"]) == 2000

    site.subscribe("notifications.info")
    listener = site.subscribe("l3_agent.net")
    site.client.report_state({"host": "net", "agent_type": "L3 agent"})
    site.client.create_routers([{"id": f"r{number}"} for number in range(1000)])
    listener.settimeout(4)
    assert b"router_added_to_agent" in listener.recv(1000)

    for _ in range(DESCRIPTORS):
        site.connect()
    assert site.client.ping(10)
    assert site.descriptors() < DESCRIPTORS * 3 / 4
    site.stop()


def test_requests_of_callers_that_have_gone_are_dropped_but_not_their_heartbeats(site):
    before = site.start().descriptors()
    site.subscribe("deaf")
    with contextlib.closing(sqlite3.connect(site.folder / "moorage.sqlite")) as database:
        database.execute("BEGIN IMMEDIATE")  # as on a full disk, the daemon cannot commit
        site.ask("report_state", agent_state={"host": "net", "agent_type": "L3 agent"}).close()
        for number in range(4):
            callers = [site.ask("create_routers", routers=[{"id": f"r{number}"}])]
            callers += [site.ask("ping", route) for route in ("moorage", "deaf") * 150]
            time.sleep(0.1)
            for each in callers:
                each.close()
        wait(lambda: site.log().count("its caller has gone") > 300, 15)
        wait(lambda: site.descriptors() < before + 10, 15)
    wait(site.client.list_agents)
    assert site.client.list_routers() == []


def test_slow_http_clients_take_no_thread_and_keep_no_health_check_waiting(site):
    threads = psutil.Process(site.start().daemon.pid).num_threads()
    for _ in range(DESCRIPTORS):
        client = site.undo.enter_context(socket.create_connection(("127.0.0.1", site.port), 4))
        client.sendall(b"GET /metrics HTTP/1.0\r\n")
    for path in ("healthcheck", "metrics"):
        assert "database" in requests.get(f"http://127.0.0.1:{site.port}/{path}", timeout=4).text
    assert psutil.Process(site.daemon.pid).num_threads() < threads + 10


def test_a_storm_of_sighups_ends_in_a_reload_of_the_last_file(site):
    site.start()
    for number in range(500):
        if number == 499:
            site.config.write_text(site.config.read_text() + "[DEFAULT]\ndebug = perhaps\n")
        site.daemon.send_signal(signal.SIGHUP)
        time.sleep(0.002)
    wait(lambda: "Nothing was reloaded" in site.log())
    assert site.client.ping()
    site.stop()
    assert "Traceback" not in site.log()
    assert site.log().count("Reloaded") < 100
    assert site.log().endswith("Stopped\n")


@pytest.fixture
def full_pipe():
    """The writing end of a pipe that has no room left."""
    reader, writer = os.pipe2(os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n")
    os.set_blocking(writer, True)
    yield writer
    os.close(reader)
    os.close(writer)


def test_a_blocked_log_stops_neither_the_daemon_nor_the_agent_nor_their_end(site, full_pipe):
    site.start(log=full_pipe).daemon.send_signal(signal.SIGHUP)
    site.client.create_routers([{"id": "r"}])
    with site.config.open("a") as config:
        config.write("[DEFAULT]\ndebug = true\n[moorage_agent]\napply_router = /bin/true\n")
        config.write("remove_router = /bin/true\n")
    agent = site.run("moorage-agent", log=full_pipe)
    wait(lambda: site.client.list_routers()[0]["hosts"])
    for each in (agent, site.daemon):
        each.send_signal(signal.SIGHUP)
        each.terminate()
    assert (agent.wait(15), site.daemon.wait(15)) == (0, 0)
