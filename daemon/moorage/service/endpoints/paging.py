"""Long lists come in pages, so that no reply is too large and no other request waits long."""

import heapq
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def page(records: Iterable[T], key: Callable[[T], Any], limit: int | None, marker: Any) -> list[T]:
    """In the order of their keys, the first `limit` whose key follows the marker."""
    later = records if marker is None else (each for each in records if key(each) > marker)
    return heapq.nsmallest(limit, later, key) if limit else sorted(later, key=key)
