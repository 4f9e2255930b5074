"""Finds the class that an option names."""

import difflib
import pkgutil
from collections.abc import Mapping
from typing import Any

import stevedore

from moorage_rpc.exceptions import InvalidConfiguration

_UPSTREAM_PREFIXES = ("nova.scheduler.", "neutron.scheduler.")


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("moorage.")


class Plugins:
    """The classes of one entry point group, by short name or class path."""

    def __init__(self, group: str, built_in: Mapping[str, Any] | None = None) -> None:
        manager: stevedore.ExtensionManager[Any] = stevedore.ExtensionManager(group)
        self.classes = {**(built_in or {}), **{each.name: each.plugin for each in manager}}

    def find(self, name: str, option: str) -> tuple[str, Any]:
        """Returns the short name and the class. Nova's and Neutron's paths map to moorage's."""
        path, _, last = name.replace(":", ".").rpartition(".")
        if path and not name.startswith(_UPSTREAM_PREFIXES):
            try:
                return last, pkgutil.resolve_name(name)
            except (ImportError, AttributeError, ValueError) as error:
                raise InvalidConfiguration(f"{option}: cannot load {name}: {error}") from None
        if last in self.classes:
            return last, self.classes[last]
        for short_name, found in self.classes.items():
            if found.__name__ == last:
                return short_name, found
        close = difflib.get_close_matches(last, self.classes, n=1)
        hint = f"did you mean {close[0]}?" if close else f"known are {', '.join(self.classes)}"
        raise InvalidConfiguration(f"{option}: {name} is unknown; {hint}")
