"""Splits long lists into pages, so that no reply is too large or delays other requests."""

import heapq
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def page(records: Iterable[T], key: Callable[[T], Any], limit: int | None, marker: Any) -> list[T]:
    """Returns the first `limit` records whose keys sort after `marker`, in order."""
    later = records if marker is None else (each for each in records if key(each) > marker)
    return heapq.nsmallest(limit, later, key) if limit else sorted(later, key=key)
