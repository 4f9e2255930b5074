"""What a plan is asked to achieve, and what the planner answers."""

from typing import Literal

from moorage.placement.request import Flavor
from moorage.records import Count, Json, Name, Record, plain

Rebalancing = Literal["consolidate", "balance", "make-room"]


class Goal(Record, frozen=True, omit_defaults=True):
    """A drain of `hosts`, or a rebalancing. `flavor` is the one to make room for."""

    kind: Literal["drain", Rebalancing]
    max_moves: Count | None = None
    hosts: tuple[Name, ...] = ()
    flavor: Flavor | None = None

    def __post_init__(self) -> None:
        if self.kind == "drain" and not self.hosts:
            raise ValueError("hosts is empty")
        if self.kind == "make-room" and not self.flavor:
            raise ValueError("make-room needs a flavor")
        if self.kind != "make-room" and self.flavor:
            raise ValueError(f"{self.kind} takes no flavor; only make-room does")

    @property
    def is_drain(self) -> bool:
        return self.kind == "drain"

    def describe(self) -> str:
        more = f" and {len(self.hosts) - 3} more" if self.hosts[3:] else ""
        return f"drain {', '.join(self.hosts[:3])}{more}" if self.is_drain else self.kind


class PlannedMove(Record, frozen=True, rename={"source": "from", "target": "to"}):
    """One move, between hosts that are given by name."""

    instance: str
    source: str
    target: str


class Left(Record, frozen=True):
    """An instance that stays although the goal would have it move."""

    instance: str
    reason: str


class Proposal(Record, frozen=True):
    """Moves in an order that is valid one at a time, with the goal's score before and after."""

    moves: list[PlannedMove]
    before: float
    after: float
    bound: float | None  # no plan has a better score; None if the time limit came first
    left: list[Left]
    memory_use: list[Json]  # `{host, before, after}` in percent, for each node
    groups: dict[str, str]  # the hard server group of each instance that moves and has one
    may_improve: bool  # something in `left` will soon be able to move, or be gone

    def view(self, plan_id: str | None = None) -> Json:
        shown = ("moves", "before", "after", "bound", "left", "memory_use")
        return {"plan_id": plan_id} | {name: plain(getattr(self, name)) for name in shown}
