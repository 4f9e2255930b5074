"""The stored records of modules and packages."""

from typing import Literal

import msgspec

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


class ModuleConfig(Record, frozen=True):
    """The operator's settings for a module, or for the global values."""

    id: str
    enabled: bool | None = None
    settings: Json = {}
    saved: SavedState = msgspec.field(default=SavedState(), name="memory")


class ModuleStatus(Record, frozen=True):
    """A module's row in `module list`."""

    id: str
    enabled: bool
    status: Literal["pending", "ready", "error", "disabled"]
    reason: str | None = None
    weight: int = 0
    critical: bool = False
    version: str = ""


class Package(Record, frozen=True):
    """An installed package, with its version and settings."""

    id: str
    version: str
    settings: Json = {}
    status: Literal["pending", "ready", "removing"] = "pending"
    saved: SavedState = msgspec.field(default=SavedState(), name="memory")
