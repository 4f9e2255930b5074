"""Reads the files of a stack: its templates, its environments and what `get_file` names."""

import functools
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from moorage.cli import files
from moorage.cli.heat.template import Environment, Template, parse_template
from moorage.records import parse
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.inputs import read_text


def is_template(kind: str) -> bool:
    """Says whether a resource's type names a file."""
    return kind.lower().endswith((*files.YAML_SUFFIXES, ".template", ".json", ".hot"))


def beside(file: str, path: str) -> str:
    """Resolves a path that a file gives. A URL of another machine stays as it is."""
    path = path.removeprefix("file://")
    return path if "://" in path else os.path.normpath(Path(file).parent / path)


class Sources:
    """Reads each file once, so that every step of an apply sees the same text."""

    def __init__(self, file: str, environment_files: Sequence[str] = ()) -> None:
        self.template = functools.cache(lambda path: parse_template(_read(path), path))
        self.text = functools.cache(read_text)
        self.root: Template = self.template(file)
        self.environments = [_environment(each) for each in environment_files]
        merged = {
            kind: beside(path, target)
            if isinstance(target, str) and is_template(target)
            else target
            for path, each in zip(environment_files, self.environments, strict=True)
            for kind, target in (each.resource_registry or {}).items()
        }
        # Null undoes a mapping. Heat itself knows Neutron's types by their old names.
        given = {kind: target for kind, target in merged.items() if target}
        for key in given.keys() & {"resources", "base_url"}:
            raise InvalidRequest(f"resource_registry: its key {key} is not supported")
        registry = {"OS::Quantum*": "OS::Neutron*"} | given
        self._registry = parse(registry, dict[str, str], "resource_registry")

    def type_of(self, kind: str, template: Template, enclosing: Collection[str]) -> str:
        """Gives a resource's real type, or the path of its template.

        A template that stands in for a type may use that type, so `enclosing` files are not chosen.
        """
        if is_template(kind) and kind not in self._registry:
            return beside(template.file, kind)
        for _ in range(len(self._registry) + 1):
            target = self._mapped(kind)
            if target == kind or target in enclosing:
                return kind
            if is_template(kind := target):
                return kind
        raise InvalidRequest(f"resource_registry: {kind} is mapped in a circle")

    def _mapped(self, kind: str) -> str:
        if kind in self._registry:
            return self._registry[kind]
        prefixes = [key[:-1] for key in self._registry if key.endswith("*")]
        if (prefix := max(filter(kind.startswith, prefixes), key=len, default=None)) is None:
            return kind
        target = self._registry[f"{prefix}*"]
        return target[:-1] + kind.removeprefix(prefix) if target.endswith("*") else target


def _read(path: str) -> Any:
    return files.read_typed(path, is_yaml=not path.lower().endswith(".json"))  # as Heat does


def _environment(path: str) -> Environment:
    """Reads an environment. An empty file would silently turn every value into its default."""
    if not (data := _read(path)) and not files.read_text(path).strip():
        raise InvalidRequest(f"{path}: the file is empty")
    return parse(data, Environment, path)
