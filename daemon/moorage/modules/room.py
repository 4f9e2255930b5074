"""Joins the parts of this room, and starts them whenever this daemon begins to run the queues."""

import functools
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
from moorage.modules.hook_owner import Unit
from moorage.modules.records import ModuleConfig
from moorage.modules.releases import Releases
from moorage.modules.resources import Resource
from moorage.modules.scan import Survey
from moorage.modules.steps import Operator
from moorage.modules.triggers import Triggers
from moorage.queues.records import Job
from moorage.queues.room import Queues
from moorage.records import Json, plain
from moorage_rpc.exceptions import ModuleNotFound


class Modules:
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
        self._operator = operator = Operator(
            conf, _path(options.modules_dir), {w.kind: w for w in watched}, self.releases
        )
        checks = HookChecks(queues, operator)
        self._triggers = triggers = Triggers(queues, operator, checks)
        self.global_hooks = global_hooks.GlobalHooks(
            _path(options.global_hooks_dir),
            queues,
            operator,
            triggers,
            checks,
            lambda: self._lifecycle.folders_in_use() | self.packages.folders_in_use(),
        )
        self._lifecycle: module_tasks.Lifecycle = module_tasks.Lifecycle(
            _path(options.modules_dir), store, queues, operator, triggers
        )
        self._converge = Converge(queues, operator, self.global_hooks, self._lifecycle)
        self.packages: packages.Packages = packages.Packages(
            _path(options.packages_dir), conf, store, queues, operator, triggers
        )
        queues.standing |= {MAIN, *module_tasks.PARALLEL_QUEUES}
        queues.sources.append(self)

    def configure(
        self, tx: Transaction, name: str, enabled: bool | None, settings: Json | None
    ) -> None:
        """What is given replaces what was stored."""
        folder, configs = self._lifecycle.folder, self._lifecycle.configs
        is_known = (
            name == GLOBAL
            or self._lifecycle.statuses.get(name)
            or name in self._lifecycle.with_records()
        )
        if not (is_known or (folder and name in read_modules(folder))):
            raise ModuleNotFound(f"No module is called {name}")
        old = configs.get(name) or ModuleConfig(name)
        flag = old.enabled if enabled is None else enabled
        settings = old.settings if settings is None else settings
        tx.update(configs, old, enabled=flag, settings=settings)
        if enabled is False:
            self._lifecycle.disable(tx, name)
        self._queues.add_first(tx, MAIN, Job("ApplyKubeConfigValues", name, scope=GLOBAL))

    def listing(self) -> list[Json]:
        listed = []
        for status in sorted(self._lifecycle.statuses.all(), key=lambda each: each.id):
            view = {"name": status.id} | {k: v for k, v in plain(status).items() if k != "id"}
            if (run := self._lifecycle.pending_run(status.id)) and run.failures:
                view |= {"status": "error", "reason": run.last_error}
            listed.append(view)
        return listed

    def left_behind(self) -> Iterator[tuple[str, str]]:
        return self._lifecycle.left_behind()

    def start(self, tx: Transaction) -> None:
        """Start-up does again whatever the last leader's tasks were for, so those are dropped."""
        prefixes = (GLOBAL, module_tasks.SCOPE_PREFIX, packages.SCOPE_PREFIX)
        for scope in self._queues.scopes():
            if scope.startswith(prefixes):
                self._triggers.cancel_but_hold_events(tx, scope)
        for status in list(self._lifecycle.statuses.all()):
            if self._lifecycle.folder is None:
                tx.delete(self._lifecycle.statuses, status.id)
            elif status.status == "ready":
                tx.update(self._lifecycle.statuses, status, status="pending")
        self._triggers.reset()
        self._lifecycle.survey = Survey()
        self._operator.enabled_modules = []
        self._operator.units = {GLOBAL: self._global_unit()}
        if self._lifecycle.folder:
            self._queues.add_last(
                tx, MAIN, Job("ReadGlobalValues", scope=GLOBAL, allow_failure=True)
            )
        self.global_hooks.start(tx)
        if self._lifecycle.folder or self.global_hooks.folder:
            self._operator.disabled_modules = None
            self._queues.add_last(tx, MAIN, CONVERGE)
        else:
            self._operator.disabled_modules = set()
        self.packages.resume(tx)

    def notice(self, changes: Sequence[Change]) -> bool:
        return self._triggers.notice(changes)

    def feed(self, tx: Transaction) -> float | None:
        return self._triggers.feed(tx)

    def _global_unit(self) -> Unit:
        return Unit(
            GLOBAL,
            GLOBAL,
            functools.partial(self._lifecycle.settings, GLOBAL),
            functools.partial(self._lifecycle.save_settings, GLOBAL),
            functools.partial(self._lifecycle.memory, GLOBAL),
            functools.partial(self._lifecycle.save_memory, GLOBAL),
            self._converge.restart,
            self.global_hooks.queue_configuration,
            global_hooks.hook_job,
            hooks_folder=self.global_hooks.folder,
        )


def _path(option: str | None) -> Path | None:
    return Path(option).expanduser().absolute() if option else None
