"""Runs the installed programs, and writes their files, as a user would."""

import contextlib
import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent


def run(program, *words):
    command = [BIN / program, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def cli(*words):
    return run("moorage", *words)


def cli_json(*words):
    done = cli(*words, "-f", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def cli_error(*words):
    done = cli(*words)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr


def write_tree(root, files):
    """Files by relative path; one that starts with #! gets its run bit."""
    for name, text in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
    return root


def write_config(path, sections):
    lines = []
    for name, options in sections.items():
        lines += [f"[{name}]\n", *(f"{key} = {value}\n" for key, value in options.items())]
    path.write_text("".join(lines))
    return path


class Daemon(subprocess.Popen):
    """A moorage-server. Killing or freezing it also reaches the processes that it has started."""

    def __init__(self, config, folder=None, **streams):
        super().__init__([(folder or BIN) / "moorage-server", "--config-file", config], **streams)

    def send_signal(self, number):
        if number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGCONT) and self.poll() is None:
            for child in psutil.Process(self.pid).children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.send_signal(number)
        super().send_signal(number)

    def __exit__(self, *details):
        self.kill()
        super().__exit__(*details)


@contextlib.contextmanager
def started(program, *words, **options):
    """Runs a program until the block ends."""
    with subprocess.Popen([BIN / program, *map(str, words)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()
