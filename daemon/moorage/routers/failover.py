"""Moves the routers of dead agents."""

from oslo_config import cfg

from moorage.agents.hearing import Hearing
from moorage.agents.records import L3
from moorage.agents.room import Agents
from moorage.db.transaction import Transaction
from moorage.routers.room import Routers

_MOVES_PER_COMMIT = 500


class Failover:
    def __init__(self, conf: cfg.ConfigOpts, agents: Agents, routers: Routers) -> None:
        self._agents, self._routers = agents, routers
        self._is_allowed: bool = conf.allow_automatic_l3agent_failover

    def check(self, tx: Transaction, hearing: Hearing) -> None:
        bindings = self._routers.bindings
        for agent in self._agents.of_type(L3) if self._is_allowed else ():
            silence = hearing.silence(self._agents.last_heard(agent))
            if (
                not agent.alive
                and bindings.on_host[agent.host]
                and silence >= self._agents.down_time[L3]
            ):
                planner = self._routers.planner()
                moves = [
                    move
                    for router in self._routers.on_host(agent.host)
                    if (move := planner.move(router, agent.host, bindings.hosts(router.id)))
                ]
                bindings.apply(tx, moves[:_MOVES_PER_COMMIT], "failover")
