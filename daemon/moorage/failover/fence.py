"""The interface through which failover makes sure that a machine is off."""

from collections.abc import Generator
from typing import Any, Protocol

from moorage.queues.queues import Run, Work
from moorage.records import Json

# The stages at which hooks are fences.
BEFORE_FAILOVER, BEFORE_EVACUATION = "beforeFailover", "beforeEvacuation"


class Fence(Protocol):
    def obstacle(self, stage: str) -> str | None:
        """Returns what to wait for before it is known which hooks are that stage's fences."""

    def has_hook(self, stage: str) -> bool: ...

    def inspect(self, run: Run) -> Generator[Work, Any, Any]:
        """Reads the hooks' files, which updates `obstacle`."""

    def fence(self, run: Run, stage: str, agent: Json) -> Generator[Work, Any, Any]:
        """Makes sure that the machine is off, or raises."""
