"""Records when heartbeats could be received. An agent's silence counts only during that time.

Time in which no heartbeat can have been lost is added to the proof. Doubt adds nothing, so it
pauses the count. An outage, in which heartbeats may have been lost, empties the proof.
"""

import enum
import math
from typing import Self

import msgspec

from moorage.records import Record

_MOST_WINDOWS = 500
_GRACE_SECONDS = 15.0  # a failover is promised within the down time and this


class Doubt(enum.StrEnum):
    STARTING = "starting"
    BROKER_AWAY = "broker_away"
    NO_CONSUMER = "no_consumer"
    PROBES_LATE = "probes_late"
    STRANGER = "stranger"
    DAEMON_STALLED = "daemon_stalled"
    NEUTRON_OUTAGE = "neutron_outage"
    REPEATED_OUTAGES = "repeated_outages"
    REPEATED_PAUSES = "repeated_pauses"
    NOT_CHECKED = "not_checked"

    def describe(self) -> str:
        return _DESCRIPTIONS[self]


_DESCRIPTIONS = {
    Doubt.STARTING: "the check has only just begun",
    Doubt.BROKER_AWAY: "the broker is away, or takes no message",
    Doubt.NO_CONSUMER: "no daemon is consuming",
    Doubt.PROBES_LATE: "probes are not coming through in time",
    Doubt.STRANGER: "a consumer that is no working daemon may be swallowing heartbeats",
    Doubt.DAEMON_STALLED: "a daemon has stalled, and may be holding heartbeats",
    Doubt.NEUTRON_OUTAGE: "Neutron has only just heard most agents again",
    Doubt.REPEATED_OUTAGES: "outages keep beginning the count again",
    Doubt.REPEATED_PAUSES: "stalled daemons or late probes keep pausing the count",
    Doubt.NOT_CHECKED: "no check succeeds; see the leader's log",
}


class Proof(Record, frozen=True):
    """The state of one periodic check. It is stored, so that a new leader continues it."""

    id: str  # what is checked
    interval: float
    down_time: float  # that of L3 agents
    kept_seconds: float = 0.0  # the longest down time of any other kind of agent
    checked_at: float = 0.0
    current_until: float = 0.0
    windows: tuple[tuple[float, float], ...] = ()  # from and to, oldest first
    through: float = 0.0  # the end of the last window, or the last outage
    linked_through: float = 0.0  # some daemon has had a link to the broker without a gap till then
    short_since: float | None = None  # the end of the first outage that no down time has followed
    doubt: Doubt | None = Doubt.STARTING  # why time is not being added now
    doubted_since: float | None = None

    def with_window(self, start: float, end: float) -> Self:
        windows, start = list(self.windows), max(start, self.through)
        if end <= start:
            return self
        if windows and windows[-1][1] == start:
            start = windows.pop()[0]
        windows.append((start, end))
        counted = sum(to - since for since, to in windows)
        short_since = None if counted >= self.down_time else self.short_since
        spare = counted - max(self.down_time, self.kept_seconds)
        while len(windows) > _MOST_WINDOWS or spare >= windows[0][1] - windows[0][0]:
            since, to = windows.pop(0)
            spare -= to - since
        return msgspec.structs.replace(
            self, windows=tuple(windows), through=end, short_since=short_since
        )

    def after_outage(self, at: float) -> Self:
        through, is_first = max(at, self.through), self.short_since in (None, self.through)
        short_since = through if is_first else self.short_since
        return msgspec.structs.replace(self, windows=(), through=through, short_since=short_since)

    def linked(self, through: float) -> Self:
        return msgspec.structs.replace(self, linked_through=max(through, self.linked_through))

    def checked(self, now: float, doubt: Doubt | None, valid_for: float) -> Self:
        """Records a check. If it left no doubt, the proof is valid for `valid_for` seconds."""
        return msgspec.structs.replace(
            self,
            checked_at=now,
            current_until=now + valid_for,
            doubt=doubt,
            doubted_since=(self.doubted_since or now) if doubt else None,
        )

    def dead_before(self, down_time: float) -> float:
        """Returns a cutoff: an agent last heard before it is proven silent for `down_time`."""
        for since, to in reversed(self.windows):
            if to - since >= down_time:
                return to - down_time
            down_time -= to - since
        return -math.inf

    def is_current(self, now: float) -> bool:
        """Whether an agent that had come back would have been heard by now."""
        return not self.doubt and now <= self.current_until

    def obstacle(self, now: float, longest_silence: float = 0.0) -> Doubt | None:
        """Returns the reason if no death could be proven for a down time, or one is overdue.

        `longest_silence` is that of the L3 agents that still count as alive.
        """
        if now - self.checked_at > self.interval + self.down_time:
            return Doubt.NOT_CHECKED
        if now - (self.doubted_since or now) > self.down_time:
            return self.doubt
        dead_before = self.dead_before(self.down_time)
        # An agent must have been silent this long for its death to be proven now.
        needed = now - (dead_before if math.isfinite(dead_before) else self.short_since or now)
        promised = self.down_time + self.interval + _GRACE_SECONDS
        if needed > promised and (longest_silence > promised or needed > 2 * self.down_time):
            return Doubt.REPEATED_OUTAGES if self.short_since else Doubt.REPEATED_PAUSES
        return None
