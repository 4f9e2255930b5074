"""How Heat's functions and parameters read a value: as text, as a list or map, or to compare it.

Heat parses `22.10` and `yes` before it knows that text is wanted, and so gets `22.1` and `True`.
moorage keeps the text as it was typed, and uses Heat's reading where the meaning counts.
"""

import json
import math
import re
from collections.abc import Hashable
from typing import Any, Self

from moorage import scalars
from moorage.records import Json, is_too_deep

_OCTAL = re.compile(r"[-+]?0[0-7_]+")


class TypedText(str):
    """The text of a number or boolean as it was typed, where Heat would have other text."""

    __slots__ = ("in_heat",)
    in_heat: str

    def __new__(cls, text: str, in_heat: str = "") -> Self:
        self = super().__new__(cls, text)
        self.in_heat = in_heat
        return self


def is_boolean(value: Any) -> bool:
    return isinstance(value, bool | scalars.Boolean)


def in_heat(value: Any) -> Any:
    """Returns the plain data that Heat would hold. Its YAML 1.1 reads `0644` as octal."""
    if isinstance(value, dict):
        return {key: in_heat(each) for key, each in value.items()}
    if isinstance(value, list):
        return [in_heat(each) for each in value]
    if isinstance(value, scalars.Integer) and _OCTAL.fullmatch(str(value)):
        return int(str(value).replace("_", ""), 8)
    return value.in_heat if isinstance(value, TypedText) else scalars.conform(value)


def kind_of(value: Any) -> str:
    """Names the kind of a value for an error, without showing the value."""
    if value is None or is_boolean(value):
        return "null" if value is None else "a boolean"
    if isinstance(value, dict | list):
        return "a map" if isinstance(value, dict) else "a list"
    return "text" if isinstance(value, str) else "a number"


def as_text(value: Any, what: str = "the value") -> str:
    """Returns text itself, and the text of a number or boolean. Anything else is an error."""
    if isinstance(value, str):
        return value
    if not isinstance(value, int | float):
        raise ValueError(f"{what} must be text, not {kind_of(value)}")
    typed, parsed = str(value), str(in_heat(value))
    is_literal = is_boolean(value) and typed.lower() == parsed.lower()
    return parsed if is_literal or typed == parsed else TypedText(typed, parsed)


def printed(value: Any) -> str:
    """Returns any value as text. As in Heat, null, lists and maps are in Python's notation."""
    return as_text(value) if isinstance(value, str | int | float) else str(in_heat(value))


def as_list(value: Any, what: str) -> list[Any]:
    """Returns a list itself, and an empty one for null."""
    if not isinstance(value, list | None):
        raise ValueError(f"{what} must be a list, not {kind_of(value)}")
    return value or []


def as_map(value: Any, what: str) -> Json:
    """Returns a map itself, and an empty one for null."""
    if not isinstance(value, dict | None):
        raise ValueError(f"{what} must be a map, not {kind_of(value)}")
    return value or {}


def as_index(value: Any) -> int:
    try:
        return int(in_heat(value))
    except (ValueError, TypeError):
        raise ValueError(f"the index {printed(value)} is not a whole number") from None


def unpacked(arguments: Any, *names: str) -> list[Any]:
    """Returns the arguments, which must be a list with one item for each name."""
    if not isinstance(arguments, list) or len(arguments) != len(names):
        raise ValueError(f"it takes [{', '.join(names)}]")
    return arguments


def named(arguments: Any, *keys: str) -> list[Any]:
    """Returns these keys' values from the arguments, which must be a map that has them all."""
    if not isinstance(arguments, dict) or not arguments.keys() >= set(keys):
        raise ValueError(f"it takes a map with {' and '.join(keys)}")
    return [arguments[key] for key in keys]


def from_json(text: str) -> Any:
    """Parses JSON. A fraction keeps its text."""

    def fraction(typed: str) -> float:
        if not math.isfinite(number := float(typed)):
            raise ValueError
        return scalars.Float(number, typed)

    try:
        value = json.loads(text, parse_float=fraction, parse_constant=fraction)
    except (ValueError, RecursionError):
        raise ValueError("the text is not valid JSON") from None
    if is_too_deep(value):
        raise ValueError("the JSON is nested too deeply")
    return value


def hashable(value: Any) -> Hashable:
    """Returns a key that is equal for equal values, so that long lists are compared quickly."""
    if isinstance(value, dict):
        return frozenset((key, hashable(each)) for key, each in value.items())
    return tuple(map(hashable, value)) if isinstance(value, list) else value
