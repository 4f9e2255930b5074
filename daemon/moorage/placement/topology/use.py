"""Works out what is taken of a node's cells and devices, from its report and its instances."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from moorage.placement.topology.cpus import cpu_text
from moorage.placement.topology.records import Cell, Part, Parts, Pool


class Differences(NamedTuple):
    """The claimed parts that a report does not state."""

    omitted: Parts  # the report says too little, so the claims count
    replaced: Parts  # the host has chosen others in their place


class Topology(NamedTuple):
    """A node's cells and pools, with some amount of use."""

    cells: tuple[Cell, ...] = ()
    pools: tuple[Pool, ...] = ()

    @property
    def has_smt(self) -> bool:
        return any(len(core) > 1 for cell in self.cells for core in cell.siblings)

    @property
    def taken(self) -> Parts:
        parts = Parts()
        for cell in self.cells:
            parts.update(("dedicated CPU", cell.id, cpu) for cpu in cell.pinned)
            parts["shared CPUs", cell.id, None] = cell.cpu_usage
            parts["memory", cell.id, None] = cell.memory_usage
            parts.update({("pages", cell.id, each.size_kb): each.used for each in cell.pages})
        for pool in self.pools:
            parts[pool.part] += pool.size - pool.count
        return parts

    def plus(self, parts: Mapping[Part, int]) -> "Topology":
        """Returns it with more taken or, for negative amounts, less. Unknown parts are ignored."""
        by_cell = defaultdict[int | None, Parts](Parts)
        for part, amount in parts.items():
            if amount:
                by_cell[None if part[0] == "devices" else part[1]][part] = amount
        cells = (_cell_plus(c, by_cell[c.id]) if c.id in by_cell else c for c in self.cells)
        pools = _pools_plus(self.pools, by_cell[None]) if None in by_cell else self.pools
        return Topology(tuple(cells), pools)

    def minus(self, parts: Mapping[Part, int]) -> "Topology":
        return self.plus({part: -amount for part, amount in parts.items()})

    def with_instances(self, listed: Parts, unlisted: Parts) -> "Topology":
        """Adds to a report what its unlisted instances hold, and what it omits of the listed."""
        return self.plus(self.compared_with(listed).omitted + unlisted if listed else unlisted)

    def compared_with(self, listed: Parts) -> Differences:
        """Finds the parts that a report does not state, although its listed instances claim them.

        A host may choose other cells, CPUs or devices than a claim names. So the report is
        believed for each kind of part of which it states as much in all as the claims have.
        """
        reported = self.taken
        understated = _by_kind(listed) - _by_kind(reported)
        found = Differences(Parts(), Parts())
        for part, amount in (listed - reported).items():
            (found.omitted if _kind(part) in understated else found.replaced)[part] = amount
        return found

    def with_use_of(self, old: "Topology") -> "Topology":
        """Gives new hardware the use that the old had. It drops what no longer exists."""
        dedicated = {cell.id: cell.dedicated for cell in self.cells}
        kept = {
            (kind, cell, which): amount
            for (kind, cell, which), amount in old.taken.items()
            if kind != "dedicated CPU" or which in dedicated.get(cell or 0, ())
        }
        return self.plus(kept)

    def with_totals(self, old: "Topology", listed: Parts) -> "Topology":
        """Gives each pool of a new report a total: the most devices that it is known to have.

        A report that always states the same `count` then frees no device that an instance holds.
        A count that has changed shows that the host does subtract the instances that it lists.
        """
        known, free, sizes = _free_by_part(old), _free_by_part(self), Parts()
        for pool in old.pools:
            sizes[pool.part] += pool.size
        in_use = Parts({part: max(0, sizes[part] - count) for part, count in free.items()})
        unexplained = _by_kind(listed) - _by_kind(in_use)
        for part, count in free.items():
            if count != known.get(part, count):
                more = max(0, min(listed[part] - in_use[part], unexplained[_kind(part)]))
                in_use[part] += more
                unexplained[_kind(part)] -= more
        # Where several pools are alike, the first stands for all that are not free.
        pools = [(pool, in_use.pop(pool.part, 0)) for pool in self.pools]
        totalled = (replace(p, total=p.count + n) if p.total is None else p for p, n in pools)
        return Topology(self.cells, tuple(totalled))

    def with_no_more_free_than(self, old: "Topology") -> "Topology":
        known = _free_by_part(old)
        more = {part: free - known.get(part, free) for part, free in _free_by_part(self).items()}
        return self.plus(+Parts(more))


def _free_by_part(topology: Topology) -> dict[Part, int]:
    free = Parts()
    for pool in topology.pools:
        free[pool.part] += pool.count
    return free


def _kind(part: Part) -> Hashable:
    """Is equal for parts of which a host may take one for another, such as a GPU on each cell."""
    kind, _, which = part
    return which if kind == "devices" else kind


def _by_kind(parts: Parts) -> Counter[Hashable]:
    sums = Counter[Hashable]()
    for part, amount in parts.items():
        kind, _, size = part
        sums[_kind(part)] += amount * (size if kind == "pages" and isinstance(size, int) else 1)
    return sums


def _cell_plus(cell: Cell, parts: Parts) -> Cell:
    pinned, displaced = set(cell.pinned), 0
    for (kind, _, cpu), amount in parts.items():
        if kind == "dedicated CPU" and isinstance(cpu, int):
            if amount < 0:
                pinned.discard(cpu)
            elif cpu in cell.dedicated and cpu not in pinned:
                pinned.add(cpu)
                displaced += amount - 1
            else:
                displaced += amount
    if displaced:  # their CPUs have gone to others, so the host will give them other ones
        pinned.update(sorted(cell.dedicated - pinned)[:displaced])
    pages = (
        replace(each, used=max(0, each.used + parts["pages", cell.id, each.size_kb]))
        for each in cell.pages
    )
    return replace(
        cell,
        pinned_cpus=cell.pinned_cpus if pinned == cell.pinned else cpu_text(pinned),
        cpu_usage=max(0, cell.cpu_usage + parts["shared CPUs", cell.id, None]),
        memory_usage=max(0, cell.memory_usage + parts["memory", cell.id, None]),
        pages=tuple(pages),
    )


def _pools_plus(pools: tuple[Pool, ...], left: Parts) -> tuple[Pool, ...]:
    changed = []
    for pool in pools:
        if taken := max(pool.count - pool.size, min(left[part := pool.part], pool.count)):
            left[part] -= taken
            pool = replace(pool, count=pool.count - taken, total=pool.size)
        changed.append(pool)
    return tuple(changed)
