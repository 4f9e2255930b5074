"""Limits what evaluating one template may cost. A few nested functions can ask for terabytes."""

import contextlib
import signal
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from moorage_rpc.exceptions import InvalidRequest

_MOST_VALUES = 1_000_000
_MOST_CHARACTERS = 64 * 2**20
_MATCHING_SECONDS = 2.0


class PastLimit(InvalidRequest):
    """Its message quotes no value of the template."""


class Budget:
    def __init__(self) -> None:
        self._values, self._characters = _MOST_VALUES, _MOST_CHARACTERS
        self._seconds = _MATCHING_SECONDS

    def spend(self, values: int = 0, characters: int = 0) -> None:
        """Call it before making them."""
        self._values -= values
        self._characters -= characters
        if self._values < 0:
            raise PastLimit(f"the template is past the limit of {_MOST_VALUES:,} evaluated values")
        if self._characters < 0:
            raise PastLimit("the template is past the limit of 64 MiB of evaluated text")

    def spend_on(self, value: Any) -> None:
        """Counts all that is in a value, a part that it holds twice included."""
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
        """Limits the CPU time of regular expressions, which only a signal can interrupt.

        So it needs the main thread.
        """

        def refuse(*_: object) -> NoReturn:
            raise PastLimit(
                f"the template is past the limit of {_MATCHING_SECONDS:g} s for matching patterns"
            )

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
