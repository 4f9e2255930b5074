"""What the global hooks, a module and a package have in common: hooks, values and a release."""

import dataclasses
import functools
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any

from oslo_config import cfg

from moorage.db.transaction import Transaction
from moorage.modules import templates, values
from moorage.modules.bindings import MODULE_STAGES, Watch
from moorage.modules.contexts import Contexts, Watched
from moorage.modules.folders import GLOBAL
from moorage.modules.hooks import Hook, Inputs, Patches, Shell, find_hooks
from moorage.modules.releases import Releases
from moorage.queues.records import Job, Keep
from moorage.queues.room import Run, Work
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest

Slow = Generator[Work, Any, Any]

_MOST_RERUNS = 10


@dataclasses.dataclass(eq=False)
class Unit:
    """It lives in the leader's memory, and a new leader builds it anew."""

    scope: str  # of its tasks, and the owner of its release
    key: str  # of its values
    settings: Callable[[], Json]
    save_settings: Callable[[Transaction, Json], None]
    on_new_values: Callable[[Transaction], None]
    hook_job: Callable[[str, str, bool], tuple[str, Job]]  # from a hook, its queue, and "is a sync"
    folder: Path | None = None
    static_values: Json = dataclasses.field(default_factory=dict)
    patches: list[Json] = dataclasses.field(default_factory=list)
    hooks: dict[str, Hook] = dataclasses.field(default_factory=dict)
    watching: set[str] = dataclasses.field(default_factory=set)  # names of hooks
    ticks: dict[tuple[str, int], float] = dataclasses.field(default_factory=dict)
    finished: set[str] = dataclasses.field(default_factory=set)  # what start-up need not repeat

    def document(self) -> Json:
        """Its values under its key. That of the global hooks may have `...Enabled` keys too."""
        own = values.merged(self.static_values, self.settings())
        return values.patched({self.key: own}, self.patches, strict=False)

    def values(self) -> Json:
        own = self.document().get(self.key)
        return own if isinstance(own, dict) else {}

    def at_stage(self, stage: str) -> list[Hook]:
        hooks = [hook for hook in self.hooks.values() if stage in hook.bindings.stages]
        return sorted(hooks, key=lambda hook: (hook.bindings.stages[stage], hook.name))


class Operator:
    """The steps that task handlers are made of. Each is used with `yield from`."""

    def __init__(
        self, conf: cfg.ConfigOpts, watched: Mapping[str, Watched], releases: Releases
    ) -> None:
        self._timeout: float = conf.modules.hook_timeout
        self.watched, self.releases = watched, releases
        self.units: dict[str, Unit] = {}  # by scope
        self.enabled_modules: list[str] = []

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

    def load_hooks(self, run: Run, unit: Unit) -> Slow:
        assert unit.folder is not None
        folder, shell = unit.folder / "hooks", self.shell(run)

        def load() -> dict[str, Hook]:
            paths = find_hooks(folder) if folder.exists() else {}
            return {
                name: shell.configure(name, path, MODULE_STAGES) for name, path in paths.items()
            }

        if "hooks" not in unit.finished:
            unit.hooks = yield load
            unit.finished.add("hooks")

    def run_hook(
        self, run: Run, unit: Unit, hook: Hook, build: Callable[[Contexts], list[Json]]
    ) -> Slow:
        """Gives whether the hook has changed the unit's values."""
        shell, inputs = self.shell(run), self.inputs(unit)
        contexts = Contexts(hook.bindings, self.watched, shell)

        def work() -> Patches | None:
            built = build(contexts)
            return shell.run_hook(hook, built, inputs) if built else None

        patches = yield work
        try:
            return bool(patches and any(patches)) and _apply(run.tx, unit, patches)
        except InvalidRequest as error:
            raise InvalidRequest(f"{hook.path}: {error}") from None

    def run_stage(self, run: Run, unit: Unit, stage: str, more: Json | None = None) -> Slow:
        """Gives whether the stage has changed the unit's values."""
        before, build = unit.document(), functools.partial(Contexts.stage, name=stage, more=more)
        for hook in unit.at_stage(stage):
            if (step := f"{stage} {hook.name}") not in unit.finished:
                yield from self.run_hook(run, unit, hook, build)
            if stage == "onStartup":
                unit.finished.add(step)
        return unit.document() != before

    def synchronize(self, run: Run, unit: Unit, hook: Hook, watch: Watch) -> Slow:
        return (yield from self.run_hook(run, unit, hook, lambda made: made.synchronization(watch)))

    def install(self, run: Run, unit: Unit) -> Slow:
        """Gives whether `afterHelm` has changed the values, so that another run is needed."""
        assert unit.folder is not None
        yield from self.run_stage(run, unit, "beforeHelm")
        given = self.inputs(unit).values
        kinds = list(self.releases.resources)
        rendered = yield functools.partial(
            templates.render, unit.folder, kinds, given[unit.key], given[GLOBAL]
        )
        self.releases.apply(run.tx, unit.scope, rendered)
        return (yield from self.run_stage(run, unit, "afterHelm"))

    def uninstall(self, run: Run, unit: Unit) -> Slow:
        if unit.scope in self.releases.owners():
            yield from self.run_stage(run, unit, "beforeDeleteHelm")
            self.releases.apply(run.tx, unit.scope, {})
        yield from self.run_stage(run, unit, "afterDeleteHelm")


def rerun(run: Run) -> Keep:
    """Runs again with the values that `afterHelm` has changed, but not for ever."""
    if (reruns := run.task.state.get("reruns", 0)) >= _MOST_RERUNS:
        raise InvalidRequest(
            f"The afterHelm hooks of {run.task.target} change its values at every run"
        )
    return Keep({"reruns": reruns + 1})


def _apply(tx: Transaction, unit: Unit, patches: Patches) -> bool:
    before = unit.document()
    is_global = unit.key == GLOBAL
    values.check_patch(
        patches.values, lambda key: key == unit.key or (is_global and key.endswith("Enabled"))
    )
    values.check_patch(patches.settings, lambda key: key == unit.key)
    settings = values.patched({unit.key: unit.settings()}, patches.settings, strict=True).get(
        unit.key, {}
    )
    if not isinstance(settings, dict):
        raise InvalidRequest(f"a settings patch must leave /{unit.key} a map")
    if patches.settings:
        unit.save_settings(tx, settings)
    values.check_flags(values.patched(unit.document(), patches.values, strict=True), unit.key)
    unit.patches = values.compacted([*unit.patches, *patches.values])
    return unit.document() != before
