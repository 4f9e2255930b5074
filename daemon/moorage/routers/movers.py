"""The interface through which failover and maintenance carry out their planned moves."""

from collections.abc import Collection, Generator, Sequence
from typing import Any, Protocol

from moorage.queues.queues import Run, Steps, Work
from moorage.queues.records import Done, Wait
from moorage.routers.bindings import Bindings
from moorage.routers.records import Move

MOVES_PER_COMMIT = 250


class Mover(Protocol):
    """Carries out moves, either in moorage's own store or through Neutron."""

    def refresh(self, run: Run, hosts: Collection[str]) -> Generator[Work, Any, None]:
        """Brings the bindings of these hosts up to date, once for each task."""

    def is_free(self, router_id: str) -> bool:
        """Says whether a new move of this router may be planned."""

    def free_slots(self, run: Run) -> int:
        """Returns how many moves the task may start now."""

    def start(self, run: Run, moves: Sequence[Move], reason: str) -> None:
        """Starts moves. The bindings show them at once, so the next plan builds on them."""

    def has_moves(self, queue: str) -> bool:
        """Says whether any move that this queue's task started is still unfinished."""

    def unfinished(self, run: Run) -> Wait | None:
        """Returns a wait if the task has unfinished moves or no free slot."""

    def finish_drain(self, run: Run, host: str) -> Steps:
        """Runs the last step of a drain, once the agent seems empty."""


class StoreMover:
    """Moves moorage's own routers, inside the task's transaction."""

    def __init__(self, bindings: Bindings) -> None:
        self._bindings = bindings

    def refresh(self, run: Run, hosts: Collection[str]) -> Generator[Work, Any, None]:
        yield from ()

    def is_free(self, router_id: str) -> bool:
        return True

    def free_slots(self, run: Run) -> int:
        return MOVES_PER_COMMIT

    def start(self, run: Run, moves: Sequence[Move], reason: str) -> None:
        self._bindings.apply(run.tx, moves, reason)

    def has_moves(self, queue: str) -> bool:
        return False

    def unfinished(self, run: Run) -> Wait | None:
        return None

    def finish_drain(self, run: Run, host: str) -> Steps:
        yield from ()
        return Done()
