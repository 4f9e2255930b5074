"""The reasons for which a failover waits."""

import enum
from typing import NamedTuple

from oslo_log import log

from moorage.db.transaction import Transaction
from moorage.queues.records import Task, Wait
from moorage.records import Json

LOG = log.getLogger(__name__)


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

    def wait(self, state: Json, seconds: float | None = None) -> Wait:
        return Wait(self.waiting_for, seconds, state | {"cause": self.cause})


class Announcer:
    """Logs and notifies each hold once, and again when its hosts change."""

    def __init__(self, kind: str) -> None:
        self._kind, self._announced = kind, dict[Hold, list[str]]()

    def announce(self, tx: Transaction, held: dict[Hold, list[str]]) -> None:
        for hold, hosts in held.items():
            if hosts != self._announced.get(hold):
                reason = f"waiting for {hold.waiting_for}"
                LOG.warning("The %s of %s is %s", self._kind, ", ".join(hosts), reason)
                tx.notify(f"{self._kind}.held", {"hosts": hosts, "reason": reason})
        tx.after_commit(lambda: setattr(self, "_announced", held))
