"""Semantic versions, and constraints on them in the notation that Deckhouse uses."""

import operator
import re
from collections.abc import Callable
from typing import Any

Version = tuple[int, ...]

_MAX_LENGTH = 1000
_VERSION = r"v?((?:\d+|[xX*])(?:\.(?:\d+|[xX*])){0,2})(?:[-+][\w.+-]*)?"
_TERM = re.compile(rf"\s*(>=|<=|=>|=<|!=|==|~>|[=<>~^])?\s*{_VERSION}\s*,?")
_RANGE = re.compile(r"(\S+)\s+-\s+(\S+)")
_ON_GIVEN_PARTS: dict[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys(["", "=", "=="], operator.eq),
    **dict.fromkeys([">=", "=>"], operator.ge),
    **dict.fromkeys(["<=", "=<"], operator.le),
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}


def parse_version(text: str) -> Version:
    """Parses a version, ignoring any prerelease or build suffix."""
    if not (found := re.fullmatch(_VERSION, text.strip())):
        raise ValueError(f"{text!r} is not a version")
    return (*_numbers(found[1]), 0, 0, 0)[:3]


def satisfies(version: Version, constraint: str) -> bool:
    """Checks a constraint: `||` separates alternatives, each of terms that must all hold."""
    if len(constraint) > _MAX_LENGTH:  # the patterns take quadratic time
        raise ValueError(f"a version constraint is past the limit of {_MAX_LENGTH:,} characters")
    alternatives = _RANGE.sub(r">=\1 <=\2", constraint).split("||")
    if any(_TERM.sub("", each).strip() for each in alternatives):
        raise ValueError(f"{constraint!r} is not a version constraint")
    return any(
        all(_holds(version, sign, _numbers(bound)) for sign, bound in _TERM.findall(each))
        for each in alternatives
    )


def _numbers(text: str) -> Version:
    """Returns the version's parts up to the first wildcard."""
    return tuple(int(part) for part in re.split("[xX*]", text)[0].split(".") if part)


def _holds(version: Version, sign: str, bound: Version) -> bool:
    if sign in _ON_GIVEN_PARTS:
        return _ON_GIVEN_PARTS[sign](version[: len(bound)], bound)
    first_not_zero = next((index for index, part in enumerate(bound) if part), len(bound) - 1)
    fixed = first_not_zero + 1 if sign == "^" else min(len(bound), 2)
    return version >= bound and version[:fixed] == bound[:fixed]
