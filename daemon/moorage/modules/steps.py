"""Runs a hook owner's hooks, and installs and uninstalls its release."""

import functools
from collections.abc import Callable, Collection, Generator, Mapping
from pathlib import Path
from typing import Any

from oslo_config import cfg
from oslo_log import log

from moorage import masking
from moorage.modules import folders, hook_files, missing_inputs, openapi
from moorage.modules.bindings import MODULE_STAGES, Watch
from moorage.modules.contexts import Contexts, Watched
from moorage.modules.folders import GLOBAL
from moorage.modules.hook_owner import HookOwner
from moorage.modules.hooks import Executor, Hook, Inputs, Patches
from moorage.modules.releases import Releases
from moorage.modules.templates import Rendered
from moorage.queues.queues import Run, Work
from moorage.queues.records import Keep
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest, MoorageError

LOG = log.getLogger(__name__)

Substeps = Generator[Work, Any, Any]

_MAX_RERUNS = 10


class ModuleSteps:
    """The steps that the task handlers share. Call each step with `yield from`."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        modules_dir: Path | None,
        global_hooks_dir: Path | None,
        watched: Mapping[str, Watched],
        releases: Releases,
    ) -> None:
        self._timeout: float = conf.modules.hook_timeout
        self._modules_dir, self._global_hooks_dir = modules_dir, global_hooks_dir
        self.watched, self.releases = watched, releases
        self.owners: dict[str, HookOwner] = {}  # by scope
        self.enabled_modules: list[str] = []
        self.disabled_modules: set[str] | None = None  # None until the modules have been read

    def executor(self, run: Run) -> Executor:
        return Executor(self._timeout, run.cancelled)

    def inputs(self, owner: HookOwner) -> Inputs:
        """Returns what an owner's hooks see: the global values and the owner's own."""
        shared = self.owners[GLOBAL]
        if owner is shared:
            return Inputs({GLOBAL: shared.values()}, {GLOBAL: shared.settings()})
        global_values = shared.values() | {"enabledModules": list(self.enabled_modules)}
        return Inputs(
            {GLOBAL: global_values, owner.key: owner.values()},
            {GLOBAL: shared.settings(), owner.key: owner.settings()},
        )

    def read_global_values(self) -> Substeps:
        shared, schemas = None, openapi.Schemas()
        static, texts = dict[str, Any](), dict[str, Any]()
        if folder := self._modules_dir:
            shared = yield functools.partial(folders.read_values, folder)
            static, texts, _ = folders.section(shared or {}, GLOBAL, folder)
        if self._global_hooks_dir:
            schemas = yield functools.partial(openapi.read_schemas, self._global_hooks_dir)
        owner = self.owners[GLOBAL]
        owner.static_values, owner.static_texts = static, texts
        schemas.refuse_unreadable()  # only now, since a fence may need the static values
        owner.schemas = schemas
        owner.sources = frozenset(
            [missing_inputs.GLOBAL_PREFIX + name for name in schemas.files]
            + ([] if shared is None else [missing_inputs.SHARED_VALUES])
        )

    def check_settings(self, run: Run, owner: HookOwner) -> Substeps:
        """Raises if the owner's or the global settings break their schema."""
        yield from self._validate(
            run,
            owner,
            lambda each: each.schemas.settings_checks(each.static_values, each.settings()),
        )

    def _validate(
        self, run: Run, owner: HookOwner, checks_of: Callable[[HookOwner], list[openapi.Check]]
    ) -> Substeps:
        if checks := [*checks_of(self.owners[GLOBAL]), *checks_of(owner)]:
            yield functools.partial(self.executor(run).validate, checks)

    def load_hooks(self, run: Run, owner: HookOwner) -> Substeps:
        """Reads the bindings of new or moved hooks, and returns the names of all hooks."""
        assert owner.folder is not None
        folder, executor = owner.folder, self.executor(run)
        known = {hook.path for hook in owner.hooks.values()}

        def load() -> tuple[list[str], list[Hook]]:
            paths = hook_files.find_module_hooks(folder)
            for path in (*paths.values(), *hook_files.go_hooks(folder / "hooks").values()):
                hook_files.refuse_unrunnable(path)
            new = [(name, path) for name, path in paths.items() if path not in known]
            return list(paths), [
                executor.configure(name, path, MODULE_STAGES) for name, path in new
            ]

        names, hooks = yield load
        for hook in hooks:
            # Queued tasks refer to the bindings that a hook began with.
            old = owner.hooks.get(hook.name)
            owner.hooks[hook.name] = old._replace(path=hook.path) if old else hook
        return names

    def run_hook(
        self,
        run: Run,
        owner: HookOwner,
        hook: Hook,
        binding: str,
        build: Callable[[Contexts], list[Json]],
        is_event: bool = False,
    ) -> Substeps:
        """Runs one hook, stores its patches, and returns whether the values have changed."""
        executor, inputs = self.executor(run), self.inputs(owner)
        contexts = Contexts(hook.bindings, self.watched, executor)

        def work() -> Patches | None:
            built = build(contexts)
            return executor.run_hook(hook, built, inputs) if built else None

        if (written := (yield work)) is None:
            return False
        before = owner.document()
        # An event covers only one record, so its patch adds to the earlier ones.
        replaces = not is_event and (hook.name, binding) not in owner.has_run
        with masking.masking_values(inputs.values, only_secrets=True, but=hook.path):
            try:
                owner.patch_settings(run.tx, written.settings)
                if written.values is not None:
                    owner.patch_values(run.tx, hook, binding, written.values, replaces)
            except InvalidRequest as error:
                raise InvalidRequest(f"{hook.path}: {error}") from None
        owner.has_run.add((hook.name, binding))
        return owner.document() != before

    def run_stage(
        self, run: Run, owner: HookOwner, stage: str, more: Json | None = None
    ) -> Substeps:
        """Runs a stage's hooks in order, and returns whether the values have changed."""
        before, build = owner.document(), functools.partial(Contexts.stage, name=stage, more=more)
        for hook in owner.at_stage(stage):
            if (step := (hook.name, stage)) not in owner.finished:
                yield from self.run_hook(run, owner, hook, stage, build)
            if stage == "onStartup":
                owner.finished.add(step)
        return owner.document() != before

    def synchronize(self, run: Run, owner: HookOwner, hook: Hook, watch: Watch) -> Substeps:
        build = functools.partial(Contexts.synchronization, watch=watch)
        return (yield from self.run_hook(run, owner, hook, watch.label, build))

    def install(self, run: Run, owner: HookOwner) -> Substeps:
        """Renders and applies a release. Returns whether `afterHelm` has changed the values."""
        assert owner.folder is not None
        yield from self.run_stage(run, owner, "beforeHelm")
        yield from self._validate(
            run, owner, lambda each: each.schemas.values_checks(each.values())
        )
        given, kinds = self.inputs(owner).values, list(self.releases.resources)
        sources = {*owner.sources, *self.owners[GLOBAL].sources}
        variables = {"values": given[owner.key], "global_values": given[GLOBAL]}
        rendered, texts, _ = yield functools.partial(
            self.executor(run).render, owner.folder, kinds, variables, self._as_typed(owner)
        )
        sources |= missing_inputs.sources_of(texts, given[GLOBAL]["enabledModules"])
        disabled = self.disabled_modules or ()
        lost = missing_inputs.lost_since(owner.saved().sources, sources, texts, disabled)
        with masking.masking_values(given, only_secrets=True):
            self.check_changes(owner, lost, rendered)
            self.releases.apply(run.tx, owner.scope, rendered)
        owner.save(run.tx, sources=tuple(sorted(sources)))
        return (yield from self.run_stage(run, owner, "afterHelm"))

    def _as_typed(self, owner: HookOwner) -> Json:
        return {"values": owner.texts(), "global_values": self.owners[GLOBAL].texts()}

    def check_changes(self, owner: HookOwner, lost: Collection[str], rendered: Rendered) -> None:
        """Raises if a missing input may be the reason why a record would change or go."""
        assert owner.folder is not None
        has_servers = bool(self.releases.servers(owner.scope))
        missing = list(missing_inputs.of_lost_sources(lost, owner.folder, has_servers))
        if owner.saved().sources is None:  # stored by a version that did not keep patches
            unread = ["any global hook"] if self.disabled_modules is None else []
            hooks = *owner.unrun_hooks(), *self.owners[GLOBAL].unrun_hooks(), *unread
            missing += map(missing_inputs.of_unrun_hook, hooks)
            if masking.texts_in(self._as_typed(owner)):
                missing.append(missing_inputs.OF_TYPED_VALUES)
        if missing:
            missing_inputs.check_changes(missing, self.releases.changes(owner.scope, rendered))

    def load_hooks_to_uninstall(self, run: Run, owner: HookOwner) -> Substeps:
        """Loads the hooks. If records exist, a broken hook raises: it may be their backup."""
        try:
            yield from self.load_hooks(run, owner)
        except MoorageError as error:
            if owner.scope in self.releases.owners():
                raise
            LOG.warning("Removing %s, which has no records, without hooks: %s", owner.scope, error)

    def uninstall(self, run: Run, owner: HookOwner) -> Substeps:
        if owner.scope in self.releases.owners():
            yield from self.run_stage(run, owner, "beforeDeleteHelm")
            self.releases.apply(run.tx, owner.scope, {})
        yield from self.run_stage(run, owner, "afterDeleteHelm")
        owner.save(run.tx, patches=(), sources=None)


def rerun(run: Run) -> Keep:
    """Repeats a task with the values that `afterHelm` has changed, up to a limit."""
    if (reruns := run.task.state.get("reruns", 0)) >= _MAX_RERUNS:
        name = run.task.target
        raise InvalidRequest(f"The afterHelm hooks of {name} change its values at every run")
    return Keep({"reruns": reruns + 1})
