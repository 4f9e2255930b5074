"""The interface to the cloud whose instances are moved: moorage's own, or a mode's."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from moorage.db.transaction import Transaction
from moorage.placement.instance import Instance
from moorage.placement.relocation import NotAgain
from moorage.planning.goals import Goal, Proposal
from moorage.planning.needs import Needs, NeedsOf, Stay
from moorage.plans.records import Step

_TRIES = 3  # of one plan to move one instance


class Order(NamedTuple):
    """A goal to plan for, with the steps that have been tried for it."""

    goal: Goal
    seconds: float
    tried: Mapping[str, Sequence[Step]] = {}  # by instance
    is_evacuation: bool = False
    tries_since: float = 0.0  # an earlier failure only rules its target out

    def has_used_tries(self, uuid: str) -> bool:
        return sum(step.at >= self.tries_since for step in self.tried.get(uuid, ())) >= _TRIES

    def with_budget(self, moves: int) -> "Order":
        return self._replace(goal=replace(self.goal, max_moves=moves))

    def restrict(self, needs_of: NeedsOf, is_resting: Callable[[Instance], bool]) -> NeedsOf:
        """Adds the rules that hold in every cloud to a cloud's own."""
        drained = set(self.goal.hosts)

        def restricted(instance: Instance) -> Needs | Stay:
            if instance.host not in drained:
                if self.is_evacuation:
                    return Stay("An evacuation moves no instance of a live host.")
                if is_resting(instance):
                    return Stay("It has just been moved, and rests.")
            needs, steps = needs_of(instance), self.tried.get(instance.id, ())
            if isinstance(needs, Stay) or not steps:
                return needs
            if self.has_used_tries(instance.id):
                last = f" The last time: {steps[-1].reason}" if steps[-1].reason else ""
                return Stay(f"Its move has been tried {len(steps)} times.{last}")
            failures = {step.target: step.reason for step in steps if step.state == "failed"}
            return Needs(needs.request, [*needs.limits, NotAgain(failures)])

        return restricted


class Ends(NamedTuple):
    """A move that is under way."""

    instance: str
    source: str
    target: str


class Backend(Protocol):
    """Plans and makes moves. When one has ended, it calls `Steps.end`."""

    def propose(self, order: Order) -> Proposal:
        """Runs the planner. It is slow, and the store must not be held."""

    def close(self, hosts: Collection[str], reason: str) -> None:
        """Disables the hosts that are not disabled yet. The store must not be held."""

    def is_deleted(self, host: str) -> bool:
        """Says whether a host is known to exist no more."""

    def is_open(self, host: str, closed_at: float) -> bool:
        """Says whether a host that was disabled at that time is known to be enabled again."""

    def is_in_use(self, host: str) -> bool:
        """Says whether a host still has instances."""

    def under_way(self, steps: Collection[Step]) -> Iterable[Ends]:
        """Lists the moves that count against the limits, given the steps that are moving."""

    def begin(self, tx: Transaction, step: Step, why: str) -> None:
        """Judges a step again, and begins it. Raises a `MoorageError` that says why it cannot."""
