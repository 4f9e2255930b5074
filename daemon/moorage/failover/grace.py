"""Holds a failover until the current leader has proven the agent dead."""

from moorage.agents.records import Agent
from moorage.agents.registry import Agents
from moorage.agents.silence import Proof
from moorage.failover.holds import Cause, Hold

UNPROVEN = Hold(Cause.UNPROVEN, "one down time in which heartbeats could be heard")


class Grace:
    """Checks a death against the newest proof, since a stored `alive = false` may be outdated."""

    def __init__(self, agents: Agents) -> None:
        self._agents = agents
        self.proof: Proof | None = None  # from this daemon's own last check

    def hold(self, agent: Agent, now: float) -> Hold | None:
        if not self.proof or not self.proof.is_current(now):
            return UNPROVEN
        dead_before = self.proof.dead_before(self._agents.down_time[agent.agent_type])
        return UNPROVEN if self._agents.last_heard(agent) > dead_before else None
