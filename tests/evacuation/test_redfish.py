"""The example fence, against a stand-in for a BMC."""

import base64
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests import ROOT

SYSTEM = "/redfish/v1/Systems/1"
RESET = f"{SYSTEM}/Actions/ComputerSystem.Reset"


class Bmc(BaseHTTPRequestHandler):
    """Serves each host under its own path. The power goes off at the second look after a reset."""

    def do_GET(self):
        bmc, path = self.server, self.path.removeprefix("/a")
        state = bmc.states.pop(0) if path == SYSTEM and bmc.states[1:] else bmc.states[0]
        system = {"PowerState": state, "Actions": {"#ComputerSystem.Reset": {"target": RESET}}}
        members = {"Members": [{"@odata.id": SYSTEM}] * bmc.systems}
        self._answer({"/redfish/v1/Systems": members, SYSTEM: system}.get(path))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.resets.append((self.path, body["ResetType"]))
        self.server.states = ["PoweringOff", "Off"]
        self._answer({})

    def _answer(self, body):
        login = base64.b64encode(b"fence:s3cret").decode()
        is_known = self.headers["Authorization"] == f"Basic {login}"
        self.send_response(401 if not is_known else 404 if body is None else 200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def bmc():
    with HTTPServer(("127.0.0.1", 0), Bmc) as server:
        server.states, server.resets, server.systems = ["On"], [], 1
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def site(make_site, bmc, tmp_path):
    site = make_site(hook=(ROOT / "etc/hooks/fence-redfish").read_text())
    (tmp_path / "password").write_text("s3cret\r\n", "utf-8-sig")  # as Notepad saves it
    url = f"http://127.0.0.1:{bmc.server_port}/{{host}}"
    redfish = {"url": url, "user": "fence", "passwordFile": str(tmp_path / "password")}
    site.app.call("configure_module", name="global", settings={"redfish": redfish})
    return site


@pytest.mark.parametrize("power", ["On", "Off"])
def test_instances_are_rebuilt_once_the_power_is_off(site, bmc, power):
    bmc.states = [power]
    site.kill("a")
    assert bmc.resets == [(f"/a{RESET}", "ForceOff")] * (power == "On")
    assert (bmc.states, len(site.rebuilds())) == (["Off"], 2)


@pytest.mark.parametrize(
    ("password", "systems", "words"), [("wrong", 1, "401"), ("s3cret", 4, "4 systems")]
)
def test_nothing_is_rebuilt_if_the_host_cannot_be_switched_off(site, bmc, password, systems, words):
    (site.folder / "password").write_text(password)
    bmc.systems = systems
    site.kill("a")
    assert bmc.resets == site.rebuilds() == []
    assert words in site.app.events("task.failed")[-1]["last_error"]


def test_a_url_that_is_the_same_for_every_host_switches_nothing_off(site, bmc):
    url, password = f"http://127.0.0.1:{bmc.server_port}/a", str(site.folder / "password")
    redfish = {"url": url, "user": "fence", "passwordFile": password}
    site.app.call("configure_module", name="global", settings={"redfish": redfish})
    site.kill("a")
    assert bmc.resets == site.rebuilds() == []
    assert "{host}" in site.app.events("task.failed")[-1]["last_error"]


@pytest.mark.parametrize(("silence", "age", "rebuilds"), [(60, 5, 2), (60, 90, 0), (9000, 4000, 0)])
def test_a_marker_stands_for_a_bmc_only_if_it_is_recent_and_follows_the_last_heartbeat(
    site, bmc, silence, age, rebuilds
):
    site.app.database.now = time.time() - silence
    site.run(2)
    url, password = f"http://127.0.0.1:{bmc.server_port}/gone/{{host}}", site.folder / "password"
    redfish = {"url": url, "user": "fence", "passwordFile": str(password)}
    settings = {"redfish": redfish | {"switchedOffDir": str(site.folder)}}
    site.app.call("configure_module", name="global", settings=settings)
    marked_at = time.time() - age
    (site.folder / "a").touch()
    os.utime(site.folder / "a", (marked_at, marked_at))
    site.kill("a")
    assert (bmc.resets, len(site.rebuilds())) == ([], rebuilds)
