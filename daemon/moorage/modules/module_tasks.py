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
from moorage.modules.hook_owner import HookOwner
from moorage.modules.records import ModuleConfig, ModuleStatus, SavedState
from moorage.modules.scan import ModuleScan, read_with_shared_values, scan_modules
from moorage.modules.steps import ModuleSteps, Substeps, rerun
from moorage.modules.triggers import Triggers
from moorage.queues.queues import Queues, Run, Steps
from moorage.queues.records import Done, Job, Outcome, Task, Wait
from moorage_rpc.exceptions import InvalidRequest

PARALLEL_QUEUES = [f"parallel_queue_{number}" for number in range(20)]
SCOPE_PREFIX = "module "
_DELETE_GONE = "GoneModuleDelete"


def scope_of(name: str) -> str:
    return SCOPE_PREFIX + name


class ModuleTasks:
    """Holds the latest scan of the modules, and runs each module's own tasks."""

    def __init__(
        self,
        folder: Path | None,
        store: Store,
        queues: Queues,
        steps: ModuleSteps,
        triggers: Triggers,
    ) -> None:
        self.folder = folder
        self._queues, self._steps, self._triggers = queues, steps, triggers
        self.configs = store.records(tables.module_configs, ModuleConfig)
        self.statuses = store.records(tables.modules, ModuleStatus)
        self.scan = ModuleScan()
        self._next_parallel_queue = itertools.cycle(PARALLEL_QUEUES)
        queues.register("ModuleRun", self._run)
        queues.register("ModuleHookRun", triggers.run_triggered)
        queues.register("ModuleDelete", self._delete)
        queues.register("ModulePurge", self._purge)
        queues.register(_DELETE_GONE, self._delete_gone)

    def config(self, name: str) -> ModuleConfig:
        return self.configs.get(name) or ModuleConfig(name)

    def with_records(self) -> set[str]:
        """Returns the modules that own records, whether or not their folders exist."""
        owners = self._steps.releases.owners()
        return {each.removeprefix(SCOPE_PREFIX) for each in owners if each.startswith(SCOPE_PREFIX)}

    def folders_in_use(self) -> dict[str, Path]:
        return {
            scope_of(name): module.folder
            for name, module in self.scan.modules.items()
            if name not in self.scan.disabled and not self._is_disabled_by_hand(name)
        }

    def left_behind(self) -> Iterator[tuple[str, str]]:
        """Yields, for `status`, each module that does not run but still has records."""
        for name in sorted(self.with_records()):
            status = self.statuses.get(name)
            if (status and status.enabled) or self._queues.find(MAIN, _deletion(name)):
                continue
            servers = self._steps.releases.servers(scope_of(name))
            if servers or (status and not self._is_disabled_by_hand(name)):
                cause = f"it is disabled ({status.reason})" if status else "its folder is gone"
                kept = f"servers ({', '.join(servers)[:200]})" if servers else "records"
                remedy = f"`moorage module disable {name}`"
                yield scope_of(name), f"{cause}; its {kept} stay until {remedy}"

    def refuse_empty(self) -> Substeps:
        """Raises if the folder is empty and records exist: a volume may not be mounted yet."""
        if self.folder is None:
            return
        scan = ModuleScan((yield functools.partial(read_modules, self.folder)))
        if scan.is_empty and (gone := sorted(self.with_records() - scan.modules.keys())):
            raise InvalidRequest(
                f"{self.folder} has no module. The records of {', '.join(gone)} stay; "
                "`moorage module disable` removes them"
            )

    def disable(self, tx: Transaction, name: str) -> None:
        """Cancels the module's tasks at once, since one of them may be blocking `main`."""
        self._queues.cancel(tx, scope_of(name))
        if name in self.with_records():
            # The job has no scope, so that a new leader does not cancel it.
            self._queues.add_last(tx, releases.QUEUE, Job(_DELETE_GONE, name, steps_aside=True))

    def read_scan(self, run: Run) -> Substeps:
        """Returns a new scan, which takes effect only in `apply_scan`."""
        if self.folder is None:
            return ModuleScan()
        executor, configs = self._steps.executor(run), dict(self.configs.by_id)
        document = self._steps.owners[GLOBAL].document()
        return (yield functools.partial(scan_modules, self.folder, executor, configs, document))

    def apply_scan(self, tx: Transaction, scan: ModuleScan) -> list[Job]:
        """Puts a scan in force, and returns the deletions that it needs, dependants first."""
        earlier, self.scan = self.scan, scan
        self._steps.enabled_modules = scan.enabled
        self._steps.disabled_modules = scan.disabled.keys() - scan.requirement_absent
        for name in self.statuses.by_id.keys() - scan.modules.keys():
            tx.delete(self.statuses, name)
        for name in earlier.modules.keys() - scan.modules.keys():
            self.stop(tx, name)
            self._steps.owners.pop(scope_of(name), None)
        for module in scan.modules.values():
            tx.put(self.statuses, _status(module, scan))
        for name in scan.enabled:
            self._queues.remove(tx, filter(None, [self._queues.find(MAIN, _deletion(name))]))
            self._owner(scan.modules[name])
        present = {*self._steps.owners, *self._steps.releases.owners()}
        order = ordering.by_requirements(scan.modules)[0]
        disabled = [name for name in reversed(order) if name in scan.disabled]
        for name in disabled:
            self.stop(tx, name)
        to_delete = [name for name in disabled if name not in scan.requirement_absent]
        return [_deletion(name) for name in to_delete if scope_of(name) in present]

    def stop(self, tx: Transaction, name: str) -> None:
        """Removes the module's tasks, and stops its watches and schedules."""
        self._queues.cancel(tx, scope_of(name))
        if owner := self._steps.owners.get(scope_of(name)):
            owner.watching.clear()
            owner.next_ticks.clear()
            owner.finished.clear()

    def pending_run(self, name: str) -> Task | None:
        tasks = self._queues.in_scope(scope_of(name))
        return next((task for task in tasks if task.type == "ModuleRun"), None)

    def queue_run(
        self, tx: Transaction, name: str, parent: str | None = None, alone: bool | None = None
    ) -> Task:
        """Queues a run, or repeats a queued one, so that a module never runs twice at once."""
        pending = self.pending_run(name)
        is_alone = self.scan.modules[name].critical if alone is None else alone
        queue = pending.queue if pending else MAIN if is_alone else next(self._next_parallel_queue)
        parent = parent or (pending.job.parent if pending else None)
        job = Job("ModuleRun", name, scope=scope_of(name), parent=parent, steps_aside=True)
        tx.put(self.statuses, _status(self.scan.modules[name], self.scan))
        return self._queues.add_last(tx, queue, job)

    def _owner(self, module: Module) -> HookOwner:
        name, scope = module.name, scope_of(module.name)
        if scope not in self._steps.owners:
            self._steps.owners[scope] = HookOwner(
                scope,
                module.key,
                self.configs,
                name,
                functools.partial(self._on_new_values, name),
                lambda tx, _: self._on_new_values(name, tx),
                lambda hook, queue, _: (queue, Job("ModuleHookRun", f"{name}/{hook}", scope=scope)),
            )
        return self._steps.owners[scope].use(module)

    def _is_disabled_by_hand(self, name: str) -> bool:
        return self.config(name).enabled is False

    def _on_new_values(self, name: str, tx: Transaction) -> None:
        if name in self.scan.enabled:
            self.queue_run(tx, name)

    def _run(self, run: Run) -> Steps:
        name = run.task.target
        if name in self.scan.errors:
            scan = (yield from self.read_scan(run)) if run.task.failures else self.scan
            if name in scan.errors:
                raise InvalidRequest(scan.errors[name])
            self._steps.owners[GLOBAL].on_new_values(run.tx)
        if name not in self.scan.enabled:
            return Done()
        if run.task.failures and (yield from self._has_changed(name)):
            self._steps.owners[GLOBAL].on_new_values(run.tx)  # the converge runs it again
            return Done()
        owner = self._steps.owners[scope_of(name)]
        if isinstance(wait := (yield from self._triggers.start_up(run, owner)), Wait):
            return wait
        if (yield from self._steps.install(run, owner)):
            return rerun(run)
        if not run.task.again:
            status = run.tx.update(self.statuses, self.statuses.by_id[name], status="ready")
            payload = {"name": name, "version": status.version, "status": "ready"}
            run.tx.notify("module.ready", payload)
        return Done()

    def _has_changed(self, name: str) -> Substeps:
        """Returns whether the module's folder has been edited or moved since the scan."""
        assert self.folder is not None
        modules = yield functools.partial(read_with_shared_values, self.folder)
        return name in modules and modules[name] != self.scan.modules.get(name)

    def _delete(self, run: Run) -> Steps:
        name, scope = run.task.target, scope_of(run.task.target)
        if run.task.failures and (yield from self._has_changed(name)):
            self._steps.owners[GLOBAL].on_new_values(run.tx)
            return Done()
        if name not in self.scan.disabled or name in self.scan.requirement_absent:
            return Done()
        owner = self._owner(self.scan.modules[name])
        if not self._is_disabled_by_hand(name):
            present = owner.sources | self._steps.owners[GLOBAL].sources
            lost = missing_inputs.of_values(owner.saved().sources or ()) - present
            self._steps.check_changes(owner, lost, {})
        # A script's "false" or an unmet requirement may be temporary, so the servers stay.
        if name not in self.scan.disabled_by_flag and self._steps.releases.servers(scope):
            self._steps.releases.purge(run.tx, scope)
        else:
            yield from self._steps.load_hooks_to_uninstall(run, owner)
            yield from self._steps.uninstall(run, owner)
        self._steps.owners.pop(scope, None)
        return Done()

    def _delete_gone(self, run: Run) -> Steps:
        """Carries out `module disable` for a module whose folder, and so its hooks, are gone."""
        name = run.task.target
        is_there = yield functools.partial(_has_module, self.folder, name)
        if not is_there and self._is_disabled_by_hand(name):
            self._steps.releases.apply(run.tx, scope_of(name), {})
            run.tx.update(self.configs, self.config(name), saved=SavedState())
        return Done()

    def _purge(self, run: Run) -> Outcome:
        if (name := run.task.target) not in self.scan.modules:
            self._steps.releases.purge(run.tx, scope_of(name))
            if name not in self.with_records():
                run.tx.update(self.configs, self.config(name), saved=SavedState())
        return Done()


def _has_module(folder: Path | None, name: str) -> bool:
    return bool(folder and folder.is_dir() and name in read_modules(folder))


def _deletion(name: str) -> Job:
    return Job("ModuleDelete", name, scope=GLOBAL, steps_aside=True)


def _status(module: Module, scan: ModuleScan) -> ModuleStatus:
    name, version = module.name, ".".join(map(str, module.version))
    facts = module.weight, module.critical, version, module.disable_warning
    if name in scan.disabled:
        return ModuleStatus(name, False, "disabled", scan.disabled[name], *facts)
    error = scan.errors.get(name)
    return ModuleStatus(name, True, "error" if error else "pending", error, *facts)
