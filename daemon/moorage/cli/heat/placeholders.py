"""Placeholders for values that are not known, each with the causes of that."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, Self

_INDEX = re.compile(r"0|-?[1-9][0-9]{0,9}")

Kind = Literal["unset", "later", "unavailable"]


class Cause(NamedTuple):
    """Why a value is not known.

    `unset`: the subject is a parameter that has no value. `later`: it is a resource that must be
    made first. `unavailable`: it describes something that moorage can never give.
    """

    kind: Kind
    subject: str
    is_skipped: bool = False  # whether that is a resource which moorage does not make


class Placeholder(str):
    """A value that is not known. Its text is, or contains, something of the form `<name>`."""

    causes: frozenset[Cause]

    def __new__(cls, text: str, causes: Iterable[Cause] = ()) -> Self:
        self = super().__new__(cls, text)
        self.causes = frozenset(causes)
        return self


def placeholder(kind: Kind, subject: str, *path: Any) -> Placeholder:
    """Stands for a parameter or a resource, or for what the path leads to inside it."""
    return Placeholder(f"<{'.'.join(map(str, [subject, *path]))}>", [Cause(kind, subject)])


def unavailable(name: str, what: str) -> Placeholder:
    """Stands for something that moorage cannot give. `what` completes "the property needs"."""
    return Placeholder(f"<{name}>", [Cause("unavailable", what)])


def made_from(text: str, ingredients: Any) -> str:
    """Returns the text, as a placeholder if it was made from any."""
    if first_placeholder(ingredients) is None:
        return text
    return Placeholder(text, causes_in(ingredients))


def first_placeholder(value: Any) -> Placeholder | None:
    return next(_placeholders(value), None)


def causes_in(value: Any) -> set[Cause]:
    return {cause for each in _placeholders(value) for cause in each.causes}


def subjects_in(value: Any, kind: Kind) -> set[str]:
    return {cause.subject for cause in causes_in(value) if cause.kind == kind}


def _placeholders(value: Any) -> Iterator[Placeholder]:
    if isinstance(value, Placeholder):
        yield value
    elif isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _placeholders(each)


def select(value: Any, path: list[Any], missing: Any = None) -> Any:
    """Follows a path of keys and indexes. One that leads nowhere gives `missing`, as in Heat."""
    for depth, step in enumerate(map(str, path)):
        if isinstance(value, Placeholder):
            rest = ".".join(map(str, path[depth:]))
            return Placeholder(f"{value.removesuffix('>')}.{rest}>", value.causes)
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and _INDEX.fullmatch(step):
            if int(step) not in range(-len(value), len(value)):
                return missing
            value = value[int(step)]
        else:
            return missing
    return value
