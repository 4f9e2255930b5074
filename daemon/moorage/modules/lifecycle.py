"""The tasks that run, delete and purge one module."""

import functools
import itertools
from pathlib import Path

from oslo_log import log

from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.modules import ordering
from moorage.modules.bindings import MAIN
from moorage.modules.folders import GLOBAL, Module
from moorage.modules.records import ModuleConfig, ModuleStatus
from moorage.modules.survey import Survey, take_survey
from moorage.modules.triggers import Triggers
from moorage.modules.units import Operator, Slow, Unit, rerun
from moorage.queues.records import Done, Job, Outcome, Task, Wait
from moorage.queues.room import Queues, Run, Steps
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest, MoorageError

LOG = log.getLogger(__name__)

PARALLEL_QUEUES = [f"parallel_queue_{number}" for number in range(20)]
SCOPE_PREFIX = "module "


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

    def settings(self, name: str) -> Json:
        return config.settings if (config := self.configs.get(name)) else {}

    def save_settings(self, name: str, tx: Transaction, settings: Json) -> None:
        tx.update(self.configs, self.configs.get(name) or ModuleConfig(name), settings=settings)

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
        return [_deletion(name) for name in doomed if scope_of(name) in present]

    def stop(self, tx: Transaction, name: str) -> None:
        """Removes the module's tasks, and stops its watches and schedules."""
        self._queues.cancel(tx, scope_of(name))
        if unit := self._operator.units.get(scope_of(name)):
            unit.watching.clear()
            unit.ticks.clear()
            unit.finished &= {"hooks"}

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
                functools.partial(self._on_new_values, name),
                lambda hook, queue, _: (queue, Job("ModuleHookRun", f"{name}/{hook}", scope=scope)),
            )
        unit.folder, unit.static_values = module.folder, module.values
        return unit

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

    def _delete(self, run: Run) -> Steps:
        if (name := run.task.target) not in self.survey.disabled:
            return Done()
        unit = self._unit(self.survey.modules[name])
        try:
            yield from self._operator.load_hooks(run, unit)
        except MoorageError as error:  # or a broken module could never be got out of the way
            LOG.warning("Deleting %s without its hooks: %s", name, error)
        yield from self._operator.uninstall(run, unit)
        del self._operator.units[unit.scope]
        return Done()

    def _purge(self, run: Run) -> Outcome:
        self._operator.releases.apply(run.tx, scope_of(run.task.target), {})
        return Done()


def _deletion(name: str) -> Job:
    return Job("ModuleDelete", name, scope=GLOBAL, steps_aside=True)


def _status(module: Module, survey: Survey) -> ModuleStatus:
    name = module.name
    facts = module.weight, module.critical, ".".join(map(str, module.version))
    if name in survey.disabled:
        return ModuleStatus(name, False, "disabled", survey.disabled[name], *facts)
    doubt = survey.doubts.get(name)
    return ModuleStatus(name, True, "error" if doubt else "pending", doubt, *facts)
