"""Turns changes of records and ticks of the clock into hook runs."""

from collections.abc import Sequence

import msgspec
from oslo_log import log

from moorage.db.collection import Change
from moorage.db.transaction import Transaction
from moorage.modules.bindings import MAIN, Binding, Watch
from moorage.modules.contexts import Watched
from moorage.modules.hook_checks import HookChecks, queue_of
from moorage.modules.hook_owner import Unit
from moorage.modules.hooks import Hook
from moorage.modules.steps import Operator, Slow
from moorage.queues.records import Done, Job, Outcome, Task, Wait
from moorage.queues.room import Queues, Run, Steps
from moorage.records import Json
from moorage_rpc.exceptions import MoorageError

LOG = log.getLogger(__name__)

_HELD = "HeldEvents"


class Triggers:
    def __init__(self, queues: Queues, operator: Operator, checks: HookChecks) -> None:
        self._queues, self._operator, self._checks = queues, operator, checks
        self._noticed: list[tuple[Unit, Hook, int, Json]] = []
        queues.register(_HELD, _wait_for_watch)

    def reset(self) -> None:
        self._noticed.clear()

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

    def start_schedules(self, tx: Transaction, unit: Unit, hook: Hook) -> None:
        for index, schedule in enumerate(hook.bindings.schedules):
            unit.ticks.setdefault(
                (hook.name, index), schedule.next_after(tx.now + tx.skew) - tx.skew
            )
            self._queues.declare(tx, unit.hook_job(hook.name, schedule.queue, False)[0], unit.scope)

    def start_watches(self, tx: Transaction, unit: Unit, hook: Hook) -> None:
        unit.watching.add(hook.name)
        for watch in hook.bindings.watches:
            self._queues.declare(tx, unit.hook_job(hook.name, watch.queue, False)[0], unit.scope)
        labels = [watch.label for watch in hook.bindings.watches]
        for task in list(self._queues.order.tasks(queue_of(f"{unit.scope}/events"))):
            if task.job.payload["hook"] == hook.name:
                self._queues.remove(tx, [task])
                index, label = task.job.payload["watch"], task.job.payload["label"]
                if label in labels:  # unless the hook has given that watch up
                    index = index if labels[index : index + 1] == [label] else labels.index(label)
                    self._queue_events(tx, unit, hook, index, task.job.events)

    def _queue_events(
        self, tx: Transaction, unit: Unit, hook: Hook, index: int, events: tuple[Json, ...]
    ) -> None:
        watch = hook.bindings.watches[index]
        queue, job = unit.hook_job(hook.name, watch.queue, False)
        payload: Json = {"watch": index}
        if not watch.execute_hook_on_synchronization:
            payload["label"] = watch.label  # by which the next leader finds the watch again
        self._queues.add_last(tx, queue, _for(job, hook, watch, payload, events))

    def synchronization(self, unit: Unit, hook: Hook, index: int) -> tuple[str, Job]:
        """The queue and the job of a watch's first run."""
        watch = hook.bindings.watches[index]
        queue, job = unit.hook_job(hook.name, watch.queue, watch.wait_for_synchronization)
        return queue, _for(job, hook, watch, {"synchronize": index})

    def start_up(self, run: Run, unit: Unit) -> Slow:
        """A module's or package's first start. Gives the runs that it must still wait for."""
        names = yield from self._operator.load_hooks(run, unit)
        self._checks.report_missing(run.tx, unit, names)
        yield from self._operator.run_stage(run, unit, "onStartup")
        for hook in list(unit.hooks.values()):
            self.start_watches(run.tx, unit, hook)
            for index, watch in enumerate(hook.bindings.watches):
                step = f"synchronize {hook.name} {index}"
                if watch.execute_hook_on_synchronization and step not in unit.finished:
                    queue, job = self.synchronization(unit, hook, index)
                    # Behind the task that waits for it, it would never run.
                    if queue in (run.task.queue, MAIN):
                        yield from self._synchronize_here(run, unit, hook, watch)
                    else:
                        self._queues.add_first(run.tx, queue, job)
                    unit.finished.add(step)
        if not (awaited := self.awaited(run, unit)):
            for hook in unit.hooks.values():
                self.start_schedules(run.tx, unit, hook)
        return awaited

    def awaited(self, run: Run, unit: Unit) -> list[Task]:
        """The first runs of watches that are yet to succeed. Their end will wake this task."""
        awaited = []
        for task in self._queues.in_scope(unit.scope):
            index, hook = (
                task.job.payload.get("synchronize"),
                unit.hooks.get(task.job.payload.get("hook", "")),
            )
            if hook and index is not None and hook.bindings.watches[index].wait_for_synchronization:
                job = msgspec.structs.replace(task.job, parent=run.task.id)
                awaited.append(run.tx.update(self._queues.records, task, job=job))
        return awaited

    def notice(self, changes: Sequence[Change]) -> bool:
        watches = [
            (unit, unit.hooks[name], index, watch)
            for unit in self._operator.units.values()
            for name in sorted(unit.watching)
            for index, watch in enumerate(unit.hooks[name].bindings.watches)
        ]
        for unit, hook, index, watch in watches:
            watched = self._operator.watched[watch.kind]
            for change in changes:
                if change.records is watched.records and (event := _event(watched, watch, change)):
                    self._noticed.append((unit, hook, index, event))
        return bool(self._noticed)

    def feed(self, tx: Transaction) -> float | None:
        noticed, self._noticed = self._noticed, []
        for unit, hook, index, event in noticed:
            if hook.name in unit.watching and self._operator.units.get(unit.scope) is unit:
                self._queue_events(tx, unit, hook, index, (event,))
        times = []
        for unit in self._operator.units.values():
            for (name, index), due in unit.ticks.items():
                if due <= tx.now:
                    schedule = unit.hooks[name].bindings.schedules[index]
                    queue, job = unit.hook_job(name, schedule.queue, False)
                    self._queues.add_last(
                        tx, queue, _for(job, unit.hooks[name], schedule, {"schedule": index})
                    )
                    due = unit.ticks[name, index] = schedule.next_after(tx.now + tx.skew) - tx.skew
                times.append(due)
        return min(times, default=None)

    def run_triggered(self, run: Run) -> Steps:
        """The handler of every task that a watch or a schedule has queued."""
        job = run.task.job
        unit = self._operator.units.get(job.scope or "")
        if not (unit and (hook := unit.hooks.get(job.payload["hook"]))):
            return Done()
        if "synchronize" in job.payload:
            watch = hook.bindings.watches[job.payload["synchronize"]]
            changed = yield from self._operator.synchronize(run, unit, hook, watch)
            changed = changed and not watch.wait_for_synchronization  # start-up goes on to use them
        elif "schedule" in job.payload:
            schedule = hook.bindings.schedules[job.payload["schedule"]]
            changed = yield from self._operator.run_hook(
                run, unit, hook, schedule.label, lambda c: c.schedule(schedule)
            )
        else:
            watch = hook.bindings.watches[job.payload["watch"]]
            changed = yield from self._operator.run_hook(
                run, unit, hook, watch.label, lambda c: c.events(watch, job.events), is_event=True
            )
        if changed:
            unit.on_new_values(run.tx)
        return Done()

    def _synchronize_here(self, run: Run, unit: Unit, hook: Hook, watch: Watch) -> Slow:
        try:
            yield from self._operator.synchronize(run, unit, hook, watch)
        except MoorageError as error:
            if not watch.allow_failure:
                raise
            LOG.warning("%s", error)


def _wait_for_watch(run: Run) -> Outcome:
    return Wait(f"the hook {run.task.target} to be loaded; skipping this task drops its events")


def _for(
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
