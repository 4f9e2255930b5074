"""The records of a plan and of its moves."""

from typing import Literal

from moorage.planning.goals import Goal, Left
from moorage.records import Json, Record

StepState = Literal["waiting", "moving", "done", "failed", "refused"]
STEP_STATES: tuple[StepState, ...] = ("waiting", "moving", "done", "failed", "refused")


class Plan(Record, frozen=True):
    """A goal that is being worked towards, or was. Its moves are records of their own."""

    id: str
    goal: Goal
    created_at: float
    before: float
    after: float | None  # as planned; at the end as reached, or None if it was cancelled
    bound: float | None
    left: list[Left]
    state: Literal["running", "done", "cancelled"] = "running"
    is_stale: bool = False  # a move has gone wrong since it was last planned
    active_at: float = 0.0  # when it began, was last given moves, or ended
    reason: str | None = None  # why it was cancelled


class Step(Record, frozen=True, omit_defaults=True):
    """One move of a plan or of an evacuation. The ids of one `owner`'s steps sort in order."""

    id: str
    owner: str  # the id of a plan, or the queue of an evacuation
    instance: str
    source: str
    target: str
    group: str | None = None  # members of one group move one at a time
    is_evacuation: bool = False
    fenced_at: float = 0.0  # for an evacuation, when the source's fence succeeded
    state: StepState = "waiting"
    at: float = 0.0  # when it entered the state
    reason: str | None = None  # why it failed or was refused

    def view(self) -> Json:
        ends = {"from": self.source, "to": self.target}
        return {"instance": self.instance, **ends, "state": self.state, "reason": self.reason}
