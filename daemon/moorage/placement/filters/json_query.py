"""Evaluates the hint `query`, such as `["and", [">=", "$free_ram_mb", 1024], ...]`."""

import functools
import json
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage import deadlines
from moorage.placement import facts
from moorage.placement.cluster import NUMBER_FIELDS
from moorage.placement.hosts import Hosts, Mask
from moorage.placement.request import Request
from moorage.placement.rules import Filter
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.targets import MAX_NESTING

_MAX_LENGTH = 8192
_MAX_VARIABLES = 32

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_OPERATORS = (*_COMPARISONS, "in", "not", "or", "and")


class JsonFilter(Filter):
    """Passes hosts that match the hint `query`."""

    reason = "does not match the query"
    hint_name = "query"

    def may_pass_again(self, request: Request) -> bool:
        """Says whether the query reads a number, since placing an instance changes only those."""
        text = request.hint("query")
        return bool(text) and any(name[1:] in NUMBER_FIELDS for name in _parsed(text)[1])

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        if not (text := request.hint("query")):
            return None
        try:
            query, names = _parsed(text)
            return _matching(query, {name: _column(hosts, name) for name in names}, len(hosts))
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise InvalidRequest(f"scheduler_hints.query: {error}") from None


@functools.lru_cache(maxsize=128)
def _parsed(text: str) -> tuple[list[Any], set[str]]:
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"the limit is {_MAX_LENGTH} characters")
    query = json.loads(text)
    if not isinstance(query, list):
        raise ValueError("a query is a JSON list")
    names = set(_variables(query, depth=1))
    if len(names) > _MAX_VARIABLES:
        raise ValueError(f"the limit is {_MAX_VARIABLES} variables")
    return query, names


def _variables(query: list[Any], depth: int) -> Iterator[str]:
    if depth > MAX_NESTING:
        raise ValueError(f"the limit is {MAX_NESTING} levels of nesting")
    if query and query[0] not in _OPERATORS:
        raise ValueError(f"{query[0]!r} is not one of {' '.join(_OPERATORS)}")
    for argument in query[1:]:
        if isinstance(argument, list):
            yield from _variables(argument, depth + 1)
        elif isinstance(argument, str) and argument.startswith("$"):
            yield argument


def _column(hosts: Hosts, variable: str) -> NDArray[Any]:
    path = variable[1:].split(".")
    if path[0] in facts.FIELDS or path[0] in facts.NOVA_FIELDS:
        return hosts.fact(*path).map(object, _itself)
    if variable[1:] in NUMBER_FIELDS:
        return np.asarray(getattr(hosts, path[0]))
    return np.full(len(hosts), None)


def _itself(value: Any) -> Any:
    return value


def _matching(query: list[Any], columns: Mapping[str, NDArray[Any]], size: int) -> Mask:
    # Nova drops an absent variable from its list of arguments. So hosts are judged in groups
    # that lack the same variables.
    lacking = np.zeros(size, np.int64)
    for bit, column in enumerate(columns.values()):
        if column.dtype == object:
            lacking |= np.equal(column, np.array(None)).astype(np.int64) << bit
    mask = np.zeros(size, bool)
    for pattern in np.unique(lacking) if lacking.any() else [0]:
        group = lacking == pattern
        kept = (each for bit, each in enumerate(columns.items()) if not pattern >> bit & 1)
        result = _evaluate(query, {name: column[group] for name, column in kept})
        mask[group] = _any(result) if isinstance(result, list) else _truth(result)
    return mask


def _evaluate(query: list[Any], columns: Mapping[str, NDArray[Any]]) -> Any:
    if not query:
        return True
    deadlines.check()
    values = [value for each in query[1:] if (value := _argument(each, columns)) is not None]
    match query[0]:
        case "not":
            # A list, as in Nova: inside `and` or `or` it counts as true whatever it holds.
            return [np.logical_not(_truth(value)) for value in values]
        case "or":
            return _any(values)
        case "and":
            return _all(values)
        case _ if len(values) < 2:
            return False
    subject, *others = (_Opaque() if isinstance(value, list) else value for value in values)
    if query[0] == "in":
        return _is_among(subject, others)
    return _all([_COMPARISONS[query[0]](subject, other) for other in others])


def _is_among(subject: Any, others: list[Any]) -> Any:
    """Tests `in`. A list of names takes one pass over the hosts, however long it is."""
    names = {other for other in others if isinstance(other, str)}
    matches = [subject == other for other in others if not isinstance(other, str)]
    is_named = np.frompyfunc(lambda value: isinstance(value, str) and value in names, 1, 1)
    return _any([*matches, is_named(subject)] if names else matches)


class _Opaque:
    """Stands for the result of `not` in a comparison. It equals nothing, and has no order."""


def _argument(argument: Any, columns: Mapping[str, NDArray[Any]]) -> Any:
    if isinstance(argument, list):
        return _evaluate(argument, columns)
    if isinstance(argument, str):
        return columns.get(argument) if argument.startswith("$") else argument or None
    return argument


def _truth(value: Any) -> Any:
    return value.astype(bool) if isinstance(value, np.ndarray) else bool(value)


def _any(values: list[Any]) -> Any:
    return functools.reduce(np.logical_or, map(_truth, values), False)


def _all(values: list[Any]) -> Any:
    return functools.reduce(np.logical_and, map(_truth, values), True)
