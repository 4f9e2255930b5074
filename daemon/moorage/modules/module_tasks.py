"""The tasks that run, delete and purge one module."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.modules import missing_inputs, ordering, releases
from moorage.modules.bindings import MAIN
from moorage.modules.folders import GLOBAL, Module, read_modules
from moorage.modules.hook_owner import Unit
from moorage.modules.records import Memory, ModuleConfig, ModuleStatus
from moorage.modules.scan import Survey, read_with_shared_values, take_survey
from moorage.modules.steps import Operator, Slow, rerun
from moorage.modules.triggers import Triggers
from moorage.queues.records import Done, Job, Outcome, Task, Wait
from moorage.queues.room import Queues, Run, Steps
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest

PARALLEL_QUEUES = [f"parallel_queue_{number}" for number in range(20)]
SCOPE_PREFIX = "module "
_DELETE_GONE = "GoneModuleDelete"


def scope_of(name: str) -> str:
    return SCOPE_PREFIX + name


class Lifecycle:
    def __init__(
        self,
        folder: Path | None,
        store: Store,
        queues: Queues,
        operator: Operator,
        triggers: Triggers,
    ) -> None:
        self.folder = folder
        self._queues, self._operator, self._triggers = queues, operator, triggers
        self.configs = store.records(tables.module_configs, ModuleConfig)
        self.statuses = store.records(tables.modules, ModuleStatus)
        self.survey = Survey()
        self._next_parallel_queue = itertools.cycle(PARALLEL_QUEUES)
        queues.register("ModuleRun", self._run)
        queues.register("ModuleHookRun", triggers.run_triggered)
        queues.register("ModuleDelete", self._delete)
        queues.register("ModulePurge", self._purge)
        queues.register(_DELETE_GONE, self._delete_gone)

    def settings(self, name: str) -> Json:
        return config.settings if (config := self.configs.get(name)) else {}

    def save_settings(self, name: str, tx: Transaction, settings: Json) -> None:
        tx.update(self.configs, self.configs.get(name) or ModuleConfig(name), settings=settings)

    def memory(self, name: str) -> Memory:
        return config.memory if (config := self.configs.get(name)) else Memory()

    def save_memory(self, name: str, tx: Transaction, memory: Memory) -> None:
        tx.update(self.configs, self.configs.get(name) or ModuleConfig(name), memory=memory)

    def with_records(self) -> set[str]:
        """The names of the modules that own records, whether or not their folders are there."""
        owners = self._operator.releases.owners()
        return {each.removeprefix(SCOPE_PREFIX) for each in owners if each.startswith(SCOPE_PREFIX)}

    def folders_in_use(self) -> dict[str, Path]:
        return {
            scope_of(name): module.folder
            for name, module in self.survey.modules.items()
            if name not in self.survey.disabled and not self._is_disabled_by_hand(name)
        }

    def left_behind(self) -> Iterator[tuple[str, str]]:
        """For `status`: the modules that do not run, and whose records stay."""
        for name in sorted(self.with_records()):
            status = self.statuses.get(name)
            if (status and status.enabled) or self._queues.find(MAIN, _deletion(name)):
                continue
            servers = self._operator.releases.servers(scope_of(name))
            if servers or (status and not self._is_disabled_by_hand(name)):
                cause = f"it is disabled ({status.reason})" if status else "its folder is gone"
                kept = f"servers ({', '.join(servers)[:200]})" if servers else "records"
                remedy = f"`moorage module disable {name}`"
                yield scope_of(name), f"{cause}; its {kept} stay until {remedy}"

    def refuse_empty(self) -> Slow:
        """An empty folder may be a volume that is not mounted yet, so the converge tries again."""
        if self.folder is None:
            return
        survey = Survey((yield functools.partial(read_modules, self.folder)))
        if survey.is_empty and (gone := sorted(self.with_records() - survey.modules.keys())):
            raise InvalidRequest(
                f"{self.folder} has no module. The records of {', '.join(gone)} stay; "
                "`moorage module disable` removes them"
            )

    def disable(self, tx: Transaction, name: str) -> None:
        """Acts at once, since a hook of the module's own may be what holds `main` up."""
        self._queues.cancel(tx, scope_of(name))
        if name in self.with_records():
            # With no scope, a new leader keeps the task.
            self._queues.add_last(tx, releases.QUEUE, Job(_DELETE_GONE, name, steps_aside=True))

    def look(self, run: Run) -> Slow:
        """Gives a new survey, which `adopt` may put in force."""
        if self.folder is None:
            return Survey()
        document, shell = self._operator.units[GLOBAL].document(), self._operator.shell(run)
        return (
            yield functools.partial(
                take_survey, self.folder, shell, dict(self.configs.by_id), document
            )
        )

    def adopt(self, tx: Transaction, survey: Survey) -> list[Job]:
        """Gives the deletions that the survey calls for, dependants first."""
        earlier, self.survey = self.survey, survey
        self._operator.enabled_modules = survey.enabled
        self._operator.disabled_modules = survey.disabled.keys() - survey.stranded
        for name in self.statuses.by_id.keys() - survey.modules.keys():
            tx.delete(self.statuses, name)
        for name in earlier.modules.keys() - survey.modules.keys():
            self.stop(tx, name)
            self._operator.units.pop(scope_of(name), None)
        for module in survey.modules.values():
            tx.put(self.statuses, _status(module, survey))
        for name in survey.enabled:
            self._queues.remove(tx, filter(None, [self._queues.find(MAIN, _deletion(name))]))
            self._unit(survey.modules[name])
        present = {*self._operator.units, *self._operator.releases.owners()}
        order = ordering.by_requirements(survey.modules)[0]
        doomed = [name for name in reversed(order) if name in survey.disabled]
        for name in doomed:
            self.stop(tx, name)
        return [
            _deletion(name)
            for name in doomed
            if scope_of(name) in present and name not in survey.stranded
        ]

    def stop(self, tx: Transaction, name: str) -> None:
        """Removes the module's tasks, and stops its watches and schedules."""
        self._queues.cancel(tx, scope_of(name))
        if unit := self._operator.units.get(scope_of(name)):
            unit.watching.clear()
            unit.ticks.clear()
            unit.finished.clear()

    def pending_run(self, name: str) -> Task | None:
        tasks = self._queues.in_scope(scope_of(name))
        return next((task for task in tasks if task.type == "ModuleRun"), None)

    def queue_run(
        self, tx: Transaction, name: str, parent: str | None = None, alone: bool | None = None
    ) -> Task:
        """A module never runs twice at once: a run that is queued already is asked again."""
        pending = self.pending_run(name)
        is_alone = self.survey.modules[name].critical if alone is None else alone
        queue = pending.queue if pending else MAIN if is_alone else next(self._next_parallel_queue)
        parent = parent or (pending.job.parent if pending else None)
        job = Job("ModuleRun", name, scope=scope_of(name), parent=parent, steps_aside=True)
        tx.put(self.statuses, _status(self.survey.modules[name], self.survey))
        return self._queues.add_last(tx, queue, job)

    def _unit(self, module: Module) -> Unit:
        name, scope = module.name, scope_of(module.name)
        unit = self._operator.units.get(scope)
        if unit is None:
            unit = self._operator.units[scope] = Unit(
                scope,
                module.key,
                functools.partial(self.settings, name),
                functools.partial(self.save_settings, name),
                functools.partial(self.memory, name),
                functools.partial(self.save_memory, name),
                functools.partial(self._on_new_values, name),
                lambda tx, _: self._on_new_values(name, tx),
                lambda hook, queue, _: (queue, Job("ModuleHookRun", f"{name}/{hook}", scope=scope)),
            )
        unit.use(module)
        return unit

    def _is_disabled_by_hand(self, name: str) -> bool:
        return (config := self.configs.get(name)) is not None and config.enabled is False

    def _on_new_values(self, name: str, tx: Transaction) -> None:
        if name in self.survey.enabled:
            self.queue_run(tx, name)

    def _run(self, run: Run) -> Steps:
        name = run.task.target
        if name in self.survey.doubts:
            survey = (yield from self.look(run)) if run.task.failures else self.survey
            if name in survey.doubts:
                raise InvalidRequest(survey.doubts[name])
            self._operator.units[GLOBAL].on_new_values(run.tx)
        if name not in self.survey.enabled:
            return Done()
        if run.task.failures and (yield from self._has_changed(name)):
            self._operator.units[GLOBAL].on_new_values(run.tx)  # the converge runs it again
            return Done()
        unit = self._operator.units[scope_of(name)]
        if awaited := (yield from self._triggers.start_up(run, unit)):
            return Wait(f"the Synchronization of {', '.join(task.target for task in awaited)}")
        if (yield from self._operator.install(run, unit)):
            return rerun(run)
        if not run.task.again:
            status = run.tx.update(self.statuses, self.statuses.by_id[name], status="ready")
            run.tx.notify(
                "module.ready", {"name": name, "version": status.version, "status": "ready"}
            )
        return Done()

    def _has_changed(self, name: str) -> Slow:
        """Gives whether the module's folder has been mended, or moved, since the survey."""
        assert self.folder is not None
        modules = yield functools.partial(read_with_shared_values, self.folder)
        return name in modules and modules[name] != self.survey.modules.get(name)

    def _delete(self, run: Run) -> Steps:
        name, scope = run.task.target, scope_of(run.task.target)
        if run.task.failures and (yield from self._has_changed(name)):
            self._operator.units[GLOBAL].on_new_values(run.tx)
            return Done()
        if name not in self.survey.disabled or name in self.survey.stranded:
            return Done()
        unit = self._unit(self.survey.modules[name])
        if not self._is_disabled_by_hand(name):
            lost = {missing_inputs.VALUES, missing_inputs.SHARED_VALUES}.intersection(
                unit.memory().sources or ()
            )
            self._operator.refuse_harm(unit, lost - unit.sources, {})
        # A script's verdict or an unmet requirement may only mean that something else is away.
        if name not in self.survey.switched_off and self._operator.releases.servers(scope):
            self._operator.releases.purge(run.tx, scope)
        else:
            yield from self._operator.load_hooks_to_uninstall(run, unit)
            yield from self._operator.uninstall(run, unit)
        self._operator.units.pop(scope, None)
        return Done()

    def _delete_gone(self, run: Run) -> Steps:
        """Carries out `module disable` for a module whose folder is gone, and so has no hooks."""
        name = run.task.target
        is_there = yield functools.partial(_has_module, self.folder, name)
        if not is_there and self._is_disabled_by_hand(name):
            self._operator.releases.apply(run.tx, scope_of(name), {})
            self.save_memory(name, run.tx, Memory())
        return Done()

    def _purge(self, run: Run) -> Outcome:
        if (name := run.task.target) not in self.survey.modules:
            self._operator.releases.purge(run.tx, scope_of(name))
            if name not in self.with_records():
                self.save_memory(name, run.tx, Memory())
        return Done()


def _has_module(folder: Path | None, name: str) -> bool:
    return bool(folder and folder.is_dir() and name in read_modules(folder))


def _deletion(name: str) -> Job:
    return Job("ModuleDelete", name, scope=GLOBAL, steps_aside=True)


def _status(module: Module, survey: Survey) -> ModuleStatus:
    name = module.name
    facts = module.weight, module.critical, ".".join(map(str, module.version))
    if name in survey.disabled:
        return ModuleStatus(name, False, "disabled", survey.disabled[name], *facts)
    doubt = survey.doubts.get(name)
    return ModuleStatus(name, True, "error" if doubt else "pending", doubt, *facts)
