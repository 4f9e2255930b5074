"""Installs and removes packages, which are versioned modules."""

import functools
from pathlib import Path

import msgspec
from oslo_config import cfg
from oslo_log import log

from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.modules import folders, missing_inputs, unsupported
from moorage.modules.hook_owner import HookOwner
from moorage.modules.records import Package, SavedState
from moorage.modules.steps import ModuleSteps, Substeps, rerun
from moorage.modules.triggers import Triggers
from moorage.queues import backoff
from moorage.queues.queues import Handler, Queues, Run, Steps
from moorage.queues.records import Done, Job, Outcome, Wait
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest, MoorageError, PackageNotFound

LOG = log.getLogger(__name__)

SCOPE_PREFIX = "package "
_INSTALL = ("Deploy", "Load", "Configure", "Enable", "Run")


class Packages:
    """The tasks of packages. Each package has a strictly ordered queue of its own."""

    def __init__(
        self,
        folder: Path | None,
        conf: cfg.ConfigOpts,
        store: Store,
        queues: Queues,
        steps: ModuleSteps,
        triggers: Triggers,
    ) -> None:
        self._folder = folder
        self._queues, self._steps, self._triggers = queues, steps, triggers
        self.records = store.records(tables.packages, Package)
        handlers: dict[str, Handler] = {
            "Deploy": self._deploy,
            "Load": self._load,
            "Configure": self._configure,
            "Enable": self._enable,
            "Run": self._run,
            "Disable": self._disable,
            "Undeploy": self._undeploy,
            "HookRun": triggers.run_triggered,
            "HookSync": triggers.run_triggered,
        }
        for task_type, handler in handlers.items():
            queues.register(task_type, handler, functools.partial(backoff.for_packages, conf))

    def install(
        self, tx: Transaction, name: str, version: str, settings: Json | None, as_typed: Json
    ) -> None:
        for field, part in (("name", name), ("version", version)):
            if part in (".", "..") or "/" in part or "\\" in part:
                raise InvalidRequest(f"{field} must be one path component, and {part} is not")
        if name in self._queues.always_listed or name == folders.GLOBAL:
            raise InvalidRequest(f"name: {name} is reserved")
        if self._folder is None:
            raise InvalidRequest("[modules] packages_dir is not set")
        if not (self._folder / name / version).is_dir():
            raise PackageNotFound(f"{self._folder / name / version} is no folder")
        old = self.records.get(name)
        kept = old if old and old.status != "removing" else Package(name, version)
        saved = old.saved if old else SavedState()
        if old and old.version != version and saved.sources is not None:
            # Another version may have other files, so the old ones do not count as missing.
            sources = missing_inputs.outside_folder(saved.sources)
            saved = msgspec.structs.replace(saved, sources=sources)
        if settings is None:
            settings, as_typed = kept.settings, kept.as_typed
        tx.put(self.records, Package(name, version, settings, saved=saved, as_typed=as_typed))
        if old and old.version == version and old.status == "ready":
            self._queue(tx, name, ("Configure", "Enable", "Run"))
        else:
            self._queues.cancel(tx, SCOPE_PREFIX + name)
            self._queue(tx, name, ("Disable", *_INSTALL) if old else _INSTALL)

    def remove(self, tx: Transaction, name: str) -> None:
        if not (package := self.records.get(name)):
            raise PackageNotFound(f"No package called {name} is installed")
        tx.update(self.records, package, status="removing")
        self._queues.cancel(tx, SCOPE_PREFIX + name)
        self._queue(tx, name, ("Disable", "Undeploy"))

    def resume(self, tx: Transaction) -> None:
        """Queues what a new leader has to do for the stored packages."""
        for package in list(self.records.all()):
            if package.status == "removing":
                self.remove(tx, package.id)
            else:
                tx.update(self.records, package, status="pending")
                self._queue(tx, package.id, _INSTALL)

    def folders_in_use(self) -> dict[str, Path]:
        names = [each.id for each in self.records.all() if each.status != "removing"]
        return {SCOPE_PREFIX + name: self._path(name) for name in names if self._folder}

    def _queue(self, tx: Transaction, name: str, types: tuple[str, ...]) -> None:
        scope = SCOPE_PREFIX + name
        self._queues.declare(tx, name, scope)
        self._queues.remove(tx, [t for t in self._queues.order.tasks(name) if t.type in types])
        for task_type in types:
            self._queues.add_last(tx, name, Job(task_type, name, scope=scope))

    def _path(self, name: str) -> Path:
        if self._folder is None:
            raise InvalidRequest("[modules] packages_dir is not set")
        return self._folder / name / self.records.by_id[name].version

    def _owner(self, run: Run) -> HookOwner:
        if owner := self._steps.owners.get(SCOPE_PREFIX + run.task.target):
            return owner
        raise InvalidRequest(f"The package {run.task.target} was not loaded; install it again")

    def _deploy(self, run: Run) -> Steps:
        path = self._path(run.task.target)
        if not (yield path.is_dir):
            raise PackageNotFound(f"{path} is no folder")
        has_records = SCOPE_PREFIX + run.task.target in self._steps.releases.owners()
        if has_records and not (yield lambda: any(path.iterdir())):
            raise PackageNotFound(f"{path} is empty. The package's records stay")
        return Done()

    def _load(self, run: Run) -> Steps:
        yield functools.partial(unsupported.refuse, self._path(run.task.target))
        owner = self._new_owner((yield from self._read(run.task.target)))
        yield from self._steps.load_hooks(run, owner)
        self._steps.owners[owner.scope] = owner
        return Done()

    def _read(self, name: str) -> Substeps:
        return (yield functools.partial(folders.read_module, self._path(name), name))

    def _new_owner(self, module: folders.Module) -> HookOwner:
        name = module.name
        return HookOwner(
            SCOPE_PREFIX + name,
            module.key,
            self.records,
            name,
            functools.partial(self._run_again, name, "Run"),
            lambda tx, _: self._run_again(name, "Enable", tx),
            functools.partial(_hook_job, name),
        ).use(module)

    def _configure(self, run: Run) -> Steps:
        if self._steps.disabled_modules is None:  # at start-up, `main` may not have read them yet
            yield from self._steps.read_global_values()
        if owner := self._steps.owners.get(SCOPE_PREFIX + run.task.target):
            owner.pinned = self.records.by_id[run.task.target]
        return Done()

    def _enable(self, run: Run) -> Steps:
        if run.task.failures and run.task.type == "Enable":  # a schema may have been mended
            self._owner(run).use((yield from self._read(run.task.target)))
        return (yield from self._triggers.start_up(run, self._owner(run))) or Done()

    def _run(self, run: Run) -> Steps:
        name, owner = run.task.target, self._owner(run)
        if run.task.failures:  # a file that was missing may be back
            owner.use((yield from self._read(name)))
            yield from self._steps.read_global_values()
            if isinstance(outcome := (yield from self._enable(run)), Wait):
                return outcome
        if (yield from self._steps.install(run, owner)):
            return rerun(run)
        run.tx.update(self.records, self.records.by_id[run.task.target], status="ready")
        return Done()

    def _disable(self, run: Run) -> Steps:
        """Turns the hooks off. A new version keeps the release, and a removal deletes it."""
        name = run.task.target
        scope, owner = SCOPE_PREFIX + name, self._steps.owners.get(SCOPE_PREFIX + name)
        if owner:
            owner.watching.clear()
            owner.next_ticks.clear()
        self._queues.remove(run.tx, [t for t in self._queues.in_scope(scope) if t.queue != name])
        if self.records.by_id[name].status == "removing":
            if owner := owner or (yield from self._read_for_removal(run)):
                yield from self._steps.uninstall(run, owner)
            self._steps.releases.apply(run.tx, scope, {})
        self._steps.owners.pop(scope, None)
        return Done()

    def _read_for_removal(self, run: Run) -> Substeps:
        """Loads a package that is not loaded, so that its delete hooks can run."""
        name = run.task.target
        if SCOPE_PREFIX + name not in self._steps.releases.owners():
            return None
        if self._folder is None or not (yield self._path(name).is_dir):
            LOG.warning("Removing %s without its hooks, since its folder is gone", name)
            return None
        try:
            module = yield from self._read(name)
        except MoorageError as error:  # otherwise a broken package could never be removed
            LOG.warning("Removing %s without its default values: %s", name, error)
            module = folders.Module(name, self._path(name))
        yield from self._steps.load_hooks_to_uninstall(run, owner := self._new_owner(module))
        return owner

    def _undeploy(self, run: Run) -> Outcome:
        name = run.task.target
        self._steps.owners.pop(SCOPE_PREFIX + name, None)
        run.tx.delete(self.records, name)
        self._queues.cancel(run.tx, SCOPE_PREFIX + name)
        return Done()

    def _run_again(self, name: str, first_type: str, tx: Transaction) -> None:
        if self.records.by_id[name].status != "removing":
            for task_type in _INSTALL[_INSTALL.index(first_type) :]:
                self._queues.add_last(tx, name, Job(task_type, name, scope=SCOPE_PREFIX + name))


def _hook_job(name: str, hook: str, queue: str, is_awaited: bool) -> tuple[str, Job]:
    job = Job("HookSync" if is_awaited else "HookRun", f"{name}/{hook}", scope=SCOPE_PREFIX + name)
    return f"{name}/{queue}" + ("/sync" if is_awaited else ""), job
