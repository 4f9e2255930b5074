from typing import Annotated

import msgspec

from moorage.agents.records import L3
from moorage.db.transaction import Transaction
from moorage.records import Json
from moorage.service.cloud import Cloud
from moorage.service.methods import listing, long_read

AboveZero = Annotated[float, msgspec.Meta(ge=1e-6, le=1e9)]


class MaintenanceEndpoint:
    """Failover and maintenance"""

    def __init__(self, cloud: Cloud) -> None:
        self._agents, self._scheduling = cloud.agents, cloud.scheduling
        self._maintenance, self._failover = cloud.maintenance, cloud.failover
        self._origins = cloud.origins
        self._is_copy = cloud.neutron_watch is not None  # of the bindings, which may be stale

    def delete_agent(self, tx: Transaction, agent_id: str) -> None:
        """Forgets an agent, and schedules its routers elsewhere."""
        agent = self._agents.get(agent_id)
        if agent.agent_type == L3:
            self._maintenance.cancel(tx, agent.host)
            self._failover.forget(tx, agent.host)
            self._scheduling.empty(tx, agent.host)
            self._origins.note_deletion(tx, agent)
        self._agents.delete(tx, agent)

    def accept_database(self, tx: Transaction, hosts: list[str] | None = None) -> list[str]:
        """Lets these agents, or all, drop the routers of another database. Gives their hosts."""
        return self._origins.accept(tx, hosts)

    @long_read
    def drain_agent(
        self, tx: Transaction, host: str, rate: AboveZero | None = None, dry_run: bool = False
    ) -> list[Json]:
        """Closes the agent and queues its moves, `rate` a second: `[{router_id, from, to}]`."""
        agent = self._agents.on_host(L3, host)
        if not dry_run:
            self._maintenance.drain(tx, agent, rate)
        return [move.view() for move in self._maintenance.plan_drain(host)]

    def cancel_drain(self, tx: Transaction, host: str) -> None:
        """Stops a drain or a restore. What has moved stays moved, and the agent stays as it is."""
        self._maintenance.cancel(tx, self._agents.on_host(L3, host).host)

    @long_read
    def restore_agent(
        self, tx: Transaction, host: str, rate: AboveZero | None = None, dry_run: bool = False
    ) -> list[Json]:
        """Opens the agent, and brings back the routers that a drain or a failover took from it."""
        agent = self._agents.on_host(L3, host)
        if not dry_run:
            self._maintenance.restore(tx, agent, rate)
        return [move.view() for move in self._maintenance.plan_restore(host)]

    @long_read
    def rebalance_routers(
        self, tx: Transaction, dry_run: bool = False, rate: AboveZero | None = None
    ) -> list[Json]:
        """`[{router_id, from, to}]`: the fewest moves that even the load, which it then queues."""
        moves = [move.view() for move in self._maintenance.plan_rebalance()]
        if (moves or self._is_copy) and not dry_run:
            self._maintenance.rebalance(tx, rate)
        return moves

    def pause_failover(self, tx: Transaction, seconds: AboveZero | None = None) -> None:
        """Holds every failover back for a while, or until it is resumed."""
        self._failover.pause(tx, seconds)

    def resume_failover(self, tx: Transaction) -> None:
        """Ends a pause, and lets skipped failovers begin again."""
        self._failover.resume(tx)

    @listing
    def show_failover(self) -> Json:
        """`{mode, paused, brake, quiet, dead: [{host, routers, waiting_for, moves}]}`"""
        return self._failover.status()
