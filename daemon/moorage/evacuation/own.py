"""Watches the hosts of moorage's own compute agents."""

from collections.abc import Generator, Iterator
from typing import Any

from moorage.agents.records import COMPUTE
from moorage.agents.registry import Agents
from moorage.agents.silence import Proof
from moorage.db.store import Store
from moorage.evacuation.watch import FENCED, Standing
from moorage.failover.grace import Grace
from moorage.failover.holds import Hold
from moorage.placement.filters.aggregates import zones
from moorage.placement.inventory import Placement
from moorage.queues.queues import Run, Work
from moorage.records import Json


class AgentWatch:
    """See `Watch`. It proves silence as the failover of routers does."""

    def __init__(self, store: Store, agents: Agents, placement: Placement, grace: Grace) -> None:
        self._store, self._agents, self._placement = store, agents, placement
        self._cluster, self._grace = placement.cluster, grace
        self._dead = agents.records.index(
            lambda a: (a.agent_type == COMPUTE and not a.alive) or None
        )
        self.down_time = agents.down_time[COMPUTE]

    def note_proof(self, proof: Proof) -> None:
        self._grace.proof = proof

    def dead_hosts(self) -> set[str]:
        nodes = (node for agent in self._dead[True] for node in self._cluster.nodes(agent.host))
        held = ((node, self._cluster.instances_on(node.id).values()) for node in nodes)
        return {node.host for node, found in held if any(i.host == node.host for i in found)}

    def doubt(self, host: str, now: float) -> Hold | None:
        return self._grace.hold(self._agents.on_host(COMPUTE, host), now)

    def last_heard(self, host: str) -> float:
        return self._agents.last_heard(self._agents.on_host(COMPUTE, host))

    def standings(self) -> Iterator[Standing]:
        cluster, quiet_since = self._cluster, self._store.now - self.down_time / 2
        default_zone = self._placement.scheduler.policy.default_zone
        for agent in self._agents.of_type(COMPUTE):
            for node in cluster.nodes(agent.host)[:1]:
                switch = cluster.switches.get(agent.host)
                yield Standing(
                    agent.host,
                    min(zones(cluster.metadata(node), default_zone)),
                    agent.admin_state_up and not (switch or node.disabled or node.forced_down),
                    not agent.alive or self._agents.last_heard(agent) < quiet_since,
                    bool(switch and switch.is_fenced),
                )

    def describe(self, host: str) -> Json:
        return self._agents.view(self._agents.on_host(COMPUTE, host))

    def mark_fenced(self, run: Run, host: str) -> Generator[Work, Any, None]:
        switch = self._cluster.switches.get(host)
        self._placement.update_host(
            run.tx, host, True, None if switch and switch.reason else FENCED
        )
        self._placement.set_switch(run.tx, host, is_fenced=True)
        yield from ()
