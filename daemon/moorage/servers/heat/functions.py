"""Heat's functions that depend on their arguments alone."""

import itertools
import json
import math
import re
from collections.abc import Callable
from typing import Any

import msgspec

from moorage.records import Json, Record

_MAX_REPEATS = 10_000


class _Replacement(Record, frozen=True):
    template: str
    params: Json


class _Repetition(Record, frozen=True):
    template: Any
    for_each: dict[str, list[Any] | Json]
    permutations: bool = True


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, sort_keys=True)
    return "" if value is None else str(value)


def _replaced(value: Any, params: Json) -> Any:
    """One pass, longest key first, so that what is put in is never replaced again."""
    if isinstance(value, dict):
        return {_replaced(key, params): _replaced(each, params) for key, each in value.items()}
    if isinstance(value, list):
        return [_replaced(each, params) for each in value]
    keys = sorted(filter(None, params), key=len, reverse=True)
    if not (keys and isinstance(value, str)):
        return value
    return re.sub("|".join(map(re.escape, keys)), lambda found: _text(params[found[0]]), value)


def _str_replace(arguments: Any) -> Any:
    replacement = msgspec.convert(arguments, _Replacement)
    return _replaced(replacement.template, replacement.params)


def _repeat(arguments: Any) -> list[Any]:
    repetition = msgspec.convert(arguments, _Repetition)
    lists = repetition.for_each.values()
    if repetition.permutations and math.prod(map(len, lists)) > _MAX_REPEATS:
        raise ValueError(f"it would give more than {_MAX_REPEATS} values")
    rows = itertools.product(*lists) if repetition.permutations else zip(*lists, strict=True)
    return [
        _replaced(repetition.template, dict(zip(repetition.for_each, row, strict=True)))
        for row in rows
    ]


def _list_concat(arguments: Any) -> list[Any]:
    return [
        each for part in msgspec.convert(arguments, list[list[Any] | None]) for each in part or ()
    ]


def _list_join(arguments: Any) -> str:
    match arguments:
        case [str(separator), *lists] if lists:
            return separator.join(map(_text, _list_concat(lists)))
    raise ValueError("it takes a separator and lists")


def _str_split(arguments: Any) -> Any:
    match arguments:
        case [str(separator), str(text), *index] if len(index) < 2:
            return follow(text.split(separator), index)
    raise ValueError("it takes a separator, a text and perhaps an index")


def _map_merge(arguments: Any) -> Json:
    maps = msgspec.convert(arguments, list[Json | None])
    return {key: value for each in maps for key, value in (each or {}).items()}


def _equals(arguments: Any) -> bool:
    one, other = msgspec.convert(arguments, tuple[Any, Any])
    return bool(one == other)


def _contains(arguments: Any) -> bool:
    value, values = msgspec.convert(arguments, tuple[Any, list[Any]])
    return value in values


def follow(value: Any, path: list[Any]) -> Any:
    """Raises `LookupError` where the path leads nowhere."""
    for step in map(str, path):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and step in map(str, range(-len(value), len(value))):
            value = value[int(step)]
        else:
            raise LookupError(f"there is no element {step}")
    return value


PURE: dict[str, Callable[[Any], Any]] = {
    "str_replace": _str_replace,
    "str_split": _str_split,
    "list_join": _list_join,
    "list_concat": _list_concat,
    "map_merge": _map_merge,
    "repeat": _repeat,
    "equals": _equals,
    "contains": _contains,
}
