"""What is stored about modules and packages."""

from typing import Literal

from moorage.records import Json, Record


class Patch(Record, frozen=True):
    """One operation of a values patch, and who wrote it."""

    hook: str
    binding: str
    operation: Json


class SavedState(Record, frozen=True, omit_defaults=True):
    """What a new leader must know of a module's, a package's or the global hooks' past."""

    patches: tuple[Patch, ...] = ()
    sources: tuple[str, ...] | None = None  # of the last render, as `doubts` explains
    fences: tuple[str, ...] = ()  # the global hooks that have `beforeFailover`


class ModuleConfig(Record, frozen=True):
    """What the operator has said about a module, or about the global values."""

    id: str
    enabled: bool | None = None
    settings: Json = {}
    memory: SavedState = SavedState()


class ModuleStatus(Record, frozen=True):
    id: str
    enabled: bool
    status: Literal["pending", "ready", "error", "disabled"]
    reason: str | None = None
    weight: int = 0
    critical: bool = False
    version: str = ""


class Package(Record, frozen=True):
    id: str
    version: str
    settings: Json = {}
    status: Literal["pending", "ready", "removing"] = "pending"
    memory: SavedState = SavedState()
