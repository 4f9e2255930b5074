"""Has a host's agent forget the instances that left it while it was dead, once it is back."""

import functools

from moorage.agents.compute import Compute
from moorage.agents.records import COMPUTE, Agent
from moorage.agents.registry import Agents
from moorage.db.transaction import Transaction
from moorage.instances.moves import RELEASED, Moves
from moorage.instances.rebuilding import Rebuilding
from moorage.placement.instance import Instance
from moorage.placement.inventory import Placement
from moorage.queues.queues import Queues, Run, Steps, Work
from moorage.queues.records import Done, Job, Task

_TASK = "ForgetInstances"


class Forgetting:
    """Keeps those instances in the host's switch, which closes the host until they are gone."""

    def __init__(
        self,
        placement: Placement,
        moves: Moves,
        rebuilding: Rebuilding,
        agents: Agents,
        queues: Queues,
        compute: Compute,
    ) -> None:
        self._placement, self._rebuilding, self._agents = placement, rebuilding, agents
        self._queues, self._compute = queues, compute
        queues.register(_TASK, self._forget, on_skip=self._give_up)
        moves.on_end(self._note_departure)
        agents.on_change(self._note_return)

    def call_for(self, tx: Transaction, host: str, uuid: str) -> Work:
        """Returns the call that has a host forget an instance, to be made once `tx` is committed.

        If another host has been asked to rebuild the instance, a rebuild must now succeed.
        """
        if _is_being_rebuilt(self._placement.instances.get(uuid), host):
            self._rebuilding.require(tx, uuid)
        return functools.partial(self._compute.forget, host, uuid)

    def _unforgotten(self, host: str) -> tuple[str, ...]:
        switch = self._placement.cluster.switches.get(host)
        return switch.unforgotten if switch else ()

    def _note_departure(self, tx: Transaction, instance: Instance, failure: str | None) -> None:
        if host := self._host_with_remains(instance, failure):
            self._add(tx, host, [instance.id])

    def _add(self, tx: Transaction, host: str, uuids: list[str]) -> None:
        if uuids:
            unforgotten = tuple(dict.fromkeys([*self._unforgotten(host), *uuids]))
            self._placement.set_switch(tx, host, unforgotten=unforgotten)
        self._queue_if_due(tx, host)

    def _host_with_remains(self, instance: Instance, failure: str | None) -> str | None:
        """Returns the host that a move has freed, if that may still start the instance."""
        move = instance.move
        assert move is not None
        freed = instance.host if failure in (None, RELEASED) else move.host
        if move.is_evacuation and freed == instance.host:
            return freed
        agent = self._agents.find(COMPUTE, freed)
        if not agent or agent.alive or move.host == instance.host:
            return None
        switch = self._placement.cluster.switches.get(freed)
        may_have_rebuilt = move.is_evacuation and move.calls
        return freed if may_have_rebuilt or (switch and switch.is_fenced) else None

    def _note_return(self, tx: Transaction, old: Agent | None, new: Agent) -> None:
        if new.agent_type == COMPUTE and new.alive:
            cluster = self._placement.cluster
            nodes = cluster.nodes(new.host)
            held = (each for node in nodes for each in cluster.instances_on(node.id).values())
            leaving = [each.id for each in held if _is_being_rebuilt(each, new.host)]
            self._add(tx, new.host, leaving)

    def _is_due(self, host: str) -> bool:
        return self._agents.is_alive(COMPUTE, host) and bool(self._unforgotten(host))

    def _queue_if_due(self, tx: Transaction, host: str) -> None:
        if self._is_due(host):
            task = self._queues.add_last(tx, f"forget/{host}", Job(_TASK, host))
            self._queues.retry(tx, task)

    def _forget(self, run: Run) -> Steps:
        host = run.task.target
        while self._is_due(host):
            uuid = self._unforgotten(host)[0]
            instance = self._placement.instances.get(uuid)
            is_here_again = instance and instance.host == host and instance.held_nodes
            if not is_here_again or _is_being_rebuilt(instance, host):
                yield self.call_for(run.tx, host, uuid)
            rest = tuple(each for each in self._unforgotten(host) if each != uuid)
            self._placement.set_switch(run.tx, host, unforgotten=rest)
        return Done()

    def _give_up(self, tx: Transaction, task: Task) -> None:
        self._placement.set_switch(tx, task.target, unforgotten=())


def _is_being_rebuilt(instance: Instance | None, source: str) -> bool:
    """Says whether another host has been asked to rebuild an instance of this one."""
    move = instance.move if instance and instance.host == source else None
    return bool(move and move.is_evacuation and move.calls)
