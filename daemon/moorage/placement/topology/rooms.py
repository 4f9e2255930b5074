"""States the rule for one cell as numbers: what a host cell has, and what a guest cell needs.

The same numbers serve one host, as a dictionary, and all hosts, as arrays.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from moorage.placement.topology import pinning
from moorage.placement.topology.records import Cell
from moorage.placement.topology.wants import Guest, GuestCell

Measure = Literal[
    "free CPUs",  # dedicated ones
    "paired CPUs",  # those on cores with two or more free threads
    "whole cores",
    "SMT",  # 1 if any cell of the host has it
    "shared CPUs",
    "shared room",  # the shared vCPUs that overcommit still allows
    "memory room",  # likewise, in MB
    "small total",  # the MB in pages of the smallest size
    "small free",
    "large free",
]
Key = tuple[Measure, int]  # with the page size in KiB, or else 0
Room = Mapping[Key, int]

NONE = -1  # the room under a key that a cell lacks; every need is at least 0
NOT_USED_UP: tuple[Measure, ...] = ("SMT", "shared CPUs", "small total")


class Need(NamedTuple):
    """An amount that a host cell must have under one of the keys. The best key comes first."""

    measure: Measure  # that of the first key, if there is one
    keys: tuple[Key, ...]
    amount: int

    def met_by(self, room: Room) -> Key | None:
        return next((key for key in self.keys if room.get(key, NONE) >= self.amount), None)


def room_of(cell: Cell, cpu_ratio: float, ram_ratio: float, host_has_smt: bool) -> Room:
    cores = pinning.free_threads(cell)
    room: dict[Key, int] = {
        ("free CPUs", 0): sum(map(len, cores)),
        ("paired CPUs", 0): pinning.paired_room(cores),
        ("whole cores", 0): len(pinning.whole_cores(cell, cores)),
        ("SMT", 0): int(host_has_smt),
        ("shared CPUs", 0): len(cell.shared),
        ("shared room", 0): math.floor(len(cell.shared) * cpu_ratio) - cell.cpu_usage,
        ("memory room", 0): math.floor(cell.memory_mb * ram_ratio) - cell.memory_usage,
    }
    if not cell.pages:  # only Nova reports such a cell
        free_mb = cell.memory_mb - cell.memory_usage
        return room | {("small total", 0): cell.memory_mb, ("small free", 0): free_mb}
    small, *large = sorted(cell.pages, key=lambda each: each.size_kb)
    room["small total", small.size_kb] = small.total * small.size_kb // 1024
    room["small free", small.size_kb] = small.free * small.size_kb // 1024
    return room | {("large free", p.size_kb): p.free * p.size_kb // 1024 for p in large}


def needs_of(guest: Guest, number: int, known: Iterable[Key]) -> tuple[Need, ...]:
    """Returns the needs of one guest cell, its pages first. `known` are the keys of any cell."""
    cell = guest.cells[number]
    needs = [_pages(guest, cell, known)]
    if guest.needs_smt:
        needs.append(_need("SMT", 1))
    if guest.cpu_policy != "shared":
        needs += _pinning(guest, len(cell.dedicated), guest.isolates_emulator and number == 0)
    if guest.cpu_policy != "dedicated":
        needs += (_need(measure, len(cell.shared)) for measure in ("shared CPUs", "shared room"))
        needs.append(_need("memory room", cell.memory_mb))
    return tuple(needs)


def _need(measure: Measure, amount: int) -> Need:
    return Need(measure, ((measure, 0),), amount)


def _pinning(guest: Guest, count: int, has_emulator: bool) -> list[Need]:
    is_isolated = guest.thread_policy == "isolate"
    if not count and (has_emulator or is_isolated):
        return [Need("free CPUs", (), 0)]  # nova-compute refuses such a cell on any host
    needs = [_need("free CPUs", count + has_emulator)]
    if is_isolated:
        needs.append(_need("whole cores", count + has_emulator))
    elif guest.thread_policy == "require":
        needs.append(_need("paired CPUs", max(1, count)))
    return needs


def _pages(guest: Guest, cell: GuestCell, known: Iterable[Key]) -> Need:
    size, memory_mb = cell.page_size or guest.page_size, cell.memory_mb
    measures: tuple[Measure, ...] = ("large free", "small free")
    if size is None:
        measures = ("small total",) if guest.cpu_policy == "shared" else ("small free",)
    elif size in ("large", "small"):
        measures = ("large free",) if size == "large" else ("small free",)

    def suits(size_kb: int) -> bool:
        if not size_kb:
            return size is None
        return memory_mb * 1024 % size_kb == 0 and (size == size_kb or not isinstance(size, int))

    keys = (key for key in known if key[0] in measures and suits(key[1]))
    return Need(measures[0], tuple(sorted(keys, key=lambda key: -key[1])), memory_mb)
