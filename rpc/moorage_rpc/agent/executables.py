"""Hands records to the operator's executables."""

import json
import logging
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

from moorage_rpc import processes
from moorage_rpc.client import Fields
from moorage_rpc.exceptions import ExecutableFailed

LOG = logging.getLogger(__name__)


class Executables:
    """Runs the executable that is configured for each action."""

    def __init__(self, paths: Mapping[str, Path], timeout: float) -> None:
        self._paths, self._timeout = paths, timeout
        self._changed = threading.Condition()
        self._running = 0
        self._closed = False

    def run(self, action: str, record: Fields) -> None:
        """Runs `EXECUTABLE FILE`, where the file holds the record as JSON."""
        if action not in self._paths:
            LOG.info("%s %r: no executable is configured", action, record["id"])
            return
        with self._changed:
            if self._closed:
                raise ExecutableFailed(f"{action} was not run: the agent is stopping")
            self._running += 1
        try:
            with tempfile.TemporaryDirectory(prefix="moorage-agent-") as folder:
                (file := Path(folder, "record.json")).write_text(json.dumps(record))
                processes.run([self._paths[action], file], self._timeout, threading.Event())
        except OSError as error:
            raise ExecutableFailed(f"{action} was not run: {error}") from None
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
