"""Runs the hooks of a unit, and installs and uninstalls its release."""

import functools
from collections.abc import Callable, Collection, Generator, Mapping
from pathlib import Path
from typing import Any

from oslo_config import cfg
from oslo_log import log

from moorage.modules import folders, hook_files, masking, missing_inputs, templates
from moorage.modules.bindings import MODULE_STAGES, Watch
from moorage.modules.contexts import Contexts, Watched
from moorage.modules.folders import GLOBAL
from moorage.modules.hook_owner import Unit
from moorage.modules.hooks import Hook, Inputs, Patches, Shell
from moorage.modules.releases import Releases
from moorage.queues.records import Keep
from moorage.queues.room import Run, Work
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest, MoorageError

LOG = log.getLogger(__name__)

Slow = Generator[Work, Any, Any]

_MOST_RERUNS = 10


class Operator:
    """The steps that task handlers are made of. Each is used with `yield from`."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        modules_dir: Path | None,
        watched: Mapping[str, Watched],
        releases: Releases,
    ) -> None:
        self._timeout: float = conf.modules.hook_timeout
        self._modules_dir = modules_dir
        self.watched, self.releases = watched, releases
        self.units: dict[str, Unit] = {}  # by scope
        self.enabled_modules: list[str] = []
        self.disabled_modules: set[str] | None = None  # None until the modules have been read

    def shell(self, run: Run) -> Shell:
        return Shell(self._timeout, run.cancelled)

    def inputs(self, unit: Unit) -> Inputs:
        """A module sees the global values and its own, and never another module's."""
        shared = self.units[GLOBAL]
        if unit is shared:
            return Inputs({GLOBAL: shared.values()}, {GLOBAL: shared.settings()})
        global_values = shared.values() | {"enabledModules": list(self.enabled_modules)}
        return Inputs(
            {GLOBAL: global_values, unit.key: unit.values()},
            {GLOBAL: shared.settings(), unit.key: unit.settings()},
        )

    def read_global_values(self) -> Slow:
        if folder := self._modules_dir:
            shared = yield functools.partial(folders.read_values, folder)
            unit = self.units[GLOBAL]
            unit.static_values = folders.section(shared or {}, GLOBAL, folder)[0]
            unit.sources = frozenset(() if shared is None else [missing_inputs.SHARED_VALUES])

    def load_hooks(self, run: Run, unit: Unit) -> Slow:
        """Asks the hooks that are new or have moved for their bindings. Gives all hooks' names."""
        assert unit.folder is not None
        folder, shell = unit.folder, self.shell(run)
        known = {hook.path for hook in unit.hooks.values()}

        def load() -> tuple[list[str], list[Hook]]:
            paths = hook_files.find_module_hooks(folder)
            for path in paths.values():
                hook_files.refuse_unrunnable(path)
            new = [(name, path) for name, path in paths.items() if path not in known]
            return list(paths), [shell.configure(name, path, MODULE_STAGES) for name, path in new]

        names, hooks = yield load
        for hook in hooks:
            # Queued tasks refer to the bindings that a hook began with.
            old = unit.hooks.get(hook.name)
            unit.hooks[hook.name] = old._replace(path=hook.path) if old else hook
        return names

    def run_hook(
        self,
        run: Run,
        unit: Unit,
        hook: Hook,
        binding: str,
        build: Callable[[Contexts], list[Json]],
        is_event: bool = False,
    ) -> Slow:
        """Gives whether the hook has changed the unit's values."""
        shell, inputs = self.shell(run), self.inputs(unit)
        contexts = Contexts(hook.bindings, self.watched, shell)

        def work() -> Patches | None:
            built = build(contexts)
            return shell.run_hook(hook, built, inputs) if built else None

        if (written := (yield work)) is None:
            return False
        before = unit.document()
        # An event tells the hook of one record, so its patch is no whole answer.
        replaces = not is_event and (hook.name, binding) not in unit.has_run
        with masking.in_errors(inputs.values, only_secrets=True, but=hook.path):
            try:
                unit.patch_settings(run.tx, written.settings)
                if written.values is not None:
                    unit.patch_values(run.tx, hook, binding, written.values, replaces)
            except InvalidRequest as error:
                raise InvalidRequest(f"{hook.path}: {error}") from None
        unit.has_run.add((hook.name, binding))
        return unit.document() != before

    def run_stage(self, run: Run, unit: Unit, stage: str, more: Json | None = None) -> Slow:
        """Gives whether the stage has changed the unit's values."""
        before, build = unit.document(), functools.partial(Contexts.stage, name=stage, more=more)
        for hook in unit.at_stage(stage):
            if (step := f"{stage} {hook.name}") not in unit.finished:
                yield from self.run_hook(run, unit, hook, stage, build)
            if stage == "onStartup":
                unit.finished.add(step)
        return unit.document() != before

    def synchronize(self, run: Run, unit: Unit, hook: Hook, watch: Watch) -> Slow:
        return (
            yield from self.run_hook(
                run, unit, hook, watch.label, lambda made: made.synchronization(watch)
            )
        )

    def install(self, run: Run, unit: Unit) -> Slow:
        """Gives whether `afterHelm` has changed the values, so that another run is needed."""
        assert unit.folder is not None
        yield from self.run_stage(run, unit, "beforeHelm")
        given, kinds = self.inputs(unit).values, list(self.releases.resources)
        sources = {*unit.sources, *self.units[GLOBAL].sources}
        rendered, texts = yield functools.partial(
            self.shell(run).render, unit.folder, kinds, given[unit.key], given[GLOBAL]
        )
        sources |= missing_inputs.sources_of(texts, given[GLOBAL]["enabledModules"])
        lost = missing_inputs.lost_since(
            unit.memory().sources, sources, texts, self.disabled_modules or ()
        )
        with masking.in_errors(given, only_secrets=True):
            self.refuse_harm(unit, lost, rendered)
            self.releases.apply(run.tx, unit.scope, rendered)
        unit.remember(run.tx, sources=tuple(sorted(sources)))
        return (yield from self.run_stage(run, unit, "afterHelm"))

    def refuse_harm(self, unit: Unit, lost: Collection[str], rendered: templates.Rendered) -> None:
        """Raises if a record would be changed or removed for what may only be a lack of input."""
        assert unit.folder is not None
        found = list(
            missing_inputs.about_lost(lost, unit.folder, bool(self.releases.servers(unit.scope)))
        )
        if unit.memory().sources is None:  # made by a version that stored no patches
            unread = ["any global hook"] if self.disabled_modules is None else []
            unheard = *unit.unheard(), *self.units[GLOBAL].unheard(), *unread
            found += map(missing_inputs.about_unheard, unheard)
        if found:
            missing_inputs.refuse_harm(found, self.releases.changes(unit.scope, rendered))

    def load_hooks_to_uninstall(self, run: Run, unit: Unit) -> Slow:
        """A hook that cannot be loaded may be the one that saves data before the records go."""
        try:
            yield from self.load_hooks(run, unit)
        except MoorageError as error:
            if unit.scope in self.releases.owners():
                raise
            LOG.warning("Removing %s, which has no records, without hooks: %s", unit.scope, error)

    def uninstall(self, run: Run, unit: Unit) -> Slow:
        if unit.scope in self.releases.owners():
            yield from self.run_stage(run, unit, "beforeDeleteHelm")
            self.releases.apply(run.tx, unit.scope, {})
        yield from self.run_stage(run, unit, "afterDeleteHelm")
        unit.remember(run.tx, patches=(), sources=None)


def rerun(run: Run) -> Keep:
    """Runs again with the values that `afterHelm` has changed, but not for ever."""
    if (reruns := run.task.state.get("reruns", 0)) >= _MOST_RERUNS:
        raise InvalidRequest(
            f"The afterHelm hooks of {run.task.target} change its values at every run"
        )
    return Keep({"reruns": reruns + 1})
