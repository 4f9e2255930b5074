"""The task that has Nova move one server, and follows the migration to its end."""

import functools
from collections.abc import Callable

from msgspec.structs import replace
from oslo_config import cfg

from moorage.db.transaction import Transaction
from moorage.openstack.nova.moves import rules
from moorage.openstack.nova.moves.api import ComputeApi
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.openstack.nova.spec import Cell, Destination, read_stored
from moorage.openstack.nova.view import catalog
from moorage.openstack.nova.view.servers import NovaServers
from moorage.planning.needs import Stay
from moorage.plans.records import Step, StepState
from moorage.plans.steps import Steps
from moorage.queues import queues
from moorage.queues.records import PROGRESS, Done, Job, Task, Wait
from moorage.records import Json
from moorage_rpc.exceptions import CloudUnreachable, Conflict, InvalidRequest

_TASK = "NovaMove"
_SUCCEEDED = ("completed", "confirmed", "done")
_ENDED = (*_SUCCEEDED, "error", "failed", "cancelled", "reverted")
_SETTLE_SECONDS = 120.0  # for Nova to make its record, and at the end to free the source
_HOST, _TASK_STATE = "OS-EXT-SRV-ATTR:host", "OS-EXT-STS:task_state"

Ending = tuple[StepState, str | None]


class Migrations:
    """Asks for each move at most once. Nova's answer proves nothing, so its records decide."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        nova: NovaScheduler,
        api: ComputeApi,
        steps: Steps,
        tasks: queues.Queues,
        why_too_late: Callable[[Step], str | None],
    ) -> None:
        """`why_too_late` says why Nova must not be asked any more for a step that has waited."""
        self._nova, self._api, self._steps, self._queues = nova, api, steps, tasks
        self._poll_seconds: float = conf.nova_moves.poll_interval
        self._why_too_late = why_too_late
        tasks.register(_TASK, self._move, on_skip=self._give_up)

    def queue(self, tx: Transaction, step: Step) -> None:
        job = Job(_TASK, step.instance, {"step": step.id})
        self._queues.add_last(tx, f"move/{step.instance}", job)

    def _move(self, run: queues.Run) -> queues.Steps:
        step, state = self._steps.records.by_id[run.task.job.payload["step"]], run.task.state
        if state:
            ending, state = yield functools.partial(self._look, step, state, run.tx.now)
        else:
            try:
                self._check_in_time(step)
                way, earlier = yield functools.partial(self._prepare, step)
                self._check_in_time(step)
            except (Conflict, InvalidRequest) as error:
                self._steps.end(run.tx, step.instance, "refused", str(error))
                return Done()
            # This is committed before the call, which a new leader then does not repeat.
            state = {"type": way.migration_type, "earlier": earlier, "asked_at": run.tx.now}
            run.tx.update(self._queues.records, run.task, state=state)
            ending = yield functools.partial(self._ask, step, way)
        if ending:
            self._steps.end(run.tx, step.instance, *ending)
            return Done()
        return Wait(f"Nova to move it to {step.target}", self._poll_seconds, state, PROGRESS)

    def _check_in_time(self, step: Step) -> None:
        if reason := self._why_too_late(step):
            raise Conflict(reason)

    def _prepare(self, step: Step) -> tuple[rules.Way, list[str]]:
        """Judges the move again. Returns the way to make it, and the server's migrations so far."""
        self._check_target(step)
        earlier = self._api.migrations(step.instance)
        if not (server := self._api.server(step.instance)) or server[_HOST] != step.source:
            raise Conflict(f"It has left {step.source}")
        states = server["OS-EXT-STS:vm_state"], server[_TASK_STATE]
        has_migration = any(each["status"] not in _ENDED for each in earlier)
        way = rules.way_to_move(*states, server["locked"], has_migration, step.is_evacuation)
        if isinstance(way, Stay):
            raise Conflict(way.reason)
        return way, [each["uuid"] for each in earlier]

    def _check_target(self, step: Step) -> None:
        """Asks the filters first, since Nova gives no reason, and may leave a server in error."""
        state, servers = self._nova.state, NovaServers(self._nova.state)
        server = servers.get(step.instance)
        if not (
            server
            and (spec := read_stored(servers.stored_requests([server.uuid]).get(server.uuid)))
        ):
            raise Conflict("It has been deleted")
        cell = next(
            (uuid for uuid, each in state.cells.items() if step.source in each.services), ""
        )
        spec = replace(
            rules.as_for_a_move(spec),
            flavor=server.flavor,
            instance_group=catalog.instance_group(state.api, server.group)
            if server.group
            else None,
            requested_destination=Destination(step.target, cell=Cell(cell)),
        )
        self._nova.selection(spec).dry_run([step.instance])

    def _ask(self, step: Step, way: rules.Way) -> Ending | None:
        try:
            arguments = {"host": step.target} | way.further_arguments
            answer = self._api.act(step.instance, way.action, arguments)
        except CloudUnreachable:  # it may have arrived
            return None
        return ("refused", answer.error) if 400 <= answer.status < 500 else None

    def _look(self, step: Step, state: Json, now: float) -> tuple[Ending | None, Json]:
        """Reads how far the move is, and confirms a cold one that is ready."""
        new = [m for m in self._api.migrations(step.instance) if m["uuid"] not in state["earlier"]]
        migration = next((m for m in reversed(new) if m["migration_type"] == state["type"]), None)
        if not (server := self._api.server(step.instance)):
            return ("refused", "It has been deleted"), state
        if migration is None:
            is_lost = now - state["asked_at"] > _SETTLE_SECONDS
            return ("failed", "Nova never began the move") if is_lost else None, state
        status = migration["status"]
        if status == "finished" and migration["dest_compute"] != step.target:
            return ("refused", "Someone else has moved it, and must confirm that"), state
        if status == "finished" and not server[_TASK_STATE]:
            answer = self._api.act(step.instance, "confirmResize", None)
            if answer.error and answer.status != 409:
                raise CloudUnreachable(answer.error)
        if status not in _ENDED:
            return None, state
        # The next move of a chain needs the source's room, which Nova frees last.
        state = {"ended_at": now} | state
        is_settling = server[_TASK_STATE] or (status in _SUCCEEDED and server[_HOST] == step.source)
        is_settling = is_settling or self._nova.api().allocations(migration["uuid"])["allocations"]
        if is_settling and now - state["ended_at"] < _SETTLE_SECONDS:
            return None, state
        if server[_HOST] != step.source:  # so also after a live migration that failed late
            return ("done", None), state
        advice = f"see `openstack server event list {step.instance}`"
        return ("failed", f"Nova's migration ended as {status}; {advice}"), state

    def _give_up(self, tx: Transaction, task: Task) -> None:
        self._steps.end(tx, task.target, "failed", "its task was skipped")
