"""The task that has a compute agent carry out a move: the source's or, for an evacuation, the
target's.
"""

import functools

from msgspec.structs import replace

from moorage.agents.compute import Compute
from moorage.agents.records import COMPUTE
from moorage.agents.registry import Agents
from moorage.db.transaction import Transaction
from moorage.failover.grace import Grace
from moorage.instances.forgetting import Forgetting
from moorage.instances.moves import TASK_TYPE, Moves
from moorage.instances.registry import Instances
from moorage.placement.instance import Instance, Move
from moorage.queues.queues import Queues, Run, Steps, Work
from moorage.queues.records import Done, Task, Wait
from moorage.records import Json, plain
from moorage_rpc.exceptions import ComputeAgentFailed, OutcomeUnknown

_DEAD_AGENT_POLL_SECONDS = 5.0
_GRACE_POLL_SECONDS = 1.0


class Migrations:
    """Calls the agent until it gives an answer that says where the instance is."""

    def __init__(
        self,
        instances: Instances,
        moves: Moves,
        forgetting: Forgetting,
        agents: Agents,
        grace: Grace,
        queues: Queues,
        compute: Compute,
    ) -> None:
        self._instances, self._moves, self._forgetting = instances, moves, forgetting
        self._agents, self._grace, self._compute = agents, grace, compute
        queues.register(TASK_TYPE, self._carry_out, on_skip=self._leave_to_operator)

    def _carry_out(self, run: Run) -> Steps:
        if not (found := self._moving(run.task)):
            return Done()
        instance, move = found
        if move.error:
            return _await_report(instance, move.error)
        steps = self._evacuate if move.is_evacuation else self._migrate
        return (yield from steps(run, instance, move))

    def _migrate(self, run: Run, instance: Instance, move: Move) -> Steps:
        if wait := self._wait_for_agent(instance.host):
            return wait
        given = self._count_call(run.tx, instance, move)
        call = functools.partial(self._compute.migrate, instance.host, given, move.host)
        return (yield from self._ask(run, move, call, f"the agent on {instance.host} has moved it"))

    def _evacuate(self, run: Run, instance: Instance, move: Move) -> Steps:
        if why := self._why_fence_is_old(run.tx, instance, move):
            self._moves.end(run.tx, instance, False, why, by_task=True)
            return Done()
        if wait := self._wait_for_agent(move.host) or self._wait_for_source(run.tx, instance, move):
            return wait
        given, forget = self._count_call(run.tx, instance, move), None
        # A source that is back may have started the instance again, which must not run twice.
        if self._agents.is_alive(COMPUTE, instance.host):
            forget = self._forgetting.call_for(run.tx, instance.host, instance.id)

        def call() -> None:
            if forget:
                try:
                    forget()
                except ComputeAgentFailed as error:
                    raise OutcomeUnknown(str(error)) from None
            self._compute.evacuate(move.host, given)

        return (yield from self._ask(run, move, call, f"the agent on {move.host} has rebuilt it"))

    def _ask(self, run: Run, move: Move, call: Work, success: str) -> Steps:
        """Makes the call, and ends the move if the answer allows. `move` is as before the call."""
        is_repeat, failure = move.calls > 0, None
        try:
            yield call
        except ComputeAgentFailed as error:
            failure = str(error)
        except OutcomeUnknown as error:
            raise OutcomeUnknown(f"{error}. The call will be repeated") from None
        if found := self._moving(run.task):
            instance, move = found
            # After an earlier call, the error may only mean that the instance has left already.
            if failure and is_repeat:
                self._change(run.tx, instance, replace(move, error=failure))
                return _await_report(instance, failure)
            self._moves.end(run.tx, instance, not failure, failure or success, by_task=True)
        return Done()

    def _wait_for_agent(self, host: str) -> Wait | None:
        if self._agents.is_alive(COMPUTE, host):
            return None
        return Wait(f"the dead compute agent on {host}", _DEAD_AGENT_POLL_SECONDS)

    def _wait_for_source(self, tx: Transaction, instance: Instance, move: Move) -> Wait | None:
        """Returns a wait if the source may be running the instance, and cannot be asked now."""
        agent = self._agents.find(COMPUTE, instance.host)
        if not agent or agent.alive:
            return None
        if self._agents.last_heard(agent) > move.fenced_at:
            silent = f"{instance.host}, which has reported since its fence and is silent again"
            return Wait(f"{silent}, or an operator to end the move", _DEAD_AGENT_POLL_SECONDS)
        hold = self._grace.hold(agent, tx.now)
        return Wait(hold.waiting_for, _GRACE_POLL_SECONDS) if hold else None

    def _why_fence_is_old(self, tx: Transaction, instance: Instance, move: Move) -> str | None:
        """Says why a rebuild that has not been asked for yet must not begin."""
        if move.calls:
            return None
        if self._agents.is_alive(COMPUTE, instance.host):
            return None if instance.needs_rebuild else f"{instance.host} is back"
        is_old = tx.now - move.fenced_at > self._agents.down_time[COMPUTE]
        return f"the fence of {instance.host} is too old" if is_old else None

    def _moving(self, task: Task) -> tuple[Instance, Move] | None:
        instance = self._instances.records.get(task.target)
        if instance and instance.move and instance.move.id == task.job.payload["move_id"]:
            return instance, instance.move
        return None

    def _change(self, tx: Transaction, instance: Instance, move: Move) -> None:
        self._instances.put(tx, replace(instance, move=move))

    def _count_call(self, tx: Transaction, instance: Instance, move: Move) -> Json:
        """Records that a call is about to be made. Returns the instance as the agent gets it."""
        kept = self._instances.request_of(instance)
        given = self._instances.view(instance)
        given |= {"flavor": plain(move.flavor or kept.flavor), "image": plain(kept.image)}
        self._change(tx, instance, replace(move, calls=move.calls + 1))
        return given | self._instances.owner.server_fields_of(instance.id)

    def _leave_to_operator(self, tx: Transaction, task: Task) -> None:
        """Keeps both hosts held. A report, `confirm_move` or `revert_move` then ends the move."""
        if found := self._moving(task):
            self._change(tx, found[0], replace(found[1], is_by_agent=False))


def _await_report(instance: Instance, error: str) -> Wait:
    return Wait(f"a report that shows where {instance.id} is, after a repeated call: {error}")
