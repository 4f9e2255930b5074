"""Puts hosts into the aggregates that have the metadata which their rows state."""

import itertools
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from moorage.placement.records import ZONE
from moorage.records import Json
from moorage.spelling import folded
from moorage_rpc.exceptions import InvalidRequest


class Memberships:
    """A copy of the stored aggregates, which hosts join and leave."""

    def __init__(self, stored: Iterable[Mapping[str, Any]]) -> None:
        self._metadata: dict[str, dict[str, str]] = {}
        self._hosts: dict[str, dict[str, None]] = {}  # each an ordered set
        self._names_by_host = defaultdict[str, set[str]](set)
        self._names_by_value = defaultdict[tuple[str, str], list[str]](list)
        self._spellings: dict[tuple[str, str], str] = {}
        self._changed: set[str] = set()
        self._losses = defaultdict[tuple[str, str], list[str]](list)
        for each in stored:
            self._add(each["name"], each["metadata"], each["hosts"])

    def assign(self, host: str, stated: dict[str, str], place: str) -> None:
        """Gives a host these values, where an empty one stands for none."""
        stated = {key: _as_typed(value) for key, value in stated.items()}
        own, before = self._names_by_host[host], self._values(host)
        for name in [name for name in own if self._contradicts(name, stated)]:
            own.remove(name)
            del self._hosts[name][host]
            self._changed.add(name)
        for key, value in stated.items():
            if value and key not in (values := self._values(host)):
                name = self._choose(key, values | stated, place) or self._create(key, value, place)
                own.add(name)
                self._hosts[name][host] = None
                self._changed.add(name)
        for key in before.keys() - self._values(host).keys() - stated.keys():
            self._losses[key, before[key]].append(host)

    def changed(self) -> list[Json]:
        return [
            {"name": name, "hosts": list(self._hosts[name]), "metadata": self._metadata[name]}
            for name in sorted(self._changed)
        ]

    def warnings(self) -> list[str]:
        """Names the metadata that hosts lost with an aggregate, though no column states it."""
        return [
            f"leaving an aggregate also takes {key}={value} from {', '.join(hosts)}"
            for (key, value), hosts in sorted(self._losses.items())
        ]

    def _values(self, host: str) -> dict[str, str]:
        names = sorted(self._names_by_host[host])
        return {key: value for name in names for key, value in self._metadata[name].items()}

    def _contradicts(self, name: str, values: dict[str, str]) -> bool:
        pairs = self._metadata[name].items()
        return any(_comparable(values.get(key, own)) != _comparable(own) for key, own in pairs)

    def _choose(self, key: str, values: dict[str, str], place: str) -> str | None:
        """Finds the aggregate with the key's value, preferring one that adds no other value."""
        having = self._names_by_value[key, _comparable(values[key])]
        names = sorted(name for name in having if not self._contradicts(name, values))
        if exact := [name for name in names if self._metadata[name].keys() <= values.keys()]:
            return exact[0]
        if len(names) > 1:
            raise InvalidRequest(
                f"{_cell(place, key)}: the aggregates {names[0]} and {names[1]} both have "
                "this value. Add a column for a key in which they differ"
            )
        return names[0] if names else None

    def _create(self, key: str, value: str, place: str) -> str:
        # `R1` beside `r1` would be a second rack, and let a group's members share the real one.
        other = self._spellings.get((key, folded(value)), value)
        if _comparable(other) != _comparable(value):
            reason = f"{value!r} is spelt {other!r} in another row or aggregate. Use one spelling"
            raise InvalidRequest(f"{_cell(place, key)}: {reason}")
        first = value if key == ZONE else f"{key}-{value}"
        names = itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2)))
        name = next(name for name in names if name not in self._metadata)
        self._add(name, {key: value}, ())
        return name

    def _add(self, name: str, metadata: dict[str, str], hosts: Iterable[str]) -> None:
        self._metadata[name], self._hosts[name] = metadata, dict.fromkeys(hosts)
        for host in hosts:
            self._names_by_host[host].add(name)
        for key, value in metadata.items():
            self._names_by_value[key, _comparable(value)].append(name)
            self._spellings[key, folded(value)] = value


def _cell(place: str, key: str) -> str:
    return f"{place}, column {key if key == ZONE else f'aggregate:{key}'}"


def _as_typed(value: str) -> str:
    """Undoes what a spreadsheet does to `true` and `false`, since extra specs compare text."""
    return value.lower() if value in ("TRUE", "FALSE") else value


def _comparable(value: str) -> str:
    is_flag = value.lower() in ("true", "false")
    return value.lower() if is_flag else unicodedata.normalize("NFC", value)
