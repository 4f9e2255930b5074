"""What is stored about modules and packages."""

from typing import Literal

from moorage.records import Json, Record


class ModuleConfig(Record, frozen=True):
    """What the operator has said about a module, or about the global values."""

    id: str
    enabled: bool | None = None
    settings: Json = {}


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
