"""What the global hooks, a module and a package have in common: hooks, values and a release."""

import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from moorage.db.transaction import Transaction
from moorage.modules import folders, patches, values
from moorage.modules.folders import GLOBAL
from moorage.modules.hooks import Hook
from moorage.modules.records import Patch, SavedState
from moorage.queues.records import Job
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest


@dataclasses.dataclass(eq=False)
class HookOwner:
    """It lives in the leader's process, and a new leader builds it anew. `memory` is stored."""

    scope: str  # of its tasks, and the owner of its release
    key: str  # of its values
    settings: Callable[[], Json]
    save_settings: Callable[[Transaction, Json], None]
    memory: Callable[[], SavedState]
    save_memory: Callable[[Transaction, SavedState], None]
    on_new_values: Callable[[Transaction], None]
    on_hook_back: Callable[[Transaction, str], None]
    hook_job: Callable[[str, str, bool], tuple[str, Job]]  # from a hook, its queue, and "is a sync"
    folder: Path | None = None
    hooks_folder: Path | None = None
    static_values: Json = dataclasses.field(default_factory=dict)
    sources: frozenset[str] = frozenset()  # of its static values
    hooks: dict[str, Hook] = dataclasses.field(default_factory=dict)
    watching: set[str] = dataclasses.field(default_factory=set)  # names of hooks
    next_ticks: dict[tuple[str, int], float] = dataclasses.field(default_factory=dict)
    finished: set[str] = dataclasses.field(default_factory=set)  # what start-up need not repeat
    has_run: set[tuple[str, str]] = dataclasses.field(default_factory=set)  # hook and binding

    def use(self, module: folders.Module) -> None:
        self.folder, self.hooks_folder = module.folder, module.folder / "hooks"
        self.static_values, self.sources = module.values, module.sources

    def remember(self, tx: Transaction, **fields: Any) -> None:
        if (memory := msgspec.structs.replace(self.memory(), **fields)) != self.memory():
            self.save_memory(tx, memory)

    def forget(self, tx: Transaction, hook: str) -> None:
        """Drops a hook that is gone, with its patches."""
        self.remember(
            tx,
            patches=tuple(patch for patch in self.memory().patches if patch.hook != hook),
            fences=tuple(name for name in self.memory().fences if name != hook),
        )
        self.hooks.pop(hook, None)
        self.watching.discard(hook)
        self.next_ticks = {key: due for key, due in self.next_ticks.items() if key[0] != hook}

    def unpatched(self) -> Json:
        return {self.key: values.merged(self.static_values, self.settings())}

    def document(self) -> Json:
        """Its values under its key. That of the global hooks may have `...Enabled` keys too."""
        return patches.applied(self.unpatched(), self.memory().patches)

    def values(self) -> Json:
        own = self.document().get(self.key)
        return own if isinstance(own, dict) else {}

    def at_stage(self, stage: str) -> list[Hook]:
        hooks = [hook for hook in self.hooks.values() if stage in hook.bindings.stages]
        return sorted(hooks, key=lambda hook: (hook.bindings.stages[stage], hook.name))

    def unrun_hooks(self) -> Iterator[str]:
        """The hooks with a schedule or watch that has yet to run under this leader."""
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
        self.save_settings(tx, settings)

    def patch_values(
        self, tx: Transaction, hook: Hook, binding: str, operations: list[Json], replaces: bool
    ) -> None:
        """With `replaces`, what the hook wrote for this binding, or one it has given up, goes."""
        is_global = self.key == GLOBAL
        values.check_patch(
            operations, lambda key: key == self.key or (is_global and key.endswith("Enabled"))
        )
        others = hook.bindings.labels() - {binding}
        in_force = patches.after_run(
            self.unpatched(),
            self.memory().patches,
            [Patch(hook.name, binding, operation) for operation in operations],
            lambda old: replaces and old.hook == hook.name and old.binding not in others,
            self.hooks,
        )
        values.check_flags(patches.applied(self.unpatched(), in_force), self.key)
        self.remember(tx, patches=in_force)
