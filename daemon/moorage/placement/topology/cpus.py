"""Reads and writes sets of CPUs in the usual notation, such as `0-3,8,^2`."""

import functools
import itertools
import re
from collections.abc import Iterable

MAX_CPUS = 8192  # as in Linux

_RULE = re.compile(r"(\^?) *([0-9]{1,9}) *(?:- *([0-9]{1,9}))?")


@functools.lru_cache(maxsize=16384)
def cpu_set(text: str) -> frozenset[int]:
    """Returns the CPUs that the text lists, less those after a `^`. Raises `ValueError`."""
    listed = excluded = 0  # as bits, so that a long range costs no more than a short one
    for rule in filter(None, map(str.strip, text.split(","))):
        if not (found := _RULE.fullmatch(rule)):
            raise ValueError(f"{rule[:50]!r} is not a CPU or a range of them, such as 4-7")
        first, last = int(found[2]), int(found[3] or found[2])
        if first > last:
            raise ValueError(f"the range {rule} runs backwards")
        if last >= MAX_CPUS:
            raise ValueError(f"CPU {last} is past the limit of {MAX_CPUS - 1}")
        bits = (2 << last) - (1 << first)
        if found[1]:
            excluded |= bits
        else:
            listed |= bits
    digits = reversed(f"{listed & ~excluded:b}")
    return frozenset(cpu for cpu, digit in enumerate(digits) if digit == "1")


def cpu_text(cpus: Iterable[int]) -> str:
    runs = itertools.groupby(enumerate(sorted(cpus)), lambda pair: pair[1] - pair[0])
    ranges = ([cpu for _, cpu in run] for _, run in runs)
    return ",".join(f"{each[0]}-{each[-1]}" if each[1:] else str(each[0]) for each in ranges)
