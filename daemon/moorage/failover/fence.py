"""The interface through which failover makes sure that a machine is off."""

from collections.abc import Generator
from typing import Any, Protocol

from moorage.queues.queues import Run, Work
from moorage.records import Json


class Fence(Protocol):
    def obstacle(self) -> str | None:
        """Returns what failover must wait for before it can tell which hooks are fences."""

    def inspect(self, run: Run) -> Generator[Work, Any, Any]:
        """Reads the hooks' files, which updates `obstacle`."""

    def fence(self, run: Run, agent: Json) -> Generator[Work, Any, Any]:
        """Makes sure that the machine is off, or raises."""
