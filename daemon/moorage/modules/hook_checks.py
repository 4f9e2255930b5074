"""Tracks the hooks that are missing or cannot run."""

import functools
from collections.abc import Iterable
from pathlib import Path

import msgspec

from moorage.db.transaction import Transaction
from moorage.modules import hook_files
from moorage.modules.hook_owner import HookOwner
from moorage.modules.steps import ModuleSteps
from moorage.queues.queues import Queues, Run, Steps
from moorage.queues.records import Done, Job, Outcome, Task, Wait
from moorage_rpc.exceptions import InvalidRequest, MoorageError

CHECK, _MISSING, _FORGET = "CheckModuleHooks", "MissingHook", "ForgetHook"
_RECHECK_SECONDS = 5.0


def queue_of(name: str) -> str:
    """Names a separate queue for one hook's problem, so that it blocks nothing else."""
    return f"hooks/{name}"[:255]


class HookChecks:
    """The tasks that report a missing or broken hook until it is repaired."""

    def __init__(self, queues: Queues, steps: ModuleSteps) -> None:
        self._queues, self._steps = queues, steps
        queues.register(CHECK, self._check)
        queues.register(_MISSING, self._check_missing, on_skip=self._queue_forgetting)
        queues.register(_FORGET, self._forget)

    def report_missing(self, tx: Transaction, owner: HookOwner, present: Iterable[str]) -> None:
        """Queues a task for each missing hook that was a fence or has stored patches."""
        saved = owner.saved()
        for name in sorted({*saved.fences_at(), *(p.hook for p in saved.patches)} - {*present}):
            job = Job(_MISSING, name, scope=owner.scope)
            if not self._queues.find(queue := queue_of(f"{owner.scope}/{name}"), job):
                self._queues.add_last(tx, queue, job)

    def report_unrunnable(self, tx: Transaction, scope: str, folder: Path) -> None:
        job = Job(CHECK, scope, {"folder": str(folder)}, scope=scope)
        self._queues.add_last(tx, queue_of(scope), job)

    def missing_fences(self, owner: HookOwner, stage: str) -> list[Task]:
        tasks, fences = self._queues.in_scope(owner.scope), owner.saved().fences_at(stage)
        return [task for task in tasks if task.type == _MISSING and task.target in fences]

    def _check(self, run: Run) -> Steps:
        yield functools.partial(_refuse_unrunnable, Path(run.task.job.payload["folder"]))
        return Done()

    def _check_missing(self, run: Run) -> Steps:
        name, owner = run.task.target, self._steps.owners.get(run.task.job.scope or "")
        if owner is None:
            return Done()
        if owner.hooks_folder and (yield functools.partial(_has_hook, owner.hooks_folder, name)):
            owner.on_hook_back(run.tx, name)
            return Done()
        saved, path = owner.saved(), (owner.hooks_folder or Path()) / name
        if name in saved.fences_at():
            raise InvalidRequest(
                f"The fence {path} is gone. Restore it, or skip this task to do without it"
            )
        if any(patch.hook == name for patch in saved.patches):
            reason = f"{path}, which is gone. Its patches stand; skipping this task drops them"
            return Wait(reason, _RECHECK_SECONDS)
        return Done()

    def _queue_forgetting(self, tx: Transaction, task: Task) -> None:
        """Passes a skip on to the leader, since only the leader has the hooks loaded."""
        self._queues.add_last(tx, task.queue, msgspec.structs.replace(task.job, type=_FORGET))

    def _forget(self, run: Run) -> Outcome:
        if owner := self._steps.owners.get(run.task.job.scope or ""):
            before = owner.document()
            owner.forget(run.tx, run.task.target)
            if owner.document() != before:
                owner.on_new_values(run.tx)
        return Done()


def has_unrunnable(module_folder: Path) -> bool:
    try:
        _refuse_unrunnable(module_folder)
    except MoorageError:
        return True
    return False


def _refuse_unrunnable(module_folder: Path) -> None:
    hooks = hook_files.find_module_hooks(module_folder).values()
    for path in filter(None, [hook_files.enabled_script(module_folder), *hooks]):
        hook_files.refuse_unrunnable(path)


def _has_hook(folder: Path, name: str) -> bool:
    try:
        return name in hook_files.find_hooks(folder)
    except InvalidRequest:
        return False
