"""The tasks that stand for a hook that is gone or cannot run, until it is mended."""

import functools
from collections.abc import Iterable
from pathlib import Path

import msgspec

from moorage.db.transaction import Transaction
from moorage.modules import hook_files
from moorage.modules.hook_owner import HookOwner
from moorage.modules.steps import ModuleSteps
from moorage.queues.records import Done, Job, Outcome, Task, Wait
from moorage.queues.room import Queues, Run, Steps
from moorage_rpc.exceptions import InvalidRequest, MoorageError

CHECK, _MISSING, _FORGET = "CheckModuleHooks", "MissingHook", "ForgetHook"
_RECHECK_SECONDS = 5.0


def queue_of(name: str) -> str:
    """Each of these tasks has a queue of its own, where it holds nothing else up."""
    return f"hooks/{name}"[:255]


class HookChecks:
    def __init__(self, queues: Queues, steps: ModuleSteps) -> None:
        self._queues, self._steps = queues, steps
        queues.register(CHECK, self._check)
        queues.register(_MISSING, self._look_for_missing, on_skip=self._queue_forgetting)
        queues.register(_FORGET, self._forget)

    def report_missing(self, tx: Transaction, owner: HookOwner, present: Iterable[str]) -> None:
        """Queues a task for each hook that is gone, if it was a fence or its patches stand."""
        memory = owner.memory()
        for name in sorted({*memory.fences, *(p.hook for p in memory.patches)} - {*present}):
            job = Job(_MISSING, name, scope=owner.scope)
            if not self._queues.find(queue := queue_of(f"{owner.scope}/{name}"), job):
                self._queues.add_last(tx, queue, job)

    def report_unrunnable(self, tx: Transaction, scope: str, folder: Path) -> None:
        job = Job(CHECK, scope, {"folder": str(folder)}, scope=scope)
        self._queues.add_last(tx, queue_of(scope), job)

    def missing_fences(self, owner: HookOwner) -> list[Task]:
        tasks, fences = self._queues.in_scope(owner.scope), owner.memory().fences
        return [task for task in tasks if task.type == _MISSING and task.target in fences]

    def _check(self, run: Run) -> Steps:
        yield functools.partial(_refuse_unrunnable, Path(run.task.job.payload["folder"]))
        return Done()

    def _look_for_missing(self, run: Run) -> Steps:
        name, owner = run.task.target, self._steps.owners.get(run.task.job.scope or "")
        if owner is None:
            return Done()
        if owner.hooks_folder and (yield functools.partial(_has_hook, owner.hooks_folder, name)):
            owner.on_hook_back(run.tx, name)
            return Done()
        memory, path = owner.memory(), (owner.hooks_folder or Path()) / name
        if name in memory.fences:
            raise InvalidRequest(
                f"The fence {path} is gone. Restore it, or skip this task to do without it"
            )
        if any(patch.hook == name for patch in memory.patches):
            reason = f"{path}, which is gone. Its patches stand; skipping this task drops them"
            return Wait(reason, _RECHECK_SECONDS)
        return Done()

    def _queue_forgetting(self, tx: Transaction, task: Task) -> None:
        """Any daemon may be asked to skip, but only the leader has the hooks."""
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
