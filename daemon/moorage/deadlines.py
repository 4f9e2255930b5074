"""Limits the time that one thread spends on a request. Each long loop checks the deadline."""

import contextvars
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

from moorage_rpc.exceptions import InvalidRequest

T = TypeVar("T")

_current = contextvars.ContextVar[tuple[float, float] | None]("deadline", default=None)


class DeadlinePassed(InvalidRequest):
    """A request has used up its time."""

    @classmethod
    def after(cls, seconds: float) -> Self:
        return cls(f"The request is past the limit of {seconds:g} s; split it")


class limited_to:
    """Sets the current thread's deadline for the length of a `with` block."""

    def __init__(self, seconds: float) -> None:
        self._limit = time.monotonic() + seconds, seconds

    def __enter__(self) -> None:
        self._token = _current.set(self._limit)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)


def current_limit() -> float | None:
    return limit[1] if (limit := _current.get()) else None


def has_passed() -> bool:
    return bool((limit := _current.get()) and time.monotonic() > limit[0])


def check() -> None:
    if (limit := _current.get()) and time.monotonic() > limit[0]:
        raise DeadlinePassed.after(limit[1])


def in_time(items: Iterable[T]) -> Iterator[T]:
    """Yields the items, and checks the deadline before each."""
    for item in items:
        check()
        yield item
