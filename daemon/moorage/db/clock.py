"""Derives a steady clock from the database server's clock, which an operator or NTP may step.

Leases, silence and waits are measured on the steady clock. Each commit stores its own steady time
and the skew, which is the server's clock minus the steady one, so that all daemons agree.
"""

from typing import NamedTuple

_STEP_SECONDS = 2.0  # a smaller disagreement is drift, or a difference between a cluster's nodes


class Reading(NamedTuple):
    now: float
    skew: float
    asked_at: float  # this and the next by this machine's monotonic clock
    answered_at: float


def read(
    server_time: float,
    last_commit: tuple[float, float],
    previous: Reading | None,
    asked_at: float,
    answered_at: float,
) -> Reading:
    """Returns the steady time. `last_commit` has the time and skew that the last commit stored."""
    committed_at, skew = last_commit
    now, earliest, latest = server_time - skew, committed_at, float("inf")
    if previous:
        earliest = max(earliest, previous.now + asked_at - previous.answered_at)
        latest = max(earliest, previous.now + answered_at - previous.asked_at)
    if not earliest - _STEP_SECONDS <= now <= latest + _STEP_SECONDS:
        now, skew = earliest, server_time - earliest
    return Reading(max(now, committed_at), skew, asked_at, answered_at)
