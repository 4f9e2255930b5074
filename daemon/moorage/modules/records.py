"""The stored records of modules and packages."""

from typing import Literal

import msgspec

from moorage.failover.fence import BEFORE_EVACUATION, BEFORE_FAILOVER
from moorage.records import Json, Record


class Patch(Record, frozen=True):
    """One operation of a values patch, and the hook and binding that wrote it."""

    hook: str
    binding: str
    operation: Json


class SavedState(Record, frozen=True, omit_defaults=True):
    """The part of a `HookOwner`'s state that a new leader needs."""

    patches: tuple[Patch, ...] = ()
    sources: tuple[str, ...] | None = None  # of the last render; see `missing_inputs`
    fences: tuple[str, ...] = ()  # the global hooks that have `beforeFailover`
    evacuation_fences: tuple[str, ...] = ()  # those that have `beforeEvacuation`

    def fences_at(self, stage: str | None = None) -> tuple[str, ...]:
        """Names the hooks that are fences at a stage, or else at any."""
        by_stage = {BEFORE_FAILOVER: self.fences, BEFORE_EVACUATION: self.evacuation_fences}
        return by_stage[stage] if stage else self.fences + self.evacuation_fences


class ModuleConfig(Record, frozen=True):
    """The operator's settings for a module, or for the global values."""

    id: str
    enabled: bool | None = None
    settings: Json = {}
    saved: SavedState = msgspec.field(default=SavedState(), name="memory")
    as_typed: Json = {}  # the settings' `scalars.texts_of`


class ModuleStatus(Record, frozen=True):
    """A module's row in `module list`."""

    id: str
    enabled: bool
    status: Literal["pending", "ready", "error", "disabled"]
    reason: str | None = None
    weight: int = 0
    critical: bool = False
    version: str = ""
    disable_warning: str | None = None


class Package(Record, frozen=True):
    """An installed package, with its version and settings."""

    id: str
    version: str
    settings: Json = {}
    status: Literal["pending", "ready", "removing"] = "pending"
    saved: SavedState = msgspec.field(default=SavedState(), name="memory")
    as_typed: Json = {}  # the settings' `scalars.texts_of`
