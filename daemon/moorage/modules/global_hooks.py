"""Finds, loads and runs the global hooks."""

import concurrent.futures
import functools
from collections.abc import Callable
from pathlib import Path

from moorage.db.transaction import Transaction
from moorage.modules import hook_checks, hook_files
from moorage.modules.bindings import GLOBAL_STAGES, MAIN
from moorage.modules.contexts import Contexts
from moorage.modules.folders import GLOBAL
from moorage.modules.hook_owner import HookOwner
from moorage.modules.hooks import Executor, Hook
from moorage.modules.steps import ModuleSteps, Substeps
from moorage.modules.triggers import Triggers
from moorage.queues.queues import Queues, Run, Steps
from moorage.queues.records import Done, Job, Outcome
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest

DISCOVER = Job("DiscoverGlobalHooks", scope=GLOBAL)
_CONFIGURE, _REFUSE_GO = "GlobalHookConfig", "GlobalGoHook"
_CHECK_FOLDER = Job("CheckGlobalHooks", scope=GLOBAL)


class GlobalHooks:
    """The tasks of the global hooks, and the fences that failover and evacuation run."""

    def __init__(
        self,
        folder: Path | None,
        queues: Queues,
        steps: ModuleSteps,
        triggers: Triggers,
        checks: hook_checks.HookChecks,
        module_folders: Callable[[], dict[str, Path]],
    ) -> None:
        """`module_folders` returns the folders of the modules and packages in use, by scope."""
        self.folder, self._module_folders = folder, module_folders
        self._queues, self._steps, self._triggers = queues, steps, triggers
        self._checks = checks
        queues.register(_CHECK_FOLDER.type, self._check_folder)
        queues.register(DISCOVER.type, self._discover)
        queues.register(_CONFIGURE, self._configure_again)
        queues.register(_REFUSE_GO, self._refuse_go)
        queues.register("GlobalHookRun", self._run)
        queues.register("GlobalHookEnableScheduleBindings", self._enable_schedules)
        queues.register("GlobalHookEnableKubernetesBindings", self._enable_watches)
        queues.register("GlobalHookWaitKubernetesSynchronization", self._wait_for_watches)

    @property
    def _owner(self) -> HookOwner:
        return self._steps.owners[GLOBAL]

    def jobs_at(self, stage: str, parent: str | None = None) -> list[Job]:
        return [_stage_job(hook, stage, parent) for hook in self._owner.at_stage(stage)]

    def start(self, tx: Transaction) -> None:
        if self.folder:
            self._queues.add_last(tx, MAIN, DISCOVER)
        else:
            self._checks.report_missing(tx, self._owner, ())

    def obstacle(self, stage: str) -> str | None:
        """Names the unread, missing or broken hooks for which failover must wait."""
        types = DISCOVER.type, _CHECK_FOLDER.type, _CONFIGURE, hook_checks.CHECK
        scopes = GLOBAL, *self._module_folders()
        tasks = [t for scope in scopes for t in self._queues.in_scope(scope) if t.type in types]
        if GLOBAL in self._steps.owners:
            tasks += self._checks.missing_fences(self._owner, stage)
        descriptions = [
            (task.target or str(self.folder)) + (f" ({task.last_error})" if task.failures else "")
            for task in tasks
        ]
        return f"hooks to be read or mended: {', '.join(descriptions)}" if descriptions else None

    def inspect(self, run: Run) -> Substeps:
        """Queues a task for each hook that has appeared, gone or broken since it was read.

        Such a task is an `obstacle`. Skipping it lets no router move, since this check runs again.
        """
        if folders := self._module_folders():
            broken = yield lambda: [s for s, f in folders.items() if hook_checks.has_unrunnable(f)]
            for scope in broken:
                self._checks.report_unrunnable(run.tx, scope, folders[scope])
        try:
            runnable = (yield functools.partial(_can_run, self.folder)) if self.folder else {}
        except InvalidRequest:
            self._queues.add_last(run.tx, hook_checks.queue_of(GLOBAL), _CHECK_FOLDER)
            return
        self._checks.report_missing(run.tx, self._owner, runnable)
        for name, can_run in runnable.items():
            if not can_run or name not in self._owner.hooks:
                self.queue_configuration(run.tx, name)

    def queue_configuration(self, tx: Transaction, name: str) -> None:
        self._queues.add_last(tx, hook_checks.queue_of(name), Job(_CONFIGURE, name, scope=GLOBAL))

    def has_hook(self, stage: str) -> bool:
        return GLOBAL in self._steps.owners and bool(self._owner.at_stage(stage))

    def fence(self, run: Run, stage: str, agent: Json) -> Substeps:
        if (yield from self._steps.run_stage(run, self._owner, stage, {"agent": agent})):
            self._owner.on_new_values(run.tx)

    def _discover(self, run: Run) -> Steps:
        assert self.folder is not None
        go_hooks = yield functools.partial(hook_files.go_hooks, self.folder)
        hooks = yield functools.partial(_configure_all, self._steps.executor(run), self.folder)
        for name, hook in hooks.items():
            if hook:
                self._add(run.tx, hook)
            else:  # retry in a queue of its own, where the failure blocks nothing else
                self.queue_configuration(run.tx, name)
        self._checks.report_missing(run.tx, self._owner, hooks)
        for name in go_hooks:
            job = Job(_REFUSE_GO, name, scope=GLOBAL)
            self._queues.add_last(run.tx, hook_checks.queue_of(name), job)
        hooks = list(self._owner.hooks.values())
        return Done(after=[*self.jobs_at("onStartup"), *_enable_jobs(hooks)])

    def _add(self, tx: Transaction, hook: Hook) -> None:
        self._owner.hooks[hook.name] = hook
        self._owner.save_fences(tx, hook.name, hook.bindings.stages)

    def _check_folder(self, run: Run) -> Steps:
        assert self.folder is not None
        yield functools.partial(hook_files.find_hooks, self.folder)
        return Done()

    def _refuse_go(self, run: Run) -> Steps:
        """Fails while the Go hook is there. It is no `obstacle`."""
        assert self.folder is not None
        go_hooks = yield functools.partial(hook_files.go_hooks, self.folder)
        if path := go_hooks.get(run.task.target):
            yield functools.partial(hook_files.refuse_unrunnable, path)
        return Done()

    def _configure_again(self, run: Run) -> Steps:
        assert self.folder is not None
        name, executor = run.task.target, self._steps.executor(run)
        paths = yield functools.partial(hook_files.find_hooks, self.folder)
        if name not in paths:
            self._checks.report_missing(run.tx, self._owner, paths)
            return Done()
        hook = yield functools.partial(executor.configure, name, paths[name], GLOBAL_STAGES)
        if name in self._owner.hooks:  # a repaired hook keeps the bindings that it began with
            return Done()
        self._add(run.tx, hook)
        first = [_stage_job(hook, "onStartup")] if "onStartup" in hook.bindings.stages else []
        for job in (*first, *_enable_jobs([hook])):
            self._queues.add_last(run.tx, MAIN, job)
        self._owner.on_new_values(run.tx)
        return Done()

    def _run(self, run: Run) -> Steps:
        if not (stage := run.task.job.payload.get("stage")):
            return (yield from self._triggers.run_triggered(run))
        if hook := self._owner.hooks.get(run.task.target):
            build = functools.partial(Contexts.stage, name=stage)
            yield from self._steps.run_hook(run, self._owner, hook, stage, build)
        return Done()

    def _enable_schedules(self, run: Run) -> Outcome:
        self._triggers.start_schedules(run.tx, self._owner, self._owner.hooks[run.task.target])
        return Done()

    def _enable_watches(self, run: Run) -> Outcome:
        hook, head = self._owner.hooks[run.task.target], []
        self._triggers.start_watches(run.tx, self._owner, hook)
        for index, watch in enumerate(hook.bindings.watches):
            if watch.execute_hook_on_synchronization:
                queue, job = self._triggers.synchronization(self._owner, hook, index)
                if queue == MAIN:
                    head.append(job)
                else:
                    self._queues.add_last(run.tx, queue, job)
        return Done(head=head)

    def _wait_for_watches(self, run: Run) -> Outcome:
        return self._triggers.wait_for_synchronization(run, self._owner) or Done()


