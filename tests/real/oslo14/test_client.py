"""`moorage_rpc` on the libraries of Nova 27, in an environment of its own, calls a daemon."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from moorage_rpc.client import Client
from moorage_rpc.exceptions import DaemonUnreachable
from tests.integration import services
from tests.integration.programs import Daemon, write_config
from tests.integration.rig import wait

PYTHON = os.environ.get("OSLO14_PYTHON", Path(__file__).parents[3] / ".venv-oslo14/bin/python")


@pytest.fixture(params=["broker", "socket"])
def config(request, tmp_path):
    """The file of a running daemon."""

    def answers():
        with contextlib.suppress(DaemonUnreachable):
            return client.ping()

    with contextlib.ExitStack() as undo:
        options = {"state_path": tmp_path}
        if request.param == "broker":
            options["transport_url"] = undo.enter_context(services.broker())
        path = write_config(tmp_path / "moorage.conf", {"DEFAULT": options})
        undo.enter_context(Daemon(path))
        client = undo.enter_context(Client.from_config(path))
        wait(answers, 60)
        yield path


def test_calls_casts_errors_and_notifications(config):
    command = [PYTHON, Path(__file__).with_name("caller.py"), config]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert seen["version"].startswith("14.")
    assert seen["own driver"] == seen["stock driver"] == ["only", "refused"]
    outcomes = [each.removeprefix("scheduler.select_destinations.") for each in seen["events"]]
    assert outcomes == ["end", "end", "error", "error"]
