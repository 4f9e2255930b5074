"""The interface through which evacuation learns which compute hosts are dead."""

from collections import Counter
from collections.abc import Collection, Generator, Iterable
from typing import Any, NamedTuple, Protocol

from moorage.failover.holds import Hold
from moorage.queues.queues import Run, Work
from moorage.records import Json

FENCED = "fenced by moorage"  # the reason for which such a host is disabled


class Standing(NamedTuple):
    """How a compute host counts for the brake."""

    host: str
    zone: str
    is_open: bool
    is_quiet: bool  # it is dead, or has been silent for half the down time
    is_fenced: bool


class Watch(Protocol):
    """The state of the compute hosts: that of moorage's agents, or of a mode's services."""

    down_time: float

    def dead_hosts(self) -> Collection[str]:
        """Names the dead hosts that have instances."""

    def doubt(self, host: str, now: float) -> Hold | None:
        """Returns a hold unless this leader has proven the host's silence."""

    def last_heard(self, host: str) -> float: ...

    def standings(self) -> Iterable[Standing]: ...

    def describe(self, host: str) -> Json:
        """Returns the host's agent, as a fence hook gets it."""

    def mark_fenced(self, run: Run, host: str) -> Generator[Work, Any, None]:
        """Disables a host that has been switched off, until an operator enables it."""


def braked_hosts(
    standings: Iterable[Standing], dead: Collection[str], share: float
) -> dict[str, str]:
    """Returns the zone of each dead host that is in one where too many hosts look dead.

    A fenced host counts as open and dead, so that the brake also stops a rolling failure. So does
    a disabled one that is about to be fenced.
    """
    counted = [s for s in standings if s.is_open or s.is_fenced or s.host in dead]
    hosts = Counter(each.zone for each in counted)
    down = Counter(each.zone for each in counted if each.is_quiet or each.is_fenced)
    braked = {zone for zone, count in down.items() if count > max(1, share * hosts[zone])}
    return {each.host: each.zone for each in counted if each.host in dead and each.zone in braked}
