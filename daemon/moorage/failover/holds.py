"""The reasons for which a failover waits."""

import enum
from typing import NamedTuple

from moorage.queues.records import Task, Wait
from moorage.records import Json


class Cause(enum.StrEnum):
    UNPROVEN = "unproven"
    PAUSE = "pause"
    BRAKE = "brake"
    OBSERVE = "observe"
    FENCE = "fence"
    NO_TARGET = "no_target"
    OFF = "off"
    SKIPPED = "skipped"
    FAILING = "failing"
    SLOW = "slow"


class Hold(NamedTuple):
    """A reason to wait. Code compares `cause`, and people read `waiting_for`."""

    cause: Cause
    waiting_for: str

    @classmethod
    def of(cls, task: Task) -> "Hold | None":
        """Returns the hold under which a task last waited."""
        cause = task.state.get("cause")
        return cls(Cause(cause), task.waiting_for) if cause and task.waiting_for else None

    def wait(self, state: Json) -> Wait:
        return Wait(self.waiting_for, state=state | {"cause": self.cause})
