"""Finds a thing that a caller gives by id or by name."""

from collections.abc import Collection, Sequence
from typing import TypeVar

from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest, MoorageError

T = TypeVar("T")


def matching(name: str | None, things: Sequence[Json]) -> list[Json]:
    """Gives the thing with this id, or else all with this name."""
    by_id = [each for each in things if each["id"] == name]
    return by_id or [each for each in things if name and each.get("name") == name]


def only_match(
    kind: str, name: str, found: Collection[T], missing: type[MoorageError] = InvalidRequest
) -> T:
    """Gives the one thing that was found, and refuses an unknown or ambiguous name."""
    if not found:
        raise missing(f"there is no {kind} {name}")
    if len(found) > 1:
        raise InvalidRequest(f"the {kind} name {name} is ambiguous: {len(found)} have it")
    return next(iter(found))
