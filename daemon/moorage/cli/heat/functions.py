"""Heat's functions that depend on their arguments alone."""

import itertools
import json
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from moorage.cli.heat.budget import Budget
from moorage.records import Json, Record

_MAX_REPEATS = 10_000
_INDEX = re.compile(r"0|-?[1-9][0-9]{0,9}")


class _Replacement(Record, frozen=True):
    """The arguments of `str_replace`."""

    template: str
    params: Json


class _Repetition(Record, frozen=True):
    """The arguments of `repeat`."""

    template: Any
    for_each: dict[str, list[Any] | Json]
    permutations: bool = True


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, sort_keys=True)
    return "" if value is None else str(value)


def _pattern(keys: Iterable[str]) -> re.Pattern[str]:
    """Matches any of the keys, the longest first. With no key it matches nothing."""
    ordered = sorted(filter(None, keys), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, ordered)) or "(?!)")


def _replaced(template: Any, pattern: re.Pattern[str], params: Json, budget: Budget) -> Any:
    """Replaces keys in one pass, so that inserted text is never replaced again."""

    def text_for(found: re.Match[str]) -> str:
        budget.spend(1, len(text := _text(params[found[0]])))
        return text

    def walk(value: Any) -> Any:
        budget.spend(1, len(value) if isinstance(value, str) else 0)
        if isinstance(value, dict):
            return {walk(key): walk(each) for key, each in value.items()}
        if isinstance(value, list):
            return [walk(each) for each in value]
        return pattern.sub(text_for, value) if isinstance(value, str) else value

    return walk(template)


def _str_replace(arguments: Any, budget: Budget) -> Any:
    replacement = msgspec.convert(arguments, _Replacement)
    params = replacement.params
    with budget.matching():
        return _replaced(replacement.template, _pattern(params), params, budget)


def _repeat(arguments: Any, budget: Budget) -> list[Any]:
    repetition = msgspec.convert(arguments, _Repetition)
    keys, lists = repetition.for_each.keys(), repetition.for_each.values()
    if repetition.permutations and math.prod(map(len, lists)) > _MAX_REPEATS:
        raise ValueError(f"it would give more than {_MAX_REPEATS} values")
    rows = itertools.product(*lists) if repetition.permutations else zip(*lists, strict=True)
    with budget.matching():
        pattern = _pattern(keys)
        return [
            _replaced(repetition.template, pattern, dict(zip(keys, row, strict=True)), budget)
            for row in rows
        ]


def _list_concat(arguments: Any, budget: Budget) -> list[Any]:
    parts = msgspec.convert(arguments, list[list[Any] | None])
    return [each for part in parts for each in part or ()]


def _list_join(arguments: Any, budget: Budget) -> str:
    match arguments:
        case [str(separator), *lists] if lists:
            items = _list_concat(lists, budget)
            budget.spend(characters=len(separator) * len(items))
            return separator.join(map(_text, items))
    raise ValueError("it takes a separator and lists")


def _str_split(arguments: Any, budget: Budget) -> Any:
    match arguments:
        case [str(separator), str(text), *index] if len(index) < 2:
            budget.spend(text.count(separator))
            return follow(text.split(separator), index)
    raise ValueError("it takes a separator, a text and perhaps an index")


def _map_merge(arguments: Any, budget: Budget) -> Json:
    maps = msgspec.convert(arguments, list[Json | None])
    return {key: value for each in maps for key, value in (each or {}).items()}


def _equals(arguments: Any, budget: Budget) -> bool:
    one, other = msgspec.convert(arguments, tuple[Any, Any])
    return bool(one == other)


def _contains(arguments: Any, budget: Budget) -> bool:
    value, values = msgspec.convert(arguments, tuple[Any, list[Any]])
    return value in values


def follow(value: Any, path: list[Any]) -> Any:
    """Follows a path of keys and indexes into a value, or raises `LookupError`."""
    for step in map(str, path):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif (
            isinstance(value, list)
            and _INDEX.fullmatch(step)
            and int(step) in range(-len(value), len(value))
        ):
            value = value[int(step)]
        else:
            raise LookupError(f"there is no element {step}")
    return value


PURE: dict[str, Callable[[Any, Budget], Any]] = {
    "str_replace": _str_replace,
    "str_split": _str_split,
    "list_join": _list_join,
    "list_concat": _list_concat,
    "map_merge": _map_merge,
    "repeat": _repeat,
    "equals": _equals,
    "contains": _contains,
}
