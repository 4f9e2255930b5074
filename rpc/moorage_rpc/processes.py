"""Runs an operator's executable with limits on its time and output."""

import contextlib
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from moorage_rpc.exceptions import ExecutableFailed, MoorageError

_KEPT_BYTES = 2**20
_ERROR_BYTES = 2000
_CHECK_SECONDS = 0.1
_OWN_STATUSES = range(129)  # a shell exits with more when a signal has ended its command


def run(
    command: Sequence[str | Path],
    timeout: float,
    cancelled: threading.Event,
    environment: Mapping[str, str] | None = None,
    check: Callable[[], None] = lambda: None,
    if_killed: type[MoorageError] = ExecutableFailed,
) -> str:
    """Runs a command, and returns the end of its standard output. Errors end with its stderr.

    The command runs in its own folder, with no shell. Its process group is killed at the timeout,
    when `cancelled` is set, or when `check`, which is called repeatedly, raises. The error's
    class is `if_killed` if the command did not end by itself.
    """
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=Path(command[0]).parent,
            env={**os.environ, **(environment or {})},
            start_new_session=True,
        )
    except OSError as error:
        hint = "; check its #! line and line endings" if Path(command[0]).exists() else ""
        raise ExecutableFailed(f"{command[0]} cannot be run: {error.strerror}{hint}") from None
    deadline = time.monotonic() + timeout

    def may_continue() -> bool:
        check()
        return time.monotonic() < deadline and not cancelled.is_set()

    with process:
        try:
            out, err = _collect(process, may_continue)
        finally:
            if is_cut_off := process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if is_cut_off:
            problem = "was cancelled" if cancelled.is_set() else f"timed out after {timeout:g} s"
        elif process.returncode:
            problem = f"exited with status {process.returncode}"
        else:
            return out.decode(errors="replace")
    stderr = err[-_ERROR_BYTES:].decode(errors="replace").strip()
    failure = (
        if_killed if is_cut_off or process.returncode not in _OWN_STATUSES else ExecutableFailed
    )
    raise failure(f"{command[0]} {problem}" + (f": {stderr}" if stderr else ""))


def _collect(
    process: subprocess.Popen[bytes], may_continue: Callable[[], bool]
) -> tuple[bytearray, bytearray]:
    """Reads until the process ends, even if a child that it left behind keeps the pipes open."""
    out, err = bytearray(), bytearray()
    with selectors.DefaultSelector() as selector:
        for pipe, kept in ((process.stdout, out), (process.stderr, err)):
            assert pipe is not None
            selector.register(pipe, selectors.EVENT_READ, kept)
        has_ended = False
        while not has_ended and may_continue():
            has_ended = process.poll() is not None  # one more read then empties the pipes
            if not selector.get_map():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_CHECK_SECONDS)
                continue
            for key, _ in selector.select(0 if has_ended else _CHECK_SECONDS):
                if not (data := os.read(key.fd, _KEPT_BYTES)):
                    selector.unregister(key.fd)
                key.data.extend(data)
                if len(key.data) > _KEPT_BYTES:
                    del key.data[:-_KEPT_BYTES]
                    time.sleep(0.002)  # throttles a process that floods its output
    return out, err
