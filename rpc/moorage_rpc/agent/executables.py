"""Hands records to the operator's executables."""

import contextlib
import json
import logging
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from moorage_rpc import processes
from moorage_rpc.client import Fields
from moorage_rpc.exceptions import ExecutableFailed, MoorageError

LOG = logging.getLogger(__name__)


class Executables:
    """Runs the executable that is configured for each action."""

    def __init__(self, paths: Mapping[str, Path], timeouts: Mapping[str, float]) -> None:
        self._paths, self._timeouts = paths, timeouts
        self._changed = threading.Condition()
        self._running = 0
        self._closed = False

    def has(self, action: str) -> bool:
        return action in self._paths

    def run(
        self, action: str, record: Fields, if_killed: type[MoorageError] = ExecutableFailed
    ) -> None:
        """Runs `EXECUTABLE FILE`, where the file holds the record as JSON."""
        if action not in self._paths:
            LOG.info("%s %r: no executable is configured", action, record["id"])
            return
        with self._changed:
            if self._closed:
                raise ExecutableFailed(f"{action} was not run: the agent is stopping")
            self._running += 1
        try:
            with _file_with(record, action) as file:
                command, timeout = [self._paths[action], file], self._timeouts[action]
                processes.run(command, timeout, threading.Event(), if_killed=if_killed)
        except OSError as error:  # such as no permission to kill it
            raise if_killed(f"{action} could not be followed to its end: {error}") from None
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()
        LOG.info("%s %r: done", action, record["id"])

    def close(self) -> None:
        """Refuses new runs, and waits for the running ones."""
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._running)


@contextlib.contextmanager
def _file_with(record: Fields, action: str) -> Iterator[Path]:
    with contextlib.ExitStack() as cleanups:
        try:
            folder = tempfile.TemporaryDirectory(
                prefix="moorage-agent-", ignore_cleanup_errors=True
            )
            file = Path(cleanups.enter_context(folder), "record.json")
            file.write_text(json.dumps(record))
        except OSError as error:
            raise ExecutableFailed(f"{action} was not run: {error}") from None
        yield file
