"""A daemon on a vhost of its own, and the means to time it."""

import contextlib
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from moorage_rpc.client import Client
from moorage_rpc.exceptions import DaemonUnreachable
from tests.integration import services
from tests.integration.programs import BIN, Daemon, write_config
from tests.integration.rig import wait

ROOT = Path(__file__).parents[1]
FIGURES = ROOT / "benchmarks/figures.json"

logging.disable(logging.WARNING)


class Bench:
    def __init__(self, folder, url, undo, programs):
        self.folder, self.url, self.undo, self.programs = folder, url, undo, programs
        self.amqp = undo.enter_context(services.amqp_connection(url))

    def configure(self, **sections):
        own = {"transport_url": self.url, "state_path": self.folder, "log_dir": self.folder}
        sections["DEFAULT"] = own | sections.get("DEFAULT", {})
        self.config = write_config(self.folder / "moorage.conf", sections)
        self.client = self.undo.enter_context(Client.from_config(self.config, timeout=300))

    def spawn(self):
        self.daemon = self.undo.enter_context(Daemon(self.config, self.programs))
        return self.daemon

    def start(self):
        def answers():
            with contextlib.suppress(DaemonUnreachable):
                return self.client.ping(0.5)

        self.spawn()
        wait(answers, 300)

    def stop(self):
        self.daemon.terminate()
        self.daemon.wait()

    def sync_database(self):
        command = [self.programs / "moorage", "--config-file", self.config, "db", "sync"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def memory_mib(self):
        return psutil.Process(self.daemon.pid).memory_info().rss / 2**20

    def cpu_seconds(self):
        return sum(psutil.Process(self.daemon.pid).cpu_times()[:2])

    def peer(self, module, *words):
        """Runs a module of `benchmarks.peers` until the benchmark ends."""
        command = [sys.executable, "-m", f"benchmarks.peers.{module}", *map(str, words)]
        process = self.undo.enter_context(subprocess.Popen(command, cwd=ROOT))
        self.undo.callback(process.kill)
        return process

    def depth(self, queue):
        """How many messages wait in a queue, which is made if need be."""
        channel = self.amqp.default_channel
        return channel.queue_declare(queue, auto_delete=False).message_count

    def purge(self, queue):
        self.amqp.default_channel.queue_purge(queue)


@contextlib.contextmanager
def bench(programs=BIN, **sections):
    """`programs` is the folder of the release to run."""
    with contextlib.ExitStack() as undo:
        url = undo.enter_context(services.broker())
        made = Bench(Path(undo.enter_context(tempfile.TemporaryDirectory())), url, undo, programs)
        made.configure(**sections)
        yield made


def peer_python(name):
    """The one in a variable such as NOVA_PYTHON, or else the one that `make bench` sets up."""
    return os.environ.get(f"{name.upper()}_PYTHON") or str(ROOT / f".venv-{name}/bin/python")


def released_programs():
    return Path(peer_python("released")).parent


def seconds(action, *arguments, **named):
    began = time.perf_counter()
    action(*arguments, **named)
    return time.perf_counter() - began


def p50_ms(samples):
    return 1000 * statistics.median(samples)


def in_turns(*sides):
    """Calls each side's actions in turn with the others', and gives each side's median in ms."""
    turns = [[seconds(action) for action in turn] for turn in zip(*sides, strict=True)]
    return [p50_ms(samples) for samples in zip(*turns, strict=True)]


def keep_for_plot(label, peer, their_seconds, our_seconds):
    """Replaces one comparison in the figures that `benchmarks.plot` draws."""
    figures = json.loads(FIGURES.read_text()) if FIGURES.exists() else {}
    times = {"theirs": float(f"{their_seconds:.4g}"), "ours": float(f"{our_seconds:.4g}")}
    figures[label] = {"peer": peer, **times}
    FIGURES.write_text(json.dumps(figures, indent=2) + "\n")
