"""The moves that an operator asks for: drain, restore and rebalance."""

import itertools
from collections.abc import Iterator

from moorage.agents.records import L3, Agent
from moorage.agents.registry import Agents
from moorage.db.transaction import Transaction
from moorage.queues.queues import Queues, Run, Steps
from moorage.queues.records import Done, Job, Keep, Outcome, Wait
from moorage.records import joined
from moorage.routers.bindings import DRAIN
from moorage.routers.move_order import MoveOrders
from moorage.routers.queries import Routers
from moorage.routers.rebalancing import Rebalancing
from moorage.routers.records import Move, Router

_REBALANCE = "rebalance"
_RETRY_SECONDS = 2.0
_BATCHES_PER_SECOND = 10


class Maintenance:
    """Runs these as tasks. Each batch is planned afresh, so a restart loses nothing."""

    def __init__(self, agents: Agents, routers: Routers, queues: Queues) -> None:
        self._agents, self._routers, self._queues = agents, routers, queues
        self._bindings = routers.bindings
        self._bound_order = MoveOrders(routers, self._rank)
        self._departed_order = MoveOrders(routers, of_departures=True)
        queues.register("Drain", self._drain)
        queues.register("Restore", self._restore)
        queues.register("Rebalance", self._rebalance)
        agents.on_change(self._stop_if_reversed)

    def drain(self, tx: Transaction, agent: Agent, rate: float | None) -> None:
        self._agents.change(tx, agent, admin_state_up=False)
        self._start(tx, f"drain/{agent.host}", Job("Drain", agent.host, {"rate": rate}))

    def restore(self, tx: Transaction, agent: Agent, rate: float | None) -> None:
        self._agents.change(tx, agent, admin_state_up=True)
        self._start(tx, f"drain/{agent.host}", Job("Restore", agent.host, {"rate": rate}))

    def cancel(self, tx: Transaction, host: str) -> None:
        self._queues.remove(tx, self._queues.order.tasks(f"drain/{host}"))

    def rebalance(self, tx: Transaction, rate: float | None) -> None:
        self._start(tx, _REBALANCE, Job("Rebalance", payload={"rate": rate}))

    def plan_drain(self, host: str) -> Iterator[Move]:
        planner = self._routers.planner()
        yield from self._bound_order.moves(
            host, planner, planner.vacate, self._routers.mover.is_free
        )

    def plan_restore(self, host: str) -> Iterator[Move]:
        planner = self._routers.planner(opened=host)

        def bring_back(router: Router, host: str, bound: list[str]) -> Move | None:
            if router.is_manually_unbound:
                return None
            if moves := planner.adopt(router, bound, host):  # it lacks a binding: just add one
                return moves[0]
            if not bound:
                return None
            went_to = self._bindings.departures.by_id[joined(host, router.id)].target
            return planner.move(router, went_to if went_to in bound else bound[-1], bound, [host])

        yield from self._departed_order.moves(
            host, planner, bring_back, self._routers.mover.is_free
        )

    def plan_rebalance(self) -> Iterator[Move]:
        return Rebalancing(self._routers, self._bound_order, self._routers.mover.is_free).moves()

    def _rank(self, router: Router, host: str) -> int:
        """Ranks standby replicas first, as moving them cuts no traffic, and active ones last."""
        state = self._bindings.records.by_id[joined(router.id, host)].ha_state
        return {"standby": 0, "active": 3}.get(state or "", 1 if router.ha else 2)

    def _start(self, tx: Transaction, queue: str, job: Job) -> None:
        tasks = self._queues.order.tasks(queue)
        self._queues.remove(tx, [t for t in tasks if t.type in ("Drain", "Restore", "Rebalance")])
        self._queues.add_last(tx, queue, job)

    def _drain(self, run: Run) -> Steps:
        host = run.task.target
        yield from self._routers.mover.refresh(run, [host])
        if outcome := self._batch(run, self.plan_drain(host), DRAIN):
            return outcome
        if left := len(self._bindings.on_host[host]):
            ids = (each.router_id for each in self._bindings.on_host[host])
            is_resting = not any(map(self._routers.mover.is_free, ids))
            lack = "a cool-down to end, to move" if is_resting else "an agent that can take"
            return Wait(f"{lack} {left} more routers", _RETRY_SECONDS)
        return (yield from self._routers.mover.finish_drain(run, host))

    def _restore(self, run: Run) -> Outcome:
        host = run.task.target
        if host in self._routers.suspect_hosts():
            return Wait("the agent's return", _RETRY_SECONDS)
        return self._batch(run, self.plan_restore(host), "restore") or Done()

    def _rebalance(self, run: Run) -> Steps:
        yield from self._routers.mover.refresh(
            run, [agent.host for agent in self._agents.of_type(L3)]
        )
        return self._batch(run, self.plan_rebalance(), _REBALANCE) or Done()

    def _batch(self, run: Run, plan: Iterator[Move], reason: str) -> Outcome | None:
        """Starts the next moves. Returns None if none is left to start or to wait for."""
        rate, size = run.task.job.payload["rate"], self._routers.mover.free_slots(run)
        if rate:
            size = min(size, max(1, int(rate / _BATCHES_PER_SECOND)))
        if not (moves := list(itertools.islice(plan, size))):
            return self._routers.mover.unfinished(run)
        self._routers.mover.start(run, moves, reason)
        return Wait(f"its pace of {rate:g} a second", len(moves) / rate) if rate else Keep()

    def _stop_if_reversed(self, tx: Transaction, old: Agent | None, new: Agent) -> None:
        if new.agent_type == L3 and old and old.admin_state_up != new.admin_state_up:
            self.cancel(tx, new.host)
