"""The global hooks, and the tasks with which `main` starts."""

import concurrent.futures
import functools
from pathlib import Path

from moorage.modules.bindings import GLOBAL_STAGES, MAIN
from moorage.modules.contexts import Contexts
from moorage.modules.folders import GLOBAL
from moorage.modules.hooks import Hook, Shell, find_hooks
from moorage.modules.triggers import Triggers
from moorage.modules.units import Operator, Slow, Unit
from moorage.queues.records import Done, Job, Outcome, Wait
from moorage.queues.room import Queues, Run, Steps
from moorage.records import Json

DISCOVER = Job("DiscoverGlobalHooks", scope=GLOBAL)
_CONFIGURE = "GlobalHookConfig"


class GlobalHooks:
    def __init__(
        self, folder: Path | None, queues: Queues, operator: Operator, triggers: Triggers
    ) -> None:
        self.folder = folder
        self._queues, self._operator, self._triggers = queues, operator, triggers
        queues.register(DISCOVER.type, self._discover)
        queues.register(_CONFIGURE, self._configure_again)
        queues.register("GlobalHookRun", self._run)
        queues.register("GlobalHookEnableScheduleBindings", self._enable_schedules)
        queues.register("GlobalHookEnableKubernetesBindings", self._enable_watches)
        queues.register("GlobalHookWaitKubernetesSynchronization", self._wait_for_watches)

    @property
    def _unit(self) -> Unit:
        return self._operator.units[GLOBAL]

    def jobs_at(self, stage: str, parent: str | None = None) -> list[Job]:
        return [_stage_job(hook, stage, parent) for hook in self._unit.at_stage(stage)]

    def unread(self) -> list[str]:
        """What has not given its configuration yet, and so may be a fence."""
        tasks = self._queues.in_scope(GLOBAL)
        return [
            t.target or str(self.folder) for t in tasks if t.type in (DISCOVER.type, _CONFIGURE)
        ]

    def fence(self, run: Run, agent: Json) -> Slow:
        if (
            yield from self._operator.run_stage(run, self._unit, "beforeFailover", {"agent": agent})
        ):
            self._unit.on_new_values(run.tx)

    def _discover(self, run: Run) -> Steps:
        assert self.folder is not None
        hooks = yield functools.partial(_configure_all, self._operator.shell(run), self.folder)
        for name, hook in hooks.items():
            if hook:
                self._unit.hooks[name] = hook
            else:  # it fails again in a queue of its own, where it holds nothing else up
                self._queues.add_last(
                    run.tx, f"hooks/{name}"[:255], Job(_CONFIGURE, name, scope=GLOBAL)
                )
        hooks = list(self._unit.hooks.values())
        return Done(after=[*self.jobs_at("onStartup"), *_enabling(hooks)])

    def _configure_again(self, run: Run) -> Steps:
        assert self.folder is not None
        name, shell = run.task.target, self._operator.shell(run)
        if not (path := (yield functools.partial(find_hooks, self.folder)).get(name)):
            return Done()
        hook = self._unit.hooks[name] = yield functools.partial(
            shell.configure, name, path, GLOBAL_STAGES
        )
        first = [_stage_job(hook, "onStartup")] if "onStartup" in hook.bindings.stages else []
        for job in (*first, *_enabling([hook])):
            self._queues.add_last(run.tx, MAIN, job)
        self._unit.on_new_values(run.tx)
        return Done()

    def _run(self, run: Run) -> Steps:
        if not (stage := run.task.job.payload.get("stage")):
            return (yield from self._triggers.run_triggered(run))
        hook, build = (
            self._unit.hooks[run.task.target],
            functools.partial(Contexts.stage, name=stage),
        )
        yield from self._operator.run_hook(run, self._unit, hook, build)
        return Done()

    def _enable_schedules(self, run: Run) -> Outcome:
        self._triggers.start_schedules(run.tx, self._unit, self._unit.hooks[run.task.target])
        return Done()

    def _enable_watches(self, run: Run) -> Outcome:
        hook, head = self._unit.hooks[run.task.target], []
        self._triggers.start_watches(run.tx, self._unit, hook)
        for index, watch in enumerate(hook.bindings.watches):
            if watch.execute_hook_on_synchronization:
                queue, job = self._triggers.synchronization(self._unit, hook, index)
                if queue == MAIN:
                    head.append(job)
                else:
                    self._queues.add_last(run.tx, queue, job)
        return Done(head=head)

    def _wait_for_watches(self, run: Run) -> Outcome:
        if awaited := self._triggers.awaited(run, self._unit):
            return Wait(f"the Synchronization of {', '.join(task.target for task in awaited)}")
        return Done()


def hook_job(hook: str, queue: str, is_awaited: bool) -> tuple[str, Job]:
    return queue, Job("GlobalHookRun", hook, scope=GLOBAL)


def _stage_job(hook: Hook, stage: str, parent: str | None = None) -> Job:
    return Job("GlobalHookRun", hook.name, {"stage": stage}, scope=GLOBAL, parent=parent)


def _enabling(hooks: list[Hook]) -> list[Job]:
    scheduled = [hook.name for hook in hooks if hook.bindings.schedules]
    watching = [hook.name for hook in hooks if hook.bindings.watches]
    return [
        *(Job("GlobalHookEnableScheduleBindings", name, scope=GLOBAL) for name in scheduled),
        *(Job("GlobalHookEnableKubernetesBindings", name, scope=GLOBAL) for name in watching),
        Job("GlobalHookWaitKubernetesSynchronization", scope=GLOBAL),
    ]


def _configure_all(shell: Shell, folder: Path) -> dict[str, Hook | None]:
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        asked = {
            n: pool.submit(shell.configure, n, p, GLOBAL_STAGES)
            for n, p in find_hooks(folder).items()
        }
    return {name: None if each.exception() else each.result() for name, each in asked.items()}
