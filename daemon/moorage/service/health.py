"""Whether this daemon can do its job, answered without waiting for what may be hanging."""

import time
from collections.abc import Callable, Collection

from moorage.db.leadership import LEASE_SECONDS, Membership

_CHECK_PATIENCE_SECONDS = 20  # a change of leader may take 15


class Health:
    def __init__(
        self,
        membership: Membership,
        checks: Collection[str],
        broker_problem: Callable[[], str | None],
    ) -> None:
        """`checks` names the periodic checks that the leader should be making."""
        self._membership, self._broker_problem = membership, broker_problem
        self._renewed_at = float("-inf")
        self._good_until = dict.fromkeys(checks, float("-inf"))

    def note_renewal(self) -> None:
        """Called once the lease's renewal is committed. The store must be held."""
        self._renewed_at = time.monotonic()
        offset, leader = self._renewed_at - self._membership.store.now, self._membership.leader()
        for name in self._good_until:
            if check := leader and leader.checks.get(name):
                good_until = check.at + check.interval + _CHECK_PATIENCE_SECONDS + offset
                # A daemon that leads again still has the checks of its earlier term.
                self._good_until[name] = max(good_until, self._good_until[name])

    def problems(self) -> dict[str, str | None]:
        """By part: what is wrong, or None."""
        now = time.monotonic()
        is_away = now - self._renewed_at > LEASE_SECONDS
        late = [name for name, good_until in self._good_until.items() if now > good_until]
        return {
            "broker": self._broker_problem(),
            "database": f"no commit in the last {LEASE_SECONDS:g} s" if is_away else None,
            "periodic_check": f"no leader has checked {' or '.join(late)} lately" if late else None,
        }
