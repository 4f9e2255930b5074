"""The back end for moorage's own instances."""

import functools
from collections.abc import Collection, Iterator

from oslo_config import cfg

from moorage import request_ids
from moorage.agents.records import COMPUTE
from moorage.agents.registry import Agents
from moorage.db.store import Store, retried_on_conflict
from moorage.db.transaction import Transaction
from moorage.instances.moves import Moves
from moorage.instances.registry import Instances
from moorage.placement.instance import Instance
from moorage.placement.inventory import Placement
from moorage.planning import planner
from moorage.planning.goals import Proposal
from moorage.planning.needs import Needs, Stay, kept_needs
from moorage.plans.backend import Ends, Order
from moorage.plans.records import Step
from moorage.plans.steps import Steps
from moorage_rpc.exceptions import MoveConflict


class OwnInstances:
    """See `Backend`. Each step is one move, which an agent or the caller makes."""

    def __init__(
        self,
        store: Store,
        conf: cfg.ConfigOpts,
        placement: Placement,
        instances: Instances,
        moves: Moves,
        agents: Agents,
        steps: Steps,
    ) -> None:
        self._store, self._placement, self._cluster = store, placement, placement.cluster
        self._instances, self._moves, self._agents, self._steps = instances, moves, agents, steps
        self._rest_time: float = conf.moves.rest_time
        moves.on_end(self._note_end)

    def propose(self, order: Order) -> Proposal:
        return self._store.on_snapshot(functools.partial(self._plan, order))

    @retried_on_conflict
    def close(self, hosts: Collection[str], reason: str) -> None:
        request_id = request_ids.current.get()
        with self._store.writing() as tx:
            tx.request_id = request_id
            for host in hosts:
                if self.is_open(host, tx.now):
                    self._placement.update_host(tx, host, True, reason)

    def is_deleted(self, host: str) -> bool:
        return not self._cluster.nodes(host)

    def is_open(self, host: str, closed_at: float) -> bool:
        return not ((switch := self._cluster.switches.get(host)) and switch.is_disabled)

    def is_in_use(self, host: str) -> bool:
        nodes = self._cluster.nodes(host)
        return any(node.instances or self._cluster.instances_on(node.id) for node in nodes)

    def under_way(self, steps: Collection[Step]) -> Iterator[Ends]:
        """Counts the callers' moves too, but none that may last for long without any work."""
        for instance in self._instances.moving.values():
            move = instance.move
            assert move is not None
            worker = move.host if move.is_evacuation else instance.host
            is_idle = instance.is_in_doubt or self._has_dead_agent(worker)
            if not (is_idle or instance.is_resizing_in_place):
                yield Ends(instance.id, instance.host, move.host)

    def begin(self, tx: Transaction, step: Step, why: str) -> None:
        instance = self._instances.get(step.instance)
        if instance.move or instance.host != step.source or instance.state == "missing":
            raise MoveConflict(f"It has left {step.source}, or is moving already")
        if stay := self._why_busy(instance, step.is_evacuation):
            raise MoveConflict(stay.reason)
        if not self._instances.request_of(instance).owner.movable:
            raise MoveConflict("It is not movable")
        if step.is_evacuation:
            self._moves.begin_evacuation(tx, instance, step.target, why, step.fenced_at)
        else:
            self._moves.begin(tx, instance, step.target, None, why)

    def _plan(self, order: Order) -> Proposal:
        of_request = kept_needs(self._cluster, self._instances.request_of)
        rested_since, able = self._store.now - self._rest_time, self._moves.able_to_evacuate()
        for_evacuation = functools.cache(lambda needs: Needs(needs.request, [*needs.limits, able]))

        def needs_of(instance: Instance) -> Needs | Stay:
            needs = self._why_busy(instance, order.is_evacuation) or of_request(instance)
            is_limited = order.is_evacuation and isinstance(needs, Needs)
            return for_evacuation(needs) if is_limited else needs

        def is_resting(instance: Instance) -> bool:
            return bool(instance.last_move and instance.last_move.at > rested_since)

        restricted = order.restrict(needs_of, is_resting)
        scheduler = self._placement.scheduler
        return planner.plan(scheduler, self._cluster, order.goal, restricted, order.seconds)

    def _why_busy(self, instance: Instance, is_evacuation: bool) -> Stay | None:
        if self._instances.owner.is_busy(instance.id):
            return Stay("Its server is being changed.", is_brief=True)
        if not is_evacuation and self._has_dead_agent(instance.host):
            return Stay(f"The compute agent on {instance.host} is dead.")
        return None

    def _has_dead_agent(self, host: str) -> bool:
        agent = self._agents.find(COMPUTE, host)
        return bool(agent and agent.configurations.moves and not agent.alive)

    def _note_end(self, tx: Transaction, instance: Instance, failure: str | None) -> None:
        self._steps.end(tx, instance.id, "failed" if failure else "done", failure)
