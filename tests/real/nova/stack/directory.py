"""A stack's work directory, and the way to its processes, databases and APIs."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request

import psutil
import sqlalchemy as sa

from tests.real.nova.stack.contents import PASSWORD

# By service: the path of its API, and the microversion to ask for.
APIS = {
    "api": ("/v2.1", "compute 2.74"),
    "placement": ("", "placement 1.36"),
    "keystone": ("/v3", None),
}


class Stack:
    """The work directory: settings, configuration files, logs and recorded pids."""

    def __init__(self, directory):
        self.dir = directory
        self.settings = json.loads((directory / "stack.json").read_text())
        self.has_keystone = bool(self.settings["keystone"])
        self.brokers = {f"cell{n}": url for n, url in enumerate(self.settings["broker"], 1)}
        self.cells = list(self.brokers)
        self.cell_of = {
            f"compute-{n + 1}": self.cells[n % len(self.cells)]
            for n in range(self.settings["nodes"])
        }
        self.databases = ["api", "cell0", *self.cells, "placement"]
        self.databases += ["keystone"] if self.has_keystone else []
        self._engines = {name: sa.create_engine(self.db_url(name)) for name in self.databases}
        self._token = None

    def db_url(self, name):
        return f"{self.settings['mysql']}_{name}"

    def db(self, name):
        return self._engines[name].begin()

    def url(self, service):
        return f"http://127.0.0.1:{self.settings['ports'][service]}"

    def write_conf(self, name, sections):
        (self.dir / name).write_text(
            "".join(
                f"[{section}]\n" + "".join(f"{k} = {v}\n" for k, v in options.items())
                for section, options in sections.items()
            )
        )

    def run(self, program, conf, *args):
        with (self.dir / "manage.log").open("a") as log:
            subprocess.run(
                [program, "--config-file", self.dir / conf, *args],
                stdout=log,
                stderr=log,
                check=True,
            )

    def start(self, name, *command):
        if name not in self.running():
            with (self.dir / f"{name}.log").open("a") as log:
                pid = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.dir,
                    start_new_session=True,
                ).pid
            (self.dir / f"{name}.pid").write_text(str(pid))

    def running(self):
        """Recorded processes by name. The directory check guards against a reused pid."""
        found = {}
        for path in self.dir.glob("*.pid"):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(int(path.read_text()))
                if any(str(self.dir) in word for word in process.cmdline()):
                    found[path.stem] = process
        return found

    def kill(self, names):
        for name, process in self.running().items():
            if name in names:
                family = [process, *process.children(recursive=True)]
                os.killpg(process.pid, signal.SIGKILL)  # a graceful stop takes minutes
                psutil.wait_procs(family, timeout=2)
                (self.dir / f"{name}.pid").unlink()

    def token(self):
        """The administrator's token, which is kept until a service refuses it."""
        if not self.has_keystone:
            return "admin"
        if not self._token:
            admin = {"name": "admin", "domain": {"id": "default"}}
            password = {"user": admin | {"password": PASSWORD}}
            identity = {"methods": ["password"], "password": password}
            body = {"auth": {"identity": identity, "scope": {"project": admin}}}
            headers, _ = _send("POST", f"{self.url('keystone')}/v3/auth/tokens", body, {})
            self._token = headers["X-Subject-Token"]
        return self._token

    def call(self, method, path, body=None, service="api"):
        prefix, version = APIS[service]

        def attempt():
            headers = {"X-Auth-Token": self.token()}
            headers |= {"OpenStack-API-Version": version} if version else {}
            return _send(method, self.url(service) + prefix + path, body, headers)[1]

        try:
            return attempt()
        except urllib.error.HTTPError as error:
            if error.code != 401:
                raise
        self._token = None
        return attempt()


def _send(method, url, body, headers):
    headers = {"Content-Type": "application/json", "Accept": "application/json", **headers}
    data = body and json.dumps(body).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(url, data, headers, method=method)
    with direct.open(request, timeout=120) as response:
        return response.headers, json.loads(response.read() or "null")


def wait_for(what, check, timeout=600):
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if result := check():
                return result
        time.sleep(0.5)
    sys.exit(f"timed out waiting for {what}; see the logs in the work directory")
