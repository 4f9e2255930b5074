"""Non-numeric host fields, stored so that a function runs once for each distinct value."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from moorage.placement.records import Host

_ANSWERS_KEPT = 64


class Distinct:
    """Gives each distinct value of a field a code, and caches functions' results by code."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._codes: dict[Hashable, int] = {}
        self._answers: dict[Hashable, NDArray[Any]] = {}

    def code(self, value: Any) -> int:
        key = value if isinstance(value, str | frozenset) else msgspec.json.encode(value)
        code = self._codes.setdefault(key, len(self.values))
        if code == len(self.values):
            self.values.append(value)
        return code

    def answers(
        self, kind: type, function: Callable[..., Any], *arguments: Hashable
    ) -> NDArray[Any]:
        known = self._answers.get(key := (function, arguments))
        if known is None or len(known) < len(self.values):
            new_values = self.values[0 if known is None else len(known) :]
            new: NDArray[Any] = np.fromiter((function(v, *arguments) for v in new_values), kind)
            known = self._answers[key] = new if known is None else np.concatenate([known, new])
            if len(self._answers) > _ANSWERS_KEPT:
                del self._answers[next(iter(self._answers))]
        return known


class Facts:
    """One non-numeric field of a set of hosts."""

    __slots__ = ("_codes", "_distinct")

    def __init__(self, distinct: Distinct, codes: NDArray[np.intp]) -> None:
        self._distinct, self._codes = distinct, codes

    def test(self, function: Callable[..., bool], *arguments: Hashable) -> NDArray[np.bool_]:
        """Returns `function(value, *arguments)` for each host, as a mask.

        Results are cached by function and arguments, so pass a pure function, and not a lambda.
        """
        return self.map(bool, function, *arguments)

    def map(self, kind: type, function: Callable[..., Any], *arguments: Hashable) -> NDArray[Any]:
        return self._distinct.answers(kind, function, *arguments).take(self._codes, mode="wrap")

    def groups(
        self, function: Callable[..., Any], *arguments: Hashable
    ) -> tuple[NDArray[Any], NDArray[np.intp]]:
        """Returns the function's distinct results, sorted, and each host's index into them."""
        answers = self._distinct.answers(object, function, *arguments)
        distinct, indexes = np.unique(answers, return_inverse=True)
        return distinct, indexes.take(self._codes, mode="clip")


# The (key, value) pairs of all the aggregates that a host is in.
Metadata = frozenset[tuple[str, str]]


def listed(metadata: Metadata, key: str) -> set[str]:
    """Returns a key's values, with comma-separated lists split."""
    return {item.strip() for name, value in metadata if name == key for item in value.split(",")}


def least(metadata: Metadata, key: str, kind: type) -> float:
    """Returns a key's smallest value, or NaN if it has none or one that is not a number."""
    try:
        return float(min(kind(value) for name, value in metadata if name == key))
    except (ValueError, OverflowError):
        return np.nan


FIELDS = frozenset(
    {"host", "nodename", "host_ip", "cpu_info", "supported_instances", "stats", "service"}
    | {"hypervisor_hostname", "hypervisor_type", "hypervisor_version"}
)
NOVA_FIELDS = frozenset({"uuid", "cell_uuid"})  # only Nova's nodes have these


def lookup(host: Host, path: tuple[str, ...]) -> Any:
    """Returns the value at a path such as `("cpu_info", "topology", "cores")`, or None.

    If the path does not begin with a field of the host, it is looked up in `stats`.
    """
    first, *rest = path
    value: Any = getattr(host, first, None) if first in FIELDS or first in NOVA_FIELDS else None
    if value is None:
        value = host.stats.get(first)
    for name in rest:
        if isinstance(value, str):  # Nova's drivers report cpu_info as JSON text
            try:
                value = msgspec.json.decode(value)
            except (msgspec.DecodeError, RecursionError):
                return None
        value = value.get(name) if isinstance(value, Mapping) else None
    return value
