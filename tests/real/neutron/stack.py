"""A real Neutron on a vhost of its own. The server and each agent are started apart."""

import contextlib
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import requests

from tests import ROOT
from tests.integration import services


class Neutron:
    def __init__(self, folder, broker, undo):
        self.folder, self.broker, self._undo = folder, broker, undo
        self.url = None

    def command(self, *words):
        """One of the stack's commands, in Neutron's own environment."""
        python = os.environ.get("NEUTRON_PYTHON") or ROOT / ".venv-neutron/bin/python"
        words = [python, ROOT / "tests/real/neutron/neutron_stack.py", "--dir", self.folder, *words]
        return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout

    def start_server(self, *words, **options):
        """With more words for `up`, and [DEFAULT] options."""
        database = self._undo.enter_context(services.database("mysql"))
        self._undo.callback(self.command, "down")  # before its database is dropped
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        mysql = database._replace(database=None).render_as_string(hide_password=False)
        places = {"mysql": mysql, "database": database.database, "port": port}
        flags = [f"--{name}={value}" for name, value in places.items()]
        self.url = self.command("up", *flags, *words, *self._common(options)).strip()

    def start_agent(self, host, report_interval=2, **options):
        flags = [f"--host={host}", f"--report-interval={report_interval}"]
        self.command("agent", *flags, *self._common({"periodic_interval": 3} | options))

    def kill_agent(self, host):
        self.command("down", "--host", host)

    def namespaces(self, host):
        """The ids of the routers that the agent runs."""
        names = self.command("namespaces", "--host", host).split()
        return {name.removeprefix("qrouter-") for name in names}

    def call(self, method, path, body=None):
        answer = requests.request(method, f"{self.url}v2.0/{path}", json=body, timeout=120)
        assert answer.ok, answer.text
        return answer.json() if answer.content else None

    def agents(self):
        """By host."""
        found, marker = {}, ""
        while page := self.call("GET", f"agents?limit=100{marker}")["agents"]:
            found |= {agent["host"]: agent for agent in page}
            marker = f"&marker={page[-1]['id']}"
        return found

    def routers_for(self, host, count):
        """Creates plain routers on the host's agent, and gives their ids."""
        ids = {self.call("POST", "routers", {"router": {}})["router"]["id"] for _ in range(count)}
        path = f"agents/{self.agents()[host]['id']}/l3-routers"
        for each in ids:
            self.call("POST", path, {"router_id": each})
        return ids

    def routers_on(self, host):
        path = f"agents/{self.agents()[host]['id']}/l3-routers"
        return {router["id"] for router in self.call("GET", path)["routers"]}

    def _common(self, options):
        return [f"--broker={self.broker}", *(f"--set={k}={v}" for k, v in options.items())]


@contextlib.contextmanager
def real_neutron():
    with contextlib.ExitStack() as undo:
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory()))
        neutron = Neutron(folder, undo.enter_context(services.broker()), undo)
        undo.callback(neutron.command, "down")
        yield neutron