def hook_job(hook: str, queue: str, is_awaited: bool) -> tuple[str, Job]:
    return queue, Job("GlobalHookRun", hook, scope=GLOBAL)


def _stage_job(hook: Hook, stage: str, parent: str | None = None) -> Job:
    return Job("GlobalHookRun", hook.name, {"stage": stage}, scope=GLOBAL, parent=parent)


def _enable_jobs(hooks: list[Hook]) -> list[Job]:
    scheduled = [hook.name for hook in hooks if hook.bindings.schedules]
    watching = [hook.name for hook in hooks if hook.bindings.watches]
    return [
        *(Job("GlobalHookEnableScheduleBindings", name, scope=GLOBAL) for name in scheduled),
        *(Job("GlobalHookEnableKubernetesBindings", name, scope=GLOBAL) for name in watching),
        Job("GlobalHookWaitKubernetesSynchronization", scope=GLOBAL),
    ]


def _can_run(folder: Path) -> dict[str, bool]:
    paths = hook_files.find_hooks(folder)
    return {name: not hook_files.why_unrunnable(path) for name, path in paths.items()}


def _configure_all(executor: Executor, folder: Path) -> dict[str, Hook | None]:
    paths = hook_files.find_hooks(folder)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        asked = {n: pool.submit(executor.configure, n, p, GLOBAL_STAGES) for n, p in paths.items()}
    return {name: None if each.exception() else each.result() for name, each in asked.items()}
