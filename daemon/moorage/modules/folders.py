"""Reads a module's folder."""

import dataclasses
import os
import re
from pathlib import Path
from typing import NamedTuple

from moorage import documents, scalars
from moorage.modules import missing_inputs
from moorage.modules.openapi import Schemas, read_schemas
from moorage.modules.versions import Version, parse_version, satisfies
from moorage.records import Count, Json, Name, Record, conformed, parse
from moorage_rpc import inputs
from moorage_rpc.exceptions import InvalidRequest

GLOBAL = "global"

_WEIGHT_IF_UNSTATED, _WEIGHT_WITHOUT_FILE = 900, 100
_PARTS = {"module.yaml", "values.yaml", "enabled", "hooks", "templates"}


class _Requirements(Record, frozen=True, forbid_unknown_fields=True):
    """The `requirements` section of `module.yaml`."""

    modules: dict[str, str | None] | None = None
    # These three are about a Deckhouse cluster, and say nothing about moorage.
    deckhouse: object = None
    kubernetes: object = None
    bootstrapped: object = None


class _DisableOptions(Record, frozen=True):
    """The `disable` section of `module.yaml`."""

    confirmation: bool = False
    message: str | None = None


class _Manifest(Record, frozen=True, rename="camel"):
    """The contents of `module.yaml`. Deckhouse's other keys are ignored."""

    name: Name | None = None
    weight: Count | None = None
    critical: bool = False
    version: str = "0.0.0"
    requirements: _Requirements | None = None
    exclusive_group: str | None = None
    disable: _DisableOptions | None = None

    @property
    def disable_warning(self) -> str | None:
        if self.disable and self.disable.confirmation:
            return self.disable.message or "its module.yaml asks for that"
        return None


class Requirement(NamedTuple):
    """The version constraint on a required module."""

    constraint: str
    is_optional: bool


@dataclasses.dataclass(frozen=True)
class Module:
    """A module as its folder describes it."""

    name: str
    folder: Path
    weight: int = _WEIGHT_WITHOUT_FILE
    critical: bool = False
    version: Version = (0, 0, 0)
    requires: dict[str, Requirement] = dataclasses.field(default_factory=dict)
    values: Json = dataclasses.field(default_factory=dict)
    texts: Json = dataclasses.field(default_factory=dict)  # the values' `scalars.texts_of`
    enabled: bool | None = None  # as its values say
    sources: frozenset[str] = frozenset()  # the values files that are not blank
    is_empty: bool = False  # has no module file, like a mount point whose volume is missing
    problem: str | None = None  # why the folder cannot be read
    schemas: Schemas = dataclasses.field(default_factory=Schemas)
    exclusive_group: str | None = None  # only one module of a group may be enabled
    disable_warning: str | None = None  # why disabling it must be confirmed

    @property
    def key(self) -> str:
        return values_key(self.name)


def values_key(name: str) -> str:
    """Turns a name such as `node-manager` into its key, `nodeManager`."""
    first, *others = name.split("-")
    return first + "".join(word[:1].upper() + word[1:] for word in others)


def read_modules(folder: Path) -> dict[str, Module]:
    """Reads every module in a folder. A module that cannot be read gets a `problem`."""
    try:
        paths = sorted(each for each in folder.iterdir() if not each.name.startswith("."))
    except OSError as error:
        raise InvalidRequest(f"{folder}: {error.strerror}") from None
    if folder / "module.yaml" in paths:  # its hooks and templates would pass for modules
        raise InvalidRequest(f"{folder}: is one module; name the folder that holds the modules")
    modules: dict[str, Module] = {}
    # A dangling link may be a module whose disk is not mounted, so it must not be skipped.
    for path in (each for each in paths if each.is_dir() or not each.exists()):
        if path.name == "lost+found":
            continue
        try:
            module = read_module(path)
        except InvalidRequest as error:
            module = Module(_name_and_weight(path)[0], path, problem=str(error))
        if duplicate := modules.get(module.name):
            problem = f"{duplicate.folder} and {path} are both the module {module.name}"
            module = dataclasses.replace(duplicate, problem=problem)
        modules[module.name] = module
    return modules


def read_module(folder: Path, name: str | None = None) -> Module:
    """Reads one module. `name` overrides the name that its folder or manifest states."""
    try:
        files = {each.name for each in folder.iterdir()}
    except OSError as error:
        raise InvalidRequest(f"{folder}: {error.strerror}") from None
    _refuse_yml(folder / "module.yaml")
    own_name, weight = _name_and_weight(folder)
    manifest, path = _Manifest(), folder / "module.yaml"
    if path.name in files:
        data = conformed(documents.load_typed(inputs.read_text(path), path), _Manifest, str(path))
        manifest = parse(data, _Manifest, str(path))
        weight = manifest.weight or _WEIGHT_IF_UNSTATED
    name = name or manifest.name or own_name
    if name == GLOBAL:
        raise InvalidRequest(f"{folder}: a module cannot be called {GLOBAL}")
    try:
        version = parse_version(manifest.version)
        stated = (manifest.requirements and manifest.requirements.modules) or {}
        requires = {
            other: _requirement(text or "") for other, text in stated.items() if other != name
        }
    except ValueError as error:
        raise InvalidRequest(f"{path}: {error}") from None
    stated_values, key = read_values(folder), values_key(name)
    values = stated_values or {}
    if unknown := values.keys() - {name, key, f"{key}Enabled"}:
        raise InvalidRequest(f"{folder}/values.yaml: {min(unknown)} must stand under the key {key}")
    own, texts, enabled = section(values, name, folder)
    schemas = read_schemas(folder)
    sources = schemas.files.union(() if stated_values is None else [missing_inputs.VALUES])
    is_empty = files.isdisjoint(_PARTS)
    return Module(
        name,
        folder,
        weight,
        manifest.critical,
        version,
        requires,
        own,
        texts,
        enabled,
        sources,
        is_empty,
        schemas=schemas,
        exclusive_group=manifest.exclusive_group,
        disable_warning=manifest.disable_warning,
    )


def read_values(folder: Path) -> Json | None:
    """Reads `values.yaml` for `section`. None if it is missing or blank; a broken link raises."""
    _refuse_yml(path := folder / "values.yaml")
    text = inputs.read_text(path) if os.path.lexists(path) else ""
    if not text.strip():
        return None
    return parse(documents.load_typed(text, path), dict[str, object], str(path))


def section(values: Json, name: str, folder: Path) -> tuple[Json, Json, bool | None]:
    """Returns a module's values in a `values.yaml`, their texts, and its `...Enabled` flag."""
    key, path = values_key(name), folder / "values.yaml"
    typed = values.get(key) or values.get(name) or {}
    own = conformed(typed, dict[str, object], f"{path}: {key}")
    flag = scalars.conform(values.get(f"{key}Enabled"))
    enabled = None if flag is None else parse(flag, bool, f"{path}: {key}Enabled")
    return own, scalars.texts_of(typed), enabled


def _refuse_yml(path: Path) -> None:
    if os.path.lexists(other := path.with_suffix(".yml")) and not os.path.lexists(path):
        raise InvalidRequest(f"{other}: must be called {path.name}")


def _name_and_weight(folder: Path) -> tuple[str, int]:
    found = re.fullmatch(r"([0-9]+)-(.+)", folder.name)
    return (found[2], int(found[1])) if found else (folder.name, _WEIGHT_WITHOUT_FILE)


def _requirement(text: str) -> Requirement:
    constraint = text.replace("!optional", "").strip()
    satisfies((0, 0, 0), constraint)  # raises if it cannot be read
    return Requirement(constraint, "!optional" in text)
