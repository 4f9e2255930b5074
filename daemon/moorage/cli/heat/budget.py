"""Limits what evaluating one template may cost. A few nested functions can ask for terabytes."""

import contextlib
import signal
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from moorage_rpc.exceptions import InvalidRequest

_MAX_VALUES = 1_000_000
_MAX_CHARACTERS = 64 * 2**20
_MATCHING_SECONDS = 2.0


class PastLimit(InvalidRequest):
    """A template is past a limit. The message quotes none of its values."""


class Budget:
    """The values, text and matching time that a template may still use."""

    def __init__(self) -> None:
        self._values, self._characters = _MAX_VALUES, _MAX_CHARACTERS
        self._seconds = _MATCHING_SECONDS

    def spend(self, values: int = 0, characters: int = 0) -> None:
        """Counts values and characters. Call it before creating them."""
        self._values -= values
        self._characters -= characters
        if self._values < 0:
            raise PastLimit(f"the template is past the limit of {_MAX_VALUES:,} evaluated values")
        if self._characters < 0:
            raise PastLimit("the template is past the limit of 64 MiB of evaluated text")

    def spend_on(self, value: Any) -> None:
        """Counts everything in a value. A part that occurs twice counts twice."""
        level = [value]
        while level:
            self.spend(len(level), sum(len(each) for each in level if isinstance(each, str)))
            inner: list[Any] = []
            for each in level:
                if isinstance(each, dict | list) and len(inner) <= self._values:
                    inner += [*each, *each.values()] if isinstance(each, dict) else each
            level = inner

    @contextlib.contextmanager
    def matching(self) -> Iterator[None]:
        """Limits the CPU time of regular expressions. Its signal needs the main thread."""

        def refuse(*_: object) -> NoReturn:
            limit = f"{_MATCHING_SECONDS:g} s for matching patterns"
            raise PastLimit(f"the template is past the limit of {limit}")

        if self._seconds <= 0:
            refuse()
        began, earlier = time.process_time(), signal.signal(signal.SIGPROF, refuse)
        try:
            signal.setitimer(signal.ITIMER_PROF, self._seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, earlier)
            self._seconds -= time.process_time() - began
