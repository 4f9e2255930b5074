"""The record of when heartbeats could be heard, which alone makes an agent's silence count.

Time in which no heartbeat can have been lost is added to the proof. Doubt adds nothing, so it
pauses the count. An outage, in which heartbeats may have been lost, empties the proof.
"""

import enum
from typing import Self

import msgspec

from moorage.records import Record

_MOST_WINDOWS = 500
_CURRENT_SECONDS = 12.0  # a request may keep a task from the store for nearly this long
_GRACE_SECONDS = 15.0


class Doubt(enum.StrEnum):
    STARTING = "starting"
    BROKER_AWAY = "broker_away"
    NO_CONSUMER = "no_consumer"
    PROBES_LATE = "probes_late"
    STRANGER = "stranger"
    DAEMON_STALLED = "daemon_stalled"
    NEUTRON_OUTAGE = "neutron_outage"
    REPEATED_OUTAGES = "repeated_outages"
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
    Doubt.NOT_CHECKED: "no leader is checking",
}


class Proof(Record, frozen=True):
    """The state of one periodic check. It is stored, so that a new leader carries it on."""

    id: str  # what is checked
    interval: float
    down_time: float  # the longest that anything is judged by
    checked_at: float = 0.0
    windows: tuple[tuple[float, float], ...] = ()  # from and to, oldest first
    through: float = 0.0  # the end of the last window, or the last outage
    linked_through: float = 0.0  # some daemon has had a link to the broker without a gap till then
    short_since: float | None = None  # since when the windows have added up to no down time
    doubt: Doubt | None = Doubt.STARTING  # why time is not being added now

    def with_window(self, start: float, end: float) -> Self:
        windows, start = list(self.windows), max(start, self.through)
        if end <= start:
            return self
        if windows and windows[-1][1] == start:
            start = windows.pop()[0]
        windows.append((start, end))
        spare = sum(to - since for since, to in windows) - self.down_time
        short_since = None if spare >= 0 else self.short_since
        while len(windows) > _MOST_WINDOWS or spare >= windows[0][1] - windows[0][0]:
            since, to = windows.pop(0)
            spare -= to - since
        return msgspec.structs.replace(
            self, windows=tuple(windows), through=end, short_since=short_since
        )

    def after_outage(self, at: float) -> Self:
        through, short_since = max(at, self.through), self.short_since or at
        return msgspec.structs.replace(self, windows=(), through=through, short_since=short_since)

    def linked(self, through: float) -> Self:
        return msgspec.structs.replace(self, linked_through=max(through, self.linked_through))

    def checked(self, now: float, doubt: Doubt | None) -> Self:
        return msgspec.structs.replace(self, checked_at=now, doubt=doubt)

    def dead_before(self, down_time: float) -> float:
        """Gives the time such that an agent last heard then has provably been silent that long."""
        for since, to in reversed(self.windows):
            if to - since >= down_time:
                return to - down_time
            down_time -= to - since
        return float("-inf")

    def is_current(self, now: float) -> bool:
        """Whether an agent that had come back would have been heard by now."""
        return not self.doubt and now - self.checked_at <= self.interval + _CURRENT_SECONDS

    def obstacle(self, now: float, down_time: float) -> Doubt | None:
        """Gives the reason if no death could be proven for longer than the down time."""
        if now - self.checked_at > self.interval + down_time:
            return Doubt.NOT_CHECKED
        if self.doubt and now - self.through > down_time:
            return self.doubt
        is_short = self.dead_before(down_time) == float("-inf")
        if is_short and now - (self.short_since or now) > down_time + _GRACE_SECONDS:
            return self.doubt or Doubt.REPEATED_OUTAGES
        return None
