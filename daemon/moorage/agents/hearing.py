"""Tells silence from deafness.

An agent's silence counts only for the time in which a heartbeat would provably have been
recorded. The proof is an unbroken run of the leader's own probes through the heartbeats' queue,
while every consumer of that queue is a daemon that is seen to work.
"""

from collections.abc import Sequence
from typing import NamedTuple

_INTERRUPTED = "the check has just begun, or was interrupted"


class Ear(NamedTuple):
    """A daemon that is consuming, as it last described itself."""

    listening_since: float
    seen_at: float
    last_probe: float  # when the newest probe that it has applied was sent


class Hearing:
    """The window from `since` to `through` in which no heartbeat can have been missed."""

    def __init__(self, patience: float) -> None:
        self.patience = patience  # how old the newest probe may be
        self.since = self.through = 0.0
        self.doubt: str | None = "no probe has come through yet"
        self._observed_at = float("-inf")

    def observe(self, now: float, ears: Sequence[Ear], consumers: int | None) -> None:
        """Takes in one check. `consumers` is the broker's count, or None if it did not say."""
        self.doubt = self._doubt(now, ears, consumers)
        self._observed_at = now
        if self.doubt:
            self.since = self.through = now
            return
        self.since = max(self.since, min(ear.listening_since for ear in ears))
        # A daemon that froze a moment ago may hold heartbeats that came before the last probe.
        self.through = min(max(ear.last_probe for ear in ears), *(ear.seen_at for ear in ears))

    def witness(self, now: float, as_of: float, doubt: str | None) -> None:
        """Takes in one check of heartbeats that another service receives, and has shown."""
        self.doubt = doubt if self.is_current(now) else _INTERRUPTED
        self._observed_at, self.through = now, as_of
        if self.doubt:
            self.since = now

    def _doubt(self, now: float, ears: Sequence[Ear], consumers: int | None) -> str | None:
        if not self.is_current(now):
            return _INTERRUPTED
        if consumers is None:
            return "the broker is away"
        if not ears:
            return "no daemon is consuming"
        if consumers > len(ears):
            return "a consumer that is no working daemon may be swallowing heartbeats"
        if now - max(ear.last_probe for ear in ears) > self.patience:
            return "probes are not coming through"
        return None

    def is_current(self, now: float) -> bool:
        return 0 <= now - self._observed_at <= self.patience

    def silence(self, last_heartbeat: float) -> float:
        """For how many seconds an agent has provably sent nothing."""
        return max(0.0, self.through - max(self.since, last_heartbeat))
