"""Reads the schemas in an `openapi` folder, fills in their defaults, and checks values by them."""

import dataclasses
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonpointer

from moorage import documents
from moorage.modules import values
from moorage.records import Json, parse, plain
from moorage_rpc import inputs
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.targets import MAX_NESTING

SETTINGS, VALUES = "openapi/config-values.yaml", "openapi/values.yaml"

Check = tuple[str, Json, Json]  # a schema's path, the schema, and what it must accept

_MAX_SCHEMAS = 100_000
_EXTENDED = ("properties", "patternProperties")
_BRANCHES = ("allOf", "anyOf", "oneOf", "not")
_CEL_RULES = ("x-deckhouse-validations", "x-kubernetes-validations")


@dataclasses.dataclass(frozen=True)
class Schemas:
    """The schemas of one module or of the global values. Each is empty if its file is missing."""

    folder: Path = Path()
    settings: Json = dataclasses.field(default_factory=dict)
    values: Json = dataclasses.field(default_factory=dict)
    files: frozenset[str] = frozenset()  # those that are not blank
    problem: str | None = None  # why they cannot be read, which matters only to what would run

    def refuse_unreadable(self) -> None:
        if self.problem:
            raise InvalidRequest(self.problem)

    def layered(self, static: Json, settings: Json) -> Json:
        """Merges the settings over the static values. Defaults fill the keys that are missing."""
        result = values.merged(_with_defaults(static, self.settings), settings)
        return dict(_with_defaults(_with_defaults(result, self.settings), self.values))

    def settings_checks(self, static: Json, settings: Json) -> list[Check]:
        self.refuse_unreadable()
        if not self.settings:
            return []
        # values.yaml may also hold internal values, which are no settings.
        named = {key: static[key] for key in self.settings.get("properties", ()) if key in static}
        document = Schemas(settings=self.settings).layered(named, settings)
        return [(str(self.folder / SETTINGS), self.settings, document)]

    def values_checks(self, document: Json) -> list[Check]:
        return [(str(self.folder / VALUES), self.values, document)] if self.values else []


def read_schemas(folder: Path) -> Schemas:
    names = frozenset(name for name in (SETTINGS, VALUES) if os.path.lexists(folder / name))
    try:
        return _from_texts(folder, {name: inputs.read_text(folder / name) for name in names})
    except InvalidRequest as error:
        return Schemas(folder, files=names, problem=str(error))


def _from_texts(folder: Path, texts: dict[str, str]) -> Schemas:
    def read(name: str, for_helm: bool) -> Json:
        return _read(texts.get(name, ""), folder / name, for_helm)

    settings, own = read(SETTINGS, for_helm=False), read(VALUES, for_helm=True)
    if extension := own.pop("x-extend", None):
        if extension != {"schema": Path(SETTINGS).name}:
            raise InvalidRequest(f"{folder / VALUES}: x-extend can name only config-values.yaml")
        parent = read(SETTINGS, for_helm=True)
        own |= {key: parent.get(key, {}) | own.get(key, {}) for key in _EXTENDED}
        own = {"additionalProperties": False} | _requiring(own, parent.get("required", []))
    return Schemas(folder, settings, own, frozenset(n for n, text in texts.items() if text.strip()))


def validate(checks: list[Check]) -> None:
    """Raises for the first value that breaks its schema. A pattern may never end, so sandbox it."""
    import jsonschema  # slow to import, and only the sandbox needs it

    for path, schema, document in checks:
        try:
            jsonschema.validate(document, schema, jsonschema.Draft4Validator)
        except jsonschema.SchemaError as error:
            raise InvalidRequest(f"{path}: {error.json_path}: {error.message}") from None
        except jsonschema.ValidationError as error:
            # The library's other messages quote the value, which may be secret.
            names_keys = error.validator in ("required", "additionalProperties")
            rule = f"it breaks {error.validator}: {error.validator_value}"
            problem = error.message if names_keys else rule
            raise InvalidRequest(f"{path} refuses {error.json_path}: {problem}") from None


