"""Reports whether this daemon can do its job, without waiting for the database or the broker."""

import time
from collections.abc import Callable, Collection

from moorage.agents.registry import Agents
from moorage.agents.silence import Doubt
from moorage.db.leadership import LEASE_SECONDS, Membership

Verdict = Callable[[], str | None]  # what is wrong, or None

_CHECK_OVERDUE_SECONDS = 20  # a change of leader may take 15
# An unknown consumer, a stalled peer or Neutron's outage is no fault of the leader's.
_LEADERS_DOUBTS = (Doubt.BROKER_AWAY, Doubt.NO_CONSUMER, Doubt.PROBES_LATE, Doubt.REPEATED_OUTAGES)


class Health:
    def __init__(
        self,
        membership: Membership,
        agents: Agents,
        checks: Collection[str],
        parts: Collection[tuple[str, Verdict]],
    ) -> None:
        """`checks` names the periodic checks that the leader should be making."""
        self._membership, self._agents, self._parts = membership, agents, parts
        self._renewed_at = float("-inf")
        self._good_until = dict.fromkeys(checks, float("-inf"))
        self._failover_problem: str | None = None

    def note_renewal(self) -> None:
        """Updates the report after a renewal is committed. The store must be held."""
        self._renewed_at, now = time.monotonic(), self._membership.store.now
        self._failover_problem = None
        for name in self._good_until:
            if proof := self._agents.proofs.get(name):
                seconds_left = proof.checked_at + proof.interval + _CHECK_OVERDUE_SECONDS - now
                self._good_until[name] = self._renewed_at + seconds_left
                if (doubt := self._agents.obstacle(proof)) and self._is_to_blame(doubt):
                    self._failover_problem = f"no death can be proven: {doubt.describe()}"

    def _is_to_blame(self, doubt: Doubt) -> bool:
        has_stalled = doubt == Doubt.REPEATED_PAUSES and not self._membership.has_peers()
        return self._membership.leads() and (has_stalled or doubt in _LEADERS_DOUBTS)

    def problems(self) -> dict[str, str | None]:
        """Returns each part's problem, or None for a healthy part."""
        now = time.monotonic()
        is_away = now - self._renewed_at > LEASE_SECONDS
        late = [name for name, good_until in self._good_until.items() if now > good_until]
        problems: dict[str, str | None] = {}
        for part, verdict in self._parts:
            problems[part] = problems.get(part) or verdict()
        return problems | {
            "database": f"no commit in the last {LEASE_SECONDS:g} s" if is_away else None,
            "periodic_check": f"no leader has checked {' or '.join(late)} lately" if late else None,
            "failover": self._failover_problem,
        }
