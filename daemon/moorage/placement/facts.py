"""Host fields that are not numbers, held so that a question is asked once per distinct value."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from moorage.placement.records import Host

_ANSWERS_KEPT = 64


class Distinct:
    """Numbers the distinct values of one field, and remembers answers about them."""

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
        self, kind: type, question: Callable[..., Any], *arguments: Hashable
    ) -> NDArray[Any]:
        known = self._answers.get(key := (question, arguments))
        if known is None or len(known) < len(self.values):
            new_values = self.values[0 if known is None else len(known) :]
            new: NDArray[Any] = np.fromiter(
                (question(value, *arguments) for value in new_values), kind
            )
            known = self._answers[key] = new if known is None else np.concatenate([known, new])
            if len(self._answers) > _ANSWERS_KEPT:
                del self._answers[next(iter(self._answers))]
        return known


class Facts:
    """One field of some hosts."""

    __slots__ = ("_codes", "_distinct")

    def __init__(self, distinct: Distinct, codes: NDArray[np.intp]) -> None:
        self._distinct, self._codes = distinct, codes

    def test(self, question: Callable[..., bool], *arguments: Hashable) -> NDArray[np.bool_]:
        """`question(value, *arguments)` for each host.

        Answers are remembered by question and arguments, so pass a pure, named function.
        """
        return self.map(bool, question, *arguments)

    def map(self, kind: type, question: Callable[..., Any], *arguments: Hashable) -> NDArray[Any]:
        return self._distinct.answers(kind, question, *arguments).take(self._codes, mode="clip")

    def groups(
        self, question: Callable[..., Any], *arguments: Hashable
    ) -> tuple[NDArray[Any], NDArray[np.intp]]:
        """The distinct answers in order, and for each host the index of its own."""
        answers = self._distinct.answers(object, question, *arguments)
        distinct, indexes = np.unique(answers, return_inverse=True)
        return distinct, indexes.take(self._codes, mode="clip")


# The (key, value) pairs of all the aggregates that a host is in.
Metadata = frozenset[tuple[str, str]]


def listed(metadata: Metadata, key: str) -> set[str]:
    """The values of a key, each of which may be a list with commas."""
    return {item.strip() for name, value in metadata if name == key for item in value.split(",")}


def least(metadata: Metadata, key: str, kind: type) -> float:
    """The smallest value of a key. NaN if it has none, or one that is not a number."""
    try:
        return float(min(kind(value) for name, value in metadata if name == key))
    except (ValueError, OverflowError):
        return np.nan


_HOST_FIELDS = frozenset(
    {
        "host",
        "nodename",
        "hypervisor_hostname",
        "hypervisor_type",
        "hypervisor_version",
        "host_ip",
        "cpu_info",
        "supported_instances",
        "stats",
        "service",
    }
)


def is_field(name: str) -> bool:
    return name in _HOST_FIELDS


def lookup(host: Host, path: tuple[str, ...]) -> Any:
    """The value at a path such as `("cpu_info", "topology", "cores")`, or None.

    A first name that is no field of the host is sought in its `stats`.
    """
    first, *rest = path
    value: Any = None
    if first == "service":
        value = {"host": host.host, "disabled": host.disabled, "forced_down": host.forced_down}
    elif first in _HOST_FIELDS:
        value = getattr(host, first)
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