def _read(text: str, path: Path, for_helm: bool) -> Json:
    root = parse(documents.load(text, path), dict[str, object], str(path)) if text.strip() else {}
    return _Reader(root, path, for_helm, itertools.count()).schema(root, 0, is_branch=False)


@dataclasses.dataclass
class _Reader:
    """Turns addon-operator's kind of OpenAPI into plain JSON Schema, with no references."""

    root: Json
    path: Path
    for_helm: bool  # whether `x-required-for-helm` counts; before that, a hook may yet set the key
    count: Iterator[int]

    def schema(self, stated: Any, depth: int, is_branch: bool) -> Json:
        if depth > MAX_NESTING or next(self.count) > _MAX_SCHEMAS:
            raise InvalidRequest(f"{self.path}: it is too deep or too large, or a $ref is a cycle")
        schema = self._parse(stated, dict[str, object], "a schema")
        if "$ref" in schema:
            return self.schema(self._target(schema["$ref"]), depth + 1, is_branch)
        for key in filter(schema.get, _CEL_RULES):
            raise InvalidRequest(f"{self.path}: moorage cannot check the rules of {key}")
        schema = {
            key: self._part(key, value, depth + 1, is_branch or key in _BRANCHES)
            for key, value in schema.items()
            if key not in ("definitions", "$schema", "id")
        }
        # A branch names only some of an object's keys, so it must allow the others.
        if "properties" in schema and not is_branch:
            schema.setdefault("additionalProperties", False)
        if schema.get("nullable") and isinstance(schema.get("type"), str):
            schema["type"] = [schema["type"], "null"]
        return _requiring(schema, schema.get("x-required-for-helm", []) if self.for_helm else [])

    def _part(self, key: str, value: Any, depth: int, is_branch: bool) -> Any:
        if key in (*_EXTENDED, "dependencies"):
            named = self._parse(value, dict[str, object], key)
            return {
                name: each
                if key == "dependencies" and isinstance(each, list)
                else self.schema(each, depth, is_branch or key == "dependencies")
                for name, each in named.items()
            }
        if key in ("required", "x-required-for-helm"):
            return self._parse(value, list[str], key)
        if key in (*_BRANCHES, "items", "additionalItems", "additionalProperties"):
            if isinstance(value, list):
                return [self.schema(each, depth, is_branch) for each in value]
            return value if isinstance(value, bool) else self.schema(value, depth, is_branch)
        if key == "pattern":
            try:
                re.compile(self._parse(value, str, key))
            except re.error as error:
                raise InvalidRequest(f"{self.path}: the pattern {value}: {error}") from None
        return value

    def _parse(self, value: Any, kind: Any, name: str) -> Any:
        return parse(value, kind, f"{self.path}: {name}")

    def _target(self, reference: Any) -> Any:
        file, _, pointer = str(reference).partition("#")
        is_here = not file and pointer.startswith("/")
        if not is_here or (found := jsonpointer.resolve_pointer(self.root, pointer, None)) is None:
            raise InvalidRequest(f"{self.path}: the $ref {reference} is not in this file")
        return found


def _requiring(schema: Json, more: list[str]) -> Json:
    """Adds required keys. JSON Schema allows no empty list of them."""
    required = sorted({*schema.pop("required", ()), *more})
    return schema | ({"required": required} if required else {})


def _with_defaults(value: Any, schema: Any) -> Any:
    if not (schema and isinstance(schema, dict)):
        return value
    if isinstance(value, list):
        return [_with_defaults(each, schema.get("items")) for each in value]
    if not isinstance(value, dict):
        return value
    named = schema.get("properties", {})
    defaults = {k: plain(s["default"]) for k, s in named.items() if s.get("default") is not None}
    return {key: _with_defaults(each, named.get(key)) for key, each in (defaults | value).items()}
