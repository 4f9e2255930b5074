"""The RPC methods for failover and for the maintenance of agents."""

from typing import Annotated

import msgspec

from moorage.agents.records import L3
from moorage.components import Components
from moorage.db.transaction import Transaction
from moorage.messaging.methods import listing, long_read
from moorage.records import Json

AboveZero = Annotated[float, msgspec.Meta(ge=1e-6, le=1e9)]


class MaintenanceEndpoint:
    """Failover and maintenance"""

    def __init__(self, components: Components) -> None:
        self._agents, self._scheduling = components.agents, components.scheduling
        self._maintenance, self._failover = components.maintenance, components.failover
        self._origins = components.origins
        self._routers, self._pause = components.routers, components.pause
        self._placement, self._evacuation = components.placement, components.evacuation

    def delete_agent(self, tx: Transaction, agent_id: str) -> None:
        """Deletes an agent, and schedules its routers elsewhere. A dead host stays down."""
        agent = self._agents.get(agent_id)
        if agent.agent_type == L3:
            self._maintenance.cancel(tx, agent.host)
            self._failover.forget(tx, agent.host)
            self._scheduling.empty(tx, agent.host)
            self._origins.note_deletion(tx, agent)
        else:
            self._placement.keep_closed(tx, agent)
        self._agents.delete(tx, agent)

    def accept_database(self, tx: Transaction, hosts: list[str] | None = None) -> list[str]:
        """Lets held agents (by default all) sync with this database. Returns their hosts.

        They then remove the routers that this database lacks.
        """
        return self._origins.accept(tx, hosts)

    @long_read
    def drain_agent(
        self, tx: Transaction, host: str, rate: AboveZero | None = None, dry_run: bool = False
    ) -> list[Json]:
        """Closes an agent, and queues the moves of its routers, at most `rate` a second.

        Returns the planned moves, `[{router_id, from, to}]`. With `dry_run`, nothing changes.
        """
        agent = self._agents.on_host(L3, host)
        if not dry_run:
            self._maintenance.drain(tx, agent, rate)
        return [move.view() for move in self._maintenance.plan_drain(host)]

    def cancel_drain(self, tx: Transaction, host: str) -> None:
        """Stops a drain or a restore. It undoes no move, and does not open or close the agent."""
        self._maintenance.cancel(tx, self._agents.on_host(L3, host).host)

    @long_read
    def restore_agent(
        self, tx: Transaction, host: str, rate: AboveZero | None = None, dry_run: bool = False
    ) -> list[Json]:
        """Opens an agent, and moves back the routers that a drain or a failover took from it.

        Returns the planned moves, as `drain_agent` does.
        """
        agent = self._agents.on_host(L3, host)
        if not dry_run:
            self._maintenance.restore(tx, agent, rate)
        return [move.view() for move in self._maintenance.plan_restore(host)]

    @long_read
    def rebalance_routers(
        self, tx: Transaction, dry_run: bool = False, rate: AboveZero | None = None
    ) -> list[Json]:
        """Queues the fewest moves that even the load. Returns them, as `drain_agent` does."""
        moves = [move.view() for move in self._maintenance.plan_rebalance()]
        if (moves or self._routers.are_mirrored) and not dry_run:
            self._maintenance.rebalance(tx, rate)
        return moves

    def pause_failover(self, tx: Transaction, seconds: AboveZero | None = None) -> None:
        """Pauses all failover and evacuation for `seconds`, or else until it is resumed."""
        self._pause.begin(tx, seconds)

    def resume_failover(self, tx: Transaction) -> None:
        """Ends a pause, and lets skipped failovers begin again."""
        self._pause.end(tx)

    @listing
    def show_failover(self) -> Json:
        """Shows the state of failover, and the moves that are planned for each dead agent.

        Returns `{mode, paused, brake, quiet, dead: [{host, routers, waiting_for, moves}]}`. `quiet`
        lists the hosts whose agents are dead, or silent for half the down time. `evacuation`
        has `{mode, dead: [{host, waiting_for}]}`, for the dead hosts that have instances.
        """
        holds = self._evacuation.holds().items()
        dead = [{"host": host, "waiting_for": hold and hold.waiting_for} for host, hold in holds]
        evacuation = {"mode": self._evacuation.mode, "dead": dead}
        return self._failover.status() | {"evacuation": evacuation}
