"""Builds the parts of the module system, and starts them when this daemon becomes the leader."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from oslo_config import cfg

from moorage.db.collection import Change
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.modules import global_hooks, module_tasks, packages
from moorage.modules.bindings import MAIN
from moorage.modules.contexts import Watched
from moorage.modules.converge import CONVERGE, Converge
from moorage.modules.folders import GLOBAL, read_modules
from moorage.modules.hook_checks import HookChecks
from moorage.modules.hook_owner import HookOwner
from moorage.modules.releases import Releases
from moorage.modules.resources import Resource
from moorage.modules.scan import ModuleScan
from moorage.modules.steps import ModuleSteps
from moorage.modules.triggers import Triggers
from moorage.queues.queues import Queues
from moorage.queues.records import Job
from moorage.records import Json, plain
from moorage_rpc.exceptions import InvalidRequest, ModuleNotFound


class Modules:
    """The entry point to modules, packages and global hooks."""

    def __init__(
        self,
        store: Store,
        conf: cfg.ConfigOpts,
        queues: Queues,
        resources: Mapping[str, Resource],
        watched: Iterable[Watched],
    ) -> None:
        self._queues = queues
        options = conf.modules
        self.releases = Releases(store, queues, resources)
        self._steps = steps = ModuleSteps(
            conf,
            _path(options.modules_dir),
            _path(options.global_hooks_dir),
            {w.kind: w for w in watched},
            self.releases,
        )
        checks = HookChecks(queues, steps)
        self._triggers = triggers = Triggers(queues, steps, checks)
        self.global_hooks = global_hooks.GlobalHooks(
            _path(options.global_hooks_dir),
            queues,
            steps,
            triggers,
            checks,
            lambda: self._modules.folders_in_use() | self.packages.folders_in_use(),
        )
        self._modules: module_tasks.ModuleTasks = module_tasks.ModuleTasks(
            _path(options.modules_dir), store, queues, steps, triggers
        )
        self._converge = Converge(queues, steps, self.global_hooks, self._modules)
        self.packages: packages.Packages = packages.Packages(
            _path(options.packages_dir), conf, store, queues, steps, triggers
        )
        queues.always_listed |= {MAIN, *module_tasks.PARALLEL_QUEUES}
        queues.sources.append(self)

    def configure(
        self,
        tx: Transaction,
        name: str,
        enabled: bool | None,
        settings: Json | None,
        confirm: bool,
        as_typed: Json,
    ) -> None:
        """Replaces a module's flag or settings. None leaves the stored one as it is."""
        modules = self._modules
        is_known = name == GLOBAL or modules.statuses.get(name) or name in modules.with_records()
        if not (is_known or (modules.folder and name in read_modules(modules.folder))):
            raise ModuleNotFound(f"No module is called {name}")
        old = modules.config(name)
        status = modules.statuses.get(name)
        warning = status.disable_warning if status and status.enabled else None
        if warning and enabled is False and not confirm:
            raise InvalidRequest(f"Disabling {name} needs --confirm: {warning}")
        flag = old.enabled if enabled is None else enabled
        if settings is None:
            settings, as_typed = old.settings, old.as_typed
        tx.update(modules.configs, old, enabled=flag, settings=settings, as_typed=as_typed)
        if enabled is False:
            modules.disable(tx, name)
        self._queues.add_first(tx, MAIN, Job("ApplyKubeConfigValues", name, scope=GLOBAL))

    def listing(self) -> list[Json]:
        listed = []
        for status in sorted(self._modules.statuses.all(), key=lambda each: each.id):
            view = {"name": status.id} | {
                k: v for k, v in plain(status).items() if k not in ("id", "disable_warning")
            }
            if (run := self._modules.pending_run(status.id)) and run.failures:
                view |= {"status": "error", "reason": run.last_error}
            listed.append(view)
        return listed

    def left_behind(self) -> Iterator[tuple[str, str]]:
        return self._modules.left_behind()

    def start(self, tx: Transaction) -> None:
        """Drops the last leader's tasks and queues start-up, which does their work again."""
        prefixes = (GLOBAL, module_tasks.SCOPE_PREFIX, packages.SCOPE_PREFIX)
        for scope in self._queues.scopes():
            if scope.startswith(prefixes):
                self._triggers.cancel_but_hold_events(tx, scope)
        for status in list(self._modules.statuses.all()):
            if self._modules.folder is None:
                tx.delete(self._modules.statuses, status.id)
            elif status.status == "ready":
                tx.update(self._modules.statuses, status, status="pending")
        self._triggers.reset()
        self._modules.scan = ModuleScan()
        self._steps.enabled_modules = []
        self._steps.owners = {GLOBAL: self._global_owner()}
        if self._modules.folder or self.global_hooks.folder:
            job = Job("ReadGlobalValues", scope=GLOBAL, allow_failure=True)
            self._queues.add_last(tx, MAIN, job)
        self.global_hooks.start(tx)
        if self._modules.folder or self.global_hooks.folder:
            self._steps.disabled_modules = None
            self._queues.add_last(tx, MAIN, CONVERGE)
        else:
            self._steps.disabled_modules = set()
        self.packages.resume(tx)

    def on_commit(self, changes: Sequence[Change]) -> bool:
        return self._triggers.on_commit(changes)

    def add_due_tasks(self, tx: Transaction) -> float | None:
        return self._triggers.add_due_tasks(tx)

    def _global_owner(self) -> HookOwner:
        return HookOwner(
            GLOBAL,
            GLOBAL,
            self._modules.configs,
            GLOBAL,
            self._converge.restart,
            self.global_hooks.queue_configuration,
            global_hooks.hook_job,
            hooks_folder=self.global_hooks.folder,
        )


def _path(option: str | None) -> Path | None:
    return Path(option).expanduser().absolute() if option else None
