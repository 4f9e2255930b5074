"""Paced moves that an operator asks for: drain, restore and rebalance."""

import itertools
from collections.abc import Iterator

from moorage.agents.records import L3, Agent
from moorage.agents.room import Agents
from moorage.db.transaction import Transaction
from moorage.queues.records import Done, Job, Keep, Outcome, Wait
from moorage.queues.room import Queues, Run
from moorage.routers.bindings import DRAIN
from moorage.routers.failover import MOVES_PER_COMMIT
from moorage.routers.rebalancing import Rebalancing
from moorage.routers.records import Move
from moorage.routers.room import Routers

_REBALANCE = "rebalance"
_LOOK_AGAIN_SECONDS = 2.0
_BATCHES_A_SECOND = 10


class Maintenance:
    """Each batch is planned from the state of that moment, so a restart needs no memory."""

    def __init__(self, agents: Agents, routers: Routers, queues: Queues) -> None:
        self._agents, self._routers, self._bindings, self._queues = (
            agents,
            routers,
            routers.bindings,
            queues,
        )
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
        """Standby replicas go first, since moving one disturbs no traffic, and active ones last."""
        planner = self._routers.planner()
        order = {"standby": 0, "active": 3}
        for binding in sorted(
            self._bindings.on_host[host],
            key=lambda each: (
                order.get(each.ha_state or "", 1 if each.ha_port_id else 2),
                each.router_id,
            ),
        ):
            router = self._routers.get(binding.router_id)
            if move := planner.vacate(router, host, self._bindings.hosts(router.id)):
                yield move

    def plan_restore(self, host: str) -> Iterator[Move]:
        planner = self._routers.planner()
        for departure in sorted(
            self._bindings.departed_from[host], key=lambda each: each.router_id
        ):
            router, held = (
                self._routers.get(departure.router_id),
                self._bindings.hosts(departure.router_id),
            )
            if router.parked:
                continue
            if moves := planner.adopt(router, held, host):  # it has room, so nobody need give it up
                yield from moves
            elif held:
                source = departure.target if departure.target in held else held[-1]
                yield from filter(None, [planner.move(router, source, held, among=[host])])

    def plan_rebalance(self) -> Iterator[Move]:
        routers = ((each, self._bindings.hosts(each.id)) for each in self._routers.records.all())
        return Rebalancing(self._routers.planner(), routers).moves()

    def _start(self, tx: Transaction, queue: str, job: Job) -> None:
        self._queues.remove(
            tx,
            [
                t
                for t in self._queues.order.tasks(queue)
                if t.type in ("Drain", "Restore", "Rebalance")
            ],
        )
        self._queues.add_last(tx, queue, job)

    def _drain(self, run: Run) -> Outcome:
        host = run.task.target
        if not (left := len(self._bindings.on_host[host])):
            return Done()
        outcome = self._batch(run, self.plan_drain(host), DRAIN)
        return outcome or Wait(f"an agent that can take {left} more routers", _LOOK_AGAIN_SECONDS)

    def _restore(self, run: Run) -> Outcome:
        host = run.task.target
        if host in self._routers.quiet_hosts():
            return Wait("the agent's return", _LOOK_AGAIN_SECONDS)
        return self._batch(run, self.plan_restore(host), "restore") or Done()

    def _rebalance(self, run: Run) -> Outcome:
        return self._batch(run, self.plan_rebalance(), _REBALANCE) or Done()

    def _batch(self, run: Run, plan: Iterator[Move], reason: str) -> Outcome | None:
        """None if there was nothing to move."""
        rate = run.task.job.payload["rate"]
        size = (
            min(MOVES_PER_COMMIT, max(1, int(rate / _BATCHES_A_SECOND)))
            if rate
            else MOVES_PER_COMMIT
        )
        if not (moves := list(itertools.islice(plan, size))):
            return None
        self._bindings.apply(run.tx, moves, reason)
        return Wait(f"its pace of {rate:g} a second", len(moves) / rate) if rate else Keep()

    def _stop_if_reversed(self, tx: Transaction, old: Agent | None, new: Agent) -> None:
        if new.agent_type == L3 and old and old.admin_state_up != new.admin_state_up:
            self.cancel(tx, new.host)
