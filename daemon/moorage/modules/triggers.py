"""Turns changes of records and ticks of the clock into hook runs."""

from collections.abc import Sequence

import msgspec
from oslo_log import log

from moorage.db.collection import Change
from moorage.db.transaction import Transaction
from moorage.modules.bindings import MAIN, Binding, Schedule, Watch
from moorage.modules.contexts import Watched
from moorage.modules.hook_checks import HookChecks, queue_of
from moorage.modules.hook_owner import HookOwner
from moorage.modules.hooks import Hook
from moorage.modules.steps import ModuleSteps, Substeps
from moorage.queues.queues import Queues, Run, Steps
from moorage.queues.records import Done, Job, Outcome, Wait
from moorage.records import Json
from moorage_rpc.exceptions import MoorageError

LOG = log.getLogger(__name__)

_HELD = "HeldEvents"


class Triggers:
    """Queues and runs the tasks of watches and schedules."""

    def __init__(self, queues: Queues, steps: ModuleSteps, checks: HookChecks) -> None:
        self._queues, self._steps, self._checks = queues, steps, checks
        self._pending_events: list[tuple[HookOwner, Hook, int, Json]] = []
        queues.register(_HELD, _wait_for_watch)

    def reset(self) -> None:
        self._pending_events.clear()

    def cancel_but_hold_events(self, tx: Transaction, scope: str) -> None:
        """Cancels a scope's tasks, but keeps the events that no Synchronization will replace.

        Those events wait in a queue of their own until `start_watches` has their hook loaded.
        """
        tasks = sorted(self._queues.in_scope(scope), key=lambda task: task.position)
        self._queues.cancel(tx, scope)
        for task in tasks:
            if "label" in task.job.payload:
                job = msgspec.structs.replace(task.job, type=_HELD, allow_failure=False)
                self._queues.add_last(tx, queue_of(f"{scope}/events"), job)

    def start_schedules(self, tx: Transaction, owner: HookOwner, hook: Hook) -> None:
        for index, schedule in enumerate(hook.bindings.schedules):
            owner.next_ticks.setdefault((hook.name, index), _next_tick(tx, schedule))
            self._declare_queue(tx, owner, hook, schedule)

    def _declare_queue(self, tx: Transaction, owner: HookOwner, hook: Hook, of: Binding) -> None:
        self._queues.declare(tx, owner.hook_job(hook.name, of.queue, False)[0], owner.scope)

    def start_watches(self, tx: Transaction, owner: HookOwner, hook: Hook) -> None:
        owner.watching.add(hook.name)
        for watch in hook.bindings.watches:
            self._declare_queue(tx, owner, hook, watch)
        labels = [watch.label for watch in hook.bindings.watches]
        for task in list(self._queues.order.tasks(queue_of(f"{owner.scope}/events"))):
            if task.job.payload["hook"] == hook.name:
                self._queues.remove(tx, [task])
                index, label = task.job.payload["watch"], task.job.payload["label"]
                if label in labels:  # unless the hook no longer has that watch
                    index = index if labels[index : index + 1] == [label] else labels.index(label)
                    self._queue_events(tx, owner, hook, index, task.job.events)

    def _queue_events(
        self, tx: Transaction, owner: HookOwner, hook: Hook, index: int, events: tuple[Json, ...]
    ) -> None:
        watch = hook.bindings.watches[index]
        payload: Json = {"watch": index}
        if not watch.execute_hook_on_synchronization:
            payload["label"] = watch.label  # by which the next leader finds the watch again
        self._queues.add_last(tx, *_job_for(owner, hook, watch, payload, events))

    def synchronization(self, owner: HookOwner, hook: Hook, index: int) -> tuple[str, Job]:
        """Returns the queue and the job of a watch's first run."""
        watch, payload = hook.bindings.watches[index], {"synchronize": index}
        return _job_for(owner, hook, watch, payload, is_awaited=watch.wait_for_synchronization)

    def start_up(self, run: Run, owner: HookOwner) -> Substeps:
        """Starts a module's or package's hooks. Returns a `Wait` if it must be called again."""
        yield from self._steps.check_settings(run, owner)
        names = yield from self._steps.load_hooks(run, owner)
        self._checks.report_missing(run.tx, owner, names)
        yield from self._steps.run_stage(run, owner, "onStartup")
        for hook in list(owner.hooks.values()):
            self.start_watches(run.tx, owner, hook)
            for index, watch in enumerate(hook.bindings.watches):
                step = hook.name, index
                if watch.execute_hook_on_synchronization and step not in owner.finished:
                    queue, job = self.synchronization(owner, hook, index)
                    # Queued behind the task that waits for it, the job would never run.
                    if queue in (run.task.queue, MAIN):
                        yield from self._synchronize_here(run, owner, hook, watch)
                    else:
                        self._queues.add_first(run.tx, queue, job)
                    owner.finished.add(step)
        if not (wait := self.wait_for_synchronization(run, owner)):
            for hook in owner.hooks.values():
                self.start_schedules(run.tx, owner, hook)
        return wait

    def wait_for_synchronization(self, run: Run, owner: HookOwner) -> Wait | None:
        """Returns a wait for the watches' first runs, or None if they have all succeeded."""
        tasks = []
        for task in self._queues.in_scope(owner.scope):
            hook = owner.hooks.get(task.job.payload.get("hook", ""))
            index = task.job.payload.get("synchronize")
            if hook and index is not None and hook.bindings.watches[index].wait_for_synchronization:
                tasks.append(task)
        self._queues.set_parent(run.tx, tasks, run.task.id)
        names = ", ".join(task.target for task in tasks)
        return Wait(f"the Synchronization of {names}") if tasks else None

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
                    hook = owner.hooks[name]
                    schedule, payload = hook.bindings.schedules[index], {"schedule": index}
                    self._queues.add_last(tx, *_job_for(owner, hook, schedule, payload))
                    due = owner.next_ticks[name, index] = _next_tick(tx, schedule)
                times.append(due)
        return min(times, default=None)

    def run_triggered(self, run: Run) -> Steps:
        """Handles a task that a watch or a schedule has queued."""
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


def _next_tick(tx: Transaction, schedule: Schedule) -> float:
    return schedule.next_after(tx.now + tx.skew) - tx.skew


def _job_for(
    owner: HookOwner,
    hook: Hook,
    binding: Binding,
    payload: Json,
    events: tuple[Json, ...] = (),
    is_awaited: bool = False,
) -> tuple[str, Job]:
    queue, job = owner.hook_job(hook.name, binding.queue, is_awaited)
    fields = {"payload": {"hook": hook.name, **payload}, "allow_failure": binding.allow_failure}
    return queue, msgspec.structs.replace(job, events=events, **fields)


def _event(watched: Watched, watch: Watch, change: Change) -> Json | None:
    _, _, old, new = change
    event = "Added" if old is None else "Deleted" if new is None else "Modified"
    if old == new or event not in watch.execute_hook_on_event:
        return None
    if not watch.selects(watched.name_of(new or old)):
        return None
    after, before = watched.object(new or old), watched.object(old or new)
    is_visible = event != "Modified" or after != before
    return {"event": event, "new": after, "old": before} if is_visible else None
