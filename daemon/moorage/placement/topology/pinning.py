"""Chooses the CPUs of one host cell for a guest's dedicated vCPUs."""

import functools
import itertools
from collections.abc import Sequence

from moorage.placement.topology.records import Cell
from moorage.placement.topology.wants import ThreadPolicy

Core = tuple[int, ...]


@functools.lru_cache(maxsize=4096)
def _cores(siblings: tuple[Core, ...], dedicated: frozenset[int]) -> tuple[Core, ...]:
    return *siblings, *((cpu,) for cpu in sorted(dedicated.difference(*siblings)))


def free_threads(cell: Cell) -> list[list[int]]:
    """Returns the free dedicated threads of each core that has any."""
    free = cell.dedicated - cell.pinned
    cores = _cores(cell.siblings, cell.dedicated) if free else ()
    return [threads for core in cores if (threads := [cpu for cpu in core if cpu in free])]


def paired_room(cores: Sequence[Sequence[int]]) -> int:
    """Returns the most vCPUs that fit with two or more on each core, as `require` wants."""
    sizes = sorted(map(len, cores), reverse=True)
    return max((size * n for n, size in enumerate(sizes, 1) if size > 1), default=0)


def whole_cores(cell: Cell, cores: Sequence[Sequence[int]]) -> list[Sequence[int]]:
    """Returns the cores that `isolate` may take.

    With SMT it needs a host whose CPUs serve both as shared and as dedicated ones. Only an old
    nova-compute reports that; elsewhere Placement would not count the idle threads.
    """
    threads = max(map(len, cell.siblings), default=1)
    if threads > 1 and cell.shared != cell.dedicated:
        return []
    return [core for core in cores if len(core) == threads]


def pin(
    cell: Cell, count: int, policy: ThreadPolicy, has_emulator: bool
) -> tuple[list[int], int | None, list[int]]:
    """Returns the CPUs for `count` vCPUs, the emulator's, and those left idle. They must fit."""
    cores = free_threads(cell)
    if policy == "isolate":
        taken = whole_cores(cell, cores)[: count + has_emulator]
        idle = [cpu for core in taken for cpu in core[1:]]
        return [core[0] for core in taken[:count]], taken[-1][0] if has_emulator else None, idle
    chosen = free = list(itertools.chain(*cores))
    # The guest sees the same number of threads on each core, and as many as it can have.
    for threads in range(max(map(len, cores), default=0), 0, -1):
        even = [cpu for core in cores if len(core) >= threads for cpu in core[:threads]]
        if len(even) >= count:
            chosen = even
            break
    chosen = chosen[:count]
    return chosen, next(cpu for cpu in free if cpu not in chosen) if has_emulator else None, []
