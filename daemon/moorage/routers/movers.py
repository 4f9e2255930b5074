"""How planned moves are made. Failover and maintenance plan alike, whoever owns the routers."""

from collections.abc import Collection, Generator, Sequence
from typing import Any, Protocol

from moorage.queues.records import Done, Wait
from moorage.queues.room import Run, Steps, Work
from moorage.routers.bindings import Bindings
from moorage.routers.records import Move

MOVES_PER_COMMIT = 250


class Mover(Protocol):
    def refresh(self, run: Run, hosts: Collection[str]) -> Generator[Work, Any, None]:
        """Makes sure, once for each task, that these hosts' bindings are current."""

    def is_free(self, router_id: str) -> bool:
        """Whether the router may be part of a plan."""

    def free_slots(self, run: Run) -> int:
        """How many moves the task may start now."""

    def start(self, run: Run, moves: Sequence[Move], reason: str) -> None:
        """The bindings show the moves at once, so that the next plan builds on them."""

    def has_moves(self, queue: str) -> bool:
        """Whether moves that a task of this queue has started have yet to end."""

    def unfinished(self, run: Run) -> Wait | None:
        """What the task must wait for, if it has no room or has started something that goes on."""

    def finish_drain(self, run: Run, host: str) -> Steps:
        """The last step of a drain, once the agent seems empty."""


class StoreMover:
    """For moorage's own routers, where a move is part of the task's transaction."""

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
