"""The state that a module, a package and the global hooks have in common."""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, Self

import msgspec

from moorage import scalars
from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.failover.fence import BEFORE_EVACUATION, BEFORE_FAILOVER
from moorage.modules import folders, patches, values
from moorage.modules.folders import GLOBAL
from moorage.modules.hooks import Hook
from moorage.modules.openapi import Schemas
from moorage.modules.records import ModuleConfig, Package, Patch, SavedState
from moorage.queues.records import Job
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest


@dataclasses.dataclass(eq=False)
class HookOwner:
    """A module, a package or the set of global hooks, with its hooks and values.

    Only the leader has these objects, and a new leader builds them again from the stored records.
    """

    scope: str  # the `Job.scope` of its tasks, and the owner's name in its release
    key: str  # the top-level key of its values
    records: Records[Any]  # of `ModuleConfig` or `Package`
    record_id: str
    on_new_values: Callable[[Transaction], None]
    on_hook_back: Callable[[Transaction, str], None]
    hook_job: Callable[[str, str, bool], tuple[str, Job]]  # takes hook, queue and is_awaited
    folder: Path | None = None
    hooks_folder: Path | None = None
    static_values: Json = dataclasses.field(default_factory=dict)
    static_texts: Json = dataclasses.field(default_factory=dict)  # as they were typed
    sources: frozenset[str] = frozenset()  # of its static values
    schemas: Schemas = dataclasses.field(default_factory=Schemas)
    hooks: dict[str, Hook] = dataclasses.field(default_factory=dict)
    watching: set[str] = dataclasses.field(default_factory=set)  # names of hooks
    next_ticks: dict[tuple[str, int], float] = dataclasses.field(default_factory=dict)
    finished: set[tuple[str, object]] = dataclasses.field(default_factory=set)  # start-up steps
    has_run: set[tuple[str, str]] = dataclasses.field(default_factory=set)  # hook and binding
    pinned: Package | None = None  # a package keeps these settings until its next `Configure` task

    def use(self, module: folders.Module) -> Self:
        self.folder, self.hooks_folder = module.folder, module.folder / "hooks"
        self.static_values, self.sources = module.values, module.sources
        self.schemas, self.static_texts = module.schemas, module.texts
        return self

    def _record(self) -> ModuleConfig | Package:
        return self.records.get(self.record_id) or ModuleConfig(self.record_id)

    def settings(self) -> Json:
        return (self.pinned or self._record()).settings

    def texts(self) -> Json:
        """Returns how its values were typed, as `scalars.texts_of` gives it."""
        record = self.pinned or self._record()
        # The second layer keeps a setting of 1.1 from getting the text of a default of 1.10.
        return values.merged(self.static_texts, scalars.texts_of(record.settings), record.as_typed)

    def saved(self) -> SavedState:
        return self._record().saved

    def save(self, tx: Transaction, **fields: Any) -> None:
        if (saved := msgspec.structs.replace(self.saved(), **fields)) != self.saved():
            tx.update(self.records, self._record(), saved=saved)

    def save_fences(self, tx: Transaction, hook: str, stages: Collection[str]) -> None:
        """Remembers at which of its stages a hook is a fence, so that its loss is noticed."""

        def names(stage: str) -> tuple[str, ...]:
            others = set(self.saved().fences_at(stage)) - {hook}
            return tuple(sorted(others | {hook} if stage in stages else others))

        self.save(tx, fences=names(BEFORE_FAILOVER), evacuation_fences=names(BEFORE_EVACUATION))

    def forget(self, tx: Transaction, hook: str) -> None:
        """Drops a hook that is gone, with its patches."""
        kept = tuple(patch for patch in self.saved().patches if patch.hook != hook)
        self.save(tx, patches=kept)
        self.save_fences(tx, hook, stages=())
        self.hooks.pop(hook, None)
        self.watching.discard(hook)
        self.next_ticks = {key: due for key, due in self.next_ticks.items() if key[0] != hook}

    def unpatched(self) -> Json:
        return {self.key: self.schemas.layered(self.static_values, self.settings())}

    def document(self) -> Json:
        """Returns the patched values under the owner's key, with any `...Enabled` flags."""
        return patches.applied(self.unpatched(), self.saved().patches)

    def values(self) -> Json:
        own = self.document().get(self.key)
        return own if isinstance(own, dict) else {}

    def at_stage(self, stage: str) -> list[Hook]:
        hooks = [hook for hook in self.hooks.values() if stage in hook.bindings.stages]
        return sorted(hooks, key=lambda hook: (hook.bindings.stages[stage], hook.name))

    def unrun_hooks(self) -> Iterator[str]:
        """Yields the hooks with a schedule or watch that has not yet run under this leader."""
        for name, hook in self.hooks.items():
            if any((name, b) not in self.has_run for b in hook.bindings.labels_after_start_up()):
                yield str(hook.path)

    def patch_settings(self, tx: Transaction, operations: list[Json]) -> None:
        if not operations:
            return
        values.check_patch(operations, lambda key: key == self.key)
        document = values.patched({self.key: self.settings()}, operations, strict=True)
        if not isinstance(settings := document.get(self.key, {}), dict):
            raise InvalidRequest(f"a settings patch must leave /{self.key} a map")
        tx.update(self.records, self._record(), settings=settings)
        if self.pinned:
            self.pinned = msgspec.structs.replace(self.pinned, settings=settings)

    def patch_values(
        self, tx: Transaction, hook: Hook, binding: str, operations: list[Json], replaces: bool
    ) -> None:
        """Stores a patch. `replaces` drops the hook's older ones for this or a removed binding."""
        is_global = self.key == GLOBAL
        values.check_patch(
            operations, lambda key: key == self.key or (is_global and key.endswith("Enabled"))
        )
        others = hook.bindings.labels() - {binding}
        in_force = patches.after_run(
            self.unpatched(),
            self.saved().patches,
            [Patch(hook.name, binding, operation) for operation in operations],
            lambda old: replaces and old.hook == hook.name and old.binding not in others,
            self.hooks,
        )
        values.check_flags(patches.applied(self.unpatched(), in_force), self.key)
        self.save(tx, patches=in_force)
