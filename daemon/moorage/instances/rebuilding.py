"""Finishes the evacuation of an instance whose source came back, and was told to forget it.

If the rebuild under way then fails, no host has the instance. Its source is alive, so no
evacuation would try again.
"""

from msgspec.structs import replace

from moorage.agents.records import COMPUTE
from moorage.agents.registry import Agents
from moorage.db.transaction import Transaction
from moorage.instances.moves import Moves
from moorage.instances.registry import Instances
from moorage.placement.instance import Instance
from moorage.placement.relocation import NotAgain
from moorage.queues.queues import Queues, Run
from moorage.queues.records import PROGRESS, Done, Job, Outcome, Task, Wait
from moorage_rpc.exceptions import NoValidHost

_TASK = "Rebuild"
_RETRY_SECONDS = 30.0


class Rebuilding:
    """Keeps one task for each such instance, until a host has rebuilt it."""

    def __init__(self, instances: Instances, moves: Moves, agents: Agents, queues: Queues) -> None:
        self._instances, self._moves, self._agents, self._queues = instances, moves, agents, queues
        queues.register(_TASK, self._rebuild, on_skip=self._give_up)
        moves.on_end(self._note_end)

    def require(self, tx: Transaction, uuid: str) -> None:
        """Marks an instance. Call it before its source is told, since the answer may be lost."""
        instance = self._instances.get(uuid)
        if not instance.needs_rebuild:
            self._instances.put(tx, replace(instance, needs_rebuild=True))
            self._queues.add_last(tx, _queue(uuid), Job(_TASK, uuid))

    def _rebuild(self, run: Run) -> Outcome:
        instance = self._instances.records.get(run.task.target)
        if not (instance and instance.needs_rebuild):
            return Done()
        tried: list[str] = run.task.state.get("tried", [])
        if not (move := instance.move):
            if not self._agents.is_alive(COMPUTE, instance.host):
                return Wait(f"{instance.host} to return, or to be evacuated", _RETRY_SECONDS)
            why = f"its rebuild failed after {instance.host} was told to forget it"
            limits = [NotAgain(dict.fromkeys(tried, "an earlier rebuild"))]
            try:
                with run.tx.savepoint():
                    move = self._moves.begin_evacuation(run.tx, instance, None, why, limits=limits)
            except NoValidHost as error:  # the next try includes the hosts that have failed
                return Wait(f"a host to rebuild it on: {error}", _RETRY_SECONDS, {"tried": []})
        state = {"tried": sorted({*tried, move.host})}
        return Wait(f"{move.host} to rebuild it", _RETRY_SECONDS, state, PROGRESS)

    def _note_end(self, tx: Transaction, instance: Instance, failure: str | None) -> None:
        if task := self._queues.find(_queue(instance.id), Job(_TASK, instance.id)):
            self._queues.wake(tx, task.id)

    def _give_up(self, tx: Transaction, task: Task) -> None:
        if instance := self._instances.records.get(task.target):
            self._instances.put(tx, replace(instance, needs_rebuild=False))


def _queue(uuid: str) -> str:
    return f"rebuild/{uuid}"
