"""The RPC methods for plans."""

from typing import Any

from moorage.components import Components
from moorage.db.transaction import Transaction
from moorage.messaging.methods import listing, slow_write
from moorage.placement.request import Flavor
from moorage.planning.goals import Goal, Rebalancing
from moorage.plans.backend import Order
from moorage.records import Count, Json, Name
from moorage_rpc.exceptions import InvalidRequest


class PlansEndpoint:
    """Plans"""

    def __init__(self, components: Components) -> None:
        self._plans, self._steps = components.plans, components.steps
        self._seconds: float = components.conf.moves.planning_time

    @slow_write
    def drain_hosts(
        self, hosts: list[Name], max_moves: Count | None = None, dry_run: bool = False
    ) -> Any:
        """Disables hosts, and starts a plan that empties them. With `dry_run`, nothing changes.

        Returns `{plan_id, moves: [{instance, from, to}], before, after, bound, left, memory_use}`.
        """
        goal = _goal("drain", max_moves, tuple(dict.fromkeys(hosts)))
        if not dry_run:
            self._steps.backend.close(goal.hosts, "drained")
        return self._propose(goal, dry_run)

    @slow_write
    def rebalance_instances(
        self,
        goal: Rebalancing,
        max_moves: Count,
        flavor: Flavor | None = None,
        dry_run: bool = False,
    ) -> Any:
        """Starts a plan to consolidate, to balance, or to make room for a flavor.

        Returns what `drain_hosts` does.
        """
        return self._propose(_goal(goal, max_moves, (), flavor), dry_run)

    def list_plans(self) -> list[Json]:
        """Lists the running and the recent plans, oldest first.

        Returns `[{plan_id, goal, hosts, state, reason, created_at, before, after, bound, counts}]`.
        """
        return list(map(self._plans.summary, self._plans.by_age()))

    @listing
    def show_plan(self, plan_id: str) -> Json:
        """Gives a plan as it is listed, with `left`, and `moves` with the `state` of each."""
        return self._plans.show(self._plans.get(plan_id))

    def cancel_plan(self, tx: Transaction, plan_id: str) -> None:
        """Begins no further move of a plan. It undoes none, and enables no host."""
        self._plans.cancel(tx, self._plans.get(plan_id), "it was cancelled")

    def _propose(self, goal: Goal, dry_run: bool) -> Any:
        proposal = self._steps.backend.propose(Order(goal, self._seconds))
        return proposal.view() if dry_run else lambda tx: self._plans.start(tx, goal, proposal)


def _goal(*fields: Any) -> Goal:
    try:
        return Goal(*fields)
    except ValueError as error:
        raise InvalidRequest(str(error)) from None
