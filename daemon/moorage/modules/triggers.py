"""Turns changes of records and ticks of the clock into hook runs."""

from collections.abc import Sequence

import msgspec
from oslo_log import log

from moorage.db.collection import Change
from moorage.db.transaction import Transaction
from moorage.modules.bindings import MAIN, Binding, Watch
from moorage.modules.contexts import Watched
from moorage.modules.hook_checks import HookChecks, queue_of
from moorage.modules.hook_owner import HookOwner
from moorage.modules.hooks import Hook
from moorage.modules.steps import ModuleSteps, Substeps
from moorage.queues.records import Done, Job, Outcome, Task, Wait
from moorage.queues.room import Queues, Run, Steps
from moorage.records import Json
from moorage_rpc.exceptions import MoorageError

LOG = log.getLogger(__name__)

_HELD = "HeldEvents"


class Triggers:
    def __init__(self, queues: Queues, steps: ModuleSteps, checks: HookChecks) -> None:
        self._queues, self._steps, self._checks = queues, steps, checks
        self._pending_events: list[tuple[HookOwner, Hook, int, Json]] = []
        queues.register(_HELD, _wait_for_watch)

    def reset(self) -> None:
        self._pending_events.clear()

    def cancel_but_hold_events(self, tx: Transaction, scope: str) -> None:
        """Drops the last leader's tasks, but for events that no Synchronization will stand for.

        Those wait in a queue of their own until `start_watches`, since their hook is not loaded.
        """
        tasks = sorted(self._queues.in_scope(scope), key=lambda task: task.position)
        self._queues.cancel(tx, scope)
        for task in tasks:
            if "label" in task.job.payload:
                job = msgspec.structs.replace(task.job, type=_HELD, allow_failure=False)
                self._queues.add_last(tx, queue_of(f"{scope}/events"), job)

    def start_schedules(self, tx: Transaction, owner: HookOwner, hook: Hook) -> None:
        for index, schedule in enumerate(hook.bindings.schedules):
            owner.next_ticks.setdefault(
                (hook.name, index), schedule.next_after(tx.now + tx.skew) - tx.skew
            )
            self._queues.declare(
                tx, owner.hook_job(hook.name, schedule.queue, False)[0], owner.scope
            )

    def start_watches(self, tx: Transaction, owner: HookOwner, hook: Hook) -> None:
        owner.watching.add(hook.name)
        for watch in hook.bindings.watches:
            self._queues.declare(tx, owner.hook_job(hook.name, watch.queue, False)[0], owner.scope)
        labels = [watch.label for watch in hook.bindings.watches]
        for task in list(self._queues.order.tasks(queue_of(f"{owner.scope}/events"))):
            if task.job.payload["hook"] == hook.name:
                self._queues.remove(tx, [task])
                index, label = task.job.payload["watch"], task.job.payload["label"]
                if label in labels:  # unless the hook has given that watch up
                    index = index if labels[index : index + 1] == [label] else labels.index(label)
                    self._queue_events(tx, owner, hook, index, task.job.events)

    def _queue_events(
        self, tx: Transaction, owner: HookOwner, hook: Hook, index: int, events: tuple[Json, ...]
    ) -> None:
        watch = hook.bindings.watches[index]
        queue, job = owner.hook_job(hook.name, watch.queue, False)
        payload: Json = {"watch": index}
        if not watch.execute_hook_on_synchronization:
            payload["label"] = watch.label  # by which the next leader finds the watch again
        self._queues.add_last(tx, queue, _job_for(job, hook, watch, payload, events))

    def synchronization(self, owner: HookOwner, hook: Hook, index: int) -> tuple[str, Job]:
        """The queue and the job of a watch's first run."""
        watch = hook.bindings.watches[index]
        queue, job = owner.hook_job(hook.name, watch.queue, watch.wait_for_synchronization)
        return queue, _job_for(job, hook, watch, {"synchronize": index})

    def start_up(self, run: Run, owner: HookOwner) -> Substeps:
        """A module's or package's first start. Gives the runs that it must still wait for."""
        names = yield from self._steps.load_hooks(run, owner)
        self._checks.report_missing(run.tx, owner, names)
        yield from self._steps.run_stage(run, owner, "onStartup")
        for hook in list(owner.hooks.values()):
            self.start_watches(run.tx, owner, hook)
            for index, watch in enumerate(hook.bindings.watches):
                step = f"synchronize {hook.name} {index}"
                if watch.execute_hook_on_synchronization and step not in owner.finished:
                    queue, job = self.synchronization(owner, hook, index)
                    # Behind the task that waits for it, it would never run.
                    if queue in (run.task.queue, MAIN):
                        yield from self._synchronize_here(run, owner, hook, watch)
                    else:
                        self._queues.add_first(run.tx, queue, job)
                    owner.finished.add(step)
        if not (awaited := self.awaited(run, owner)):
            for hook in owner.hooks.values():
                self.start_schedules(run.tx, owner, hook)
        return awaited

    def awaited(self, run: Run, owner: HookOwner) -> list[Task]:
        """The first runs of watches that are yet to succeed. Their end will wake this task."""
        awaited = []
        for task in self._queues.in_scope(owner.scope):
            index, hook = (
                task.job.payload.get("synchronize"),
                owner.hooks.get(task.job.payload.get("hook", "")),
            )
            if hook and index is not None and hook.bindings.watches[index].wait_for_synchronization:
                job = msgspec.structs.replace(task.job, parent=run.task.id)
                awaited.append(run.tx.update(self._queues.records, task, job=job))
        return awaited

    def on_commit(self, changes: Sequence[Change]) -> bool:
        watches = [
            (owner, owner.hooks[name], index, watch)
            for owner in self._steps.owners.values()
            for name in sorted(owner.watching)
            for index, watch in enumerate(owner.hooks[name].bindings.watches)
        ]
        for owner, hook, index, watch in watches:
            watched = self._steps.watched[watch.kind]
            for change in changes:
                if change.records is watched.records and (event := _event(watched, watch, change)):
                    self._pending_events.append((owner, hook, index, event))
        return bool(self._pending_events)

    def add_due_tasks(self, tx: Transaction) -> float | None:
        pending, self._pending_events = self._pending_events, []
        for owner, hook, index, event in pending:
            if hook.name in owner.watching and self._steps.owners.get(owner.scope) is owner:
                self._queue_events(tx, owner, hook, index, (event,))
        times = []
        for owner in self._steps.owners.values():
            for (name, index), due in owner.next_ticks.items():
                if due <= tx.now:
                    schedule = owner.hooks[name].bindings.schedules[index]
                    queue, job = owner.hook_job(name, schedule.queue, False)
                    self._queues.add_last(
                        tx, queue, _job_for(job, owner.hooks[name], schedule, {"schedule": index})
                    )
                    due = owner.next_ticks[name, index] = (
                        schedule.next_after(tx.now + tx.skew) - tx.skew
                    )
                times.append(due)
        return min(times, default=None)

    def run_triggered(self, run: Run) -> Steps:
        """The handler of every task that a watch or a schedule has queued."""
        job = run.task.job
        owner = self._steps.owners.get(job.scope or "")
        if not (owner and (hook := owner.hooks.get(job.payload["hook"]))):
            return Done()
        if "synchronize" in job.payload:
            watch = hook.bindings.watches[job.payload["synchronize"]]
            changed = yield from self._steps.synchronize(run, owner, hook, watch)
            changed = changed and not watch.wait_for_synchronization  # start-up goes on to use them
        elif "schedule" in job.payload:
            schedule = hook.bindings.schedules[job.payload["schedule"]]
            changed = yield from self._steps.run_hook(
                run, owner, hook, schedule.label, lambda c: c.schedule(schedule)
            )
        else:
            watch = hook.bindings.watches[job.payload["watch"]]
            changed = yield from self._steps.run_hook(
                run, owner, hook, watch.label, lambda c: c.events(watch, job.events), is_event=True
            )
        if changed:
            owner.on_new_values(run.tx)
        return Done()

    def _synchronize_here(self, run: Run, owner: HookOwner, hook: Hook, watch: Watch) -> Substeps:
        try:
            yield from self._steps.synchronize(run, owner, hook, watch)
        except MoorageError as error:
            if not watch.allow_failure:
                raise
            LOG.warning("%s", error)


def _wait_for_watch(run: Run) -> Outcome:
    return Wait(f"the hook {run.task.target} to be loaded; skipping this task drops its events")


def _job_for(
    job: Job, hook: Hook, binding: Binding, payload: Json, events: tuple[Json, ...] = ()
) -> Job:
    payload = {"hook": hook.name, **payload}
    return msgspec.structs.replace(
        job, payload=payload, events=events, allow_failure=binding.allow_failure
    )


def _event(watched: Watched, watch: Watch, change: Change) -> Json | None:
    _, _, old, new = change
    event = "Added" if old is None else "Deleted" if new is None else "Modified"
    if old == new or event not in watch.execute_hook_on_event:
        return None
    if not watch.selects(watched.name_of(new or old)):
        return None
    after, before = watched.object(new or old), watched.object(old or new)
    return (
        {"event": event, "new": after, "old": before}
        if event != "Modified" or after != before
        else None
    )
