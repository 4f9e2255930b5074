"""The records of a host's cells and devices, and of the share of them that an instance holds."""

import functools
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Annotated, Literal

import msgspec
from msgspec.structs import force_setattr

from moorage.placement.topology.cpus import cpu_set, cpu_text
from moorage.records import Count, Json, Label, Positive, Record

MAX_CELLS = 64  # of one host, since the host with the most sets the width of all columns
MAX_POOLS = 256

HexId = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-fA-F]{4}\Z")]
DeviceType = Literal["type-PCI", "type-VF", "type-PF", "vdpa"]
Tags = dict[Label, Label | bool | int]

# A part is one thing that can be taken of a host: its kind, its cell, and which one it is.
PartKind = Literal["dedicated CPU", "shared CPUs", "memory", "pages", "devices"]
Part = tuple[PartKind, int | None, Hashable]
Parts = Counter[Part]

_USE_FIELDS = ("pinned_cpus", "cpu_usage", "memory_usage")
_CPU_FIELDS = ("cpus", "dedicated_cpus", "pinned_cpus")


@functools.lru_cache(maxsize=4096)
def _shared(siblings: tuple[tuple[int, ...], ...]) -> tuple[tuple[int, ...], ...]:
    return siblings


class Pages(Record, frozen=True, forbid_unknown_fields=True):
    """A cell's memory pages of one size."""

    size_kb: Positive
    total: Count
    used: Count = 0
    reserved: Count = 0

    @property
    def free(self) -> int:
        return self.total - self.used - self.reserved


class Cell(Record, frozen=True, forbid_unknown_fields=True):
    """One NUMA cell of a host. A lone CPU may be given as a number, and is stored as text."""

    id: Count
    memory_mb: Count
    pages: tuple[Pages, ...]
    cpus: str | int = ""  # the shared ones
    dedicated_cpus: str | int = ""
    pinned_cpus: str | int = ""
    siblings: tuple[tuple[Count, ...], ...] = ()
    cpu_usage: Count = 0
    memory_usage: Count = 0
    socket: Count | None = None
    physnets: tuple[Label, ...] = ()
    tunneled: bool = False

    def __post_init__(self) -> None:
        for name in _CPU_FIELDS:
            force_setattr(self, name, str(getattr(self, name)))
        force_setattr(self, "siblings", _shared(self.siblings))

    @property
    def shared(self) -> frozenset[int]:
        return cpu_set(self.cpus)

    @property
    def dedicated(self) -> frozenset[int]:
        return cpu_set(self.dedicated_cpus)

    @property
    def pinned(self) -> frozenset[int]:
        return cpu_set(self.pinned_cpus)

    @property
    def networks(self) -> frozenset[str | None]:
        """The physical networks that have an interface on the cell. None stands for tunnels."""
        return frozenset([*self.physnets, *([None] if self.tunneled else [])])


class Devices(Record, frozen=True, forbid_unknown_fields=True):
    """A number of PCI devices that are alike."""

    vendor_id: HexId
    product_id: HexId
    dev_type: DeviceType
    count: Count
    numa_node: Count | None = None
    tags: Tags = {}

    @property
    def facts(self) -> frozenset[tuple[str, str]]:
        """The keys and values that a request can match."""
        own = {"vendor_id": self.vendor_id, "product_id": self.product_id}
        return lower_pairs(self.tags | own | {"dev_type": self.dev_type})

    @property
    def part(self) -> Part:
        return "devices", self.numa_node, self.facts


class Pool(Devices, frozen=True, forbid_unknown_fields=True):
    """A host's devices of one kind on one cell. `count` is how many are free."""

    total: Count | None = None  # None: as many as are free

    @property
    def size(self) -> int:
        return max(self.count, self.total or 0)


class CellFit(Record, frozen=True):
    """The place of one guest cell."""

    host_cell: int
    memory_mb: int
    page_size_kb: int | None  # None only in a cell that reports no pages
    shared_vcpus: tuple[int, ...] = ()
    pinning: tuple[tuple[int, int], ...] = ()  # each dedicated vCPU, with its CPU
    emulator_cpu: int | None = None
    idle_cpus: tuple[int, ...] = ()  # the other threads of the cores that it has to itself

    @property
    def cpus(self) -> list[int]:
        emulator = () if self.emulator_cpu is None else (self.emulator_cpu,)
        return [*(cpu for _, cpu in self.pinning), *emulator, *self.idle_cpus]


class Fit(Record, frozen=True):
    """The cells, CPUs, pages and devices that one instance holds on one node."""

    cells: tuple[CellFit, ...] = ()
    devices: tuple[Devices, ...] = ()
    is_assumed: bool = False  # it may really have others, since someone else or its host chose

    @property
    def parts(self) -> Parts:
        parts = Parts()
        for cell in self.cells:
            where = cell.host_cell
            parts.update(("dedicated CPU", where, cpu) for cpu in cell.cpus)
            parts["shared CPUs", where, None] += len(cell.shared_vcpus)
            parts["memory", where, None] += cell.memory_mb
            if size := cell.page_size_kb:
                parts["pages", where, size] += cell.memory_mb * 1024 // size
        for each in self.devices:
            parts[each.part] += each.count
        return parts


def page_size_name(size_kb: int) -> str:
    unit, name = next(u for u in ((2**20, "GB"), (1024, "MB"), (1, "KB")) if not size_kb % u[0])
    return f"{size_kb // unit} {name}"


def lower_pairs(values: Tags) -> frozenset[tuple[str, str]]:
    """Returns keys and values in the form in which they are compared: as text, in any case."""
    return frozenset((key, str(value).lower()) for key, value in values.items())


def stated_cell_use(numa: object) -> str | None:
    """Names a field that states use in cells that have not been validated yet."""
    for cell in _records(numa):
        stated = [name for name in _USE_FIELDS if name in cell]
        stated += ["pages.used" for pages in _records(cell.get("pages")) if "used" in pages]
        if stated:
            return f"numa.{stated[0]}"
    return None


def _records(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def check_topology(cells: Sequence[Cell], pools: Sequence[Pool]) -> None:
    """Raises `ValueError` for cells or pools that no machine could have."""
    for name, given, most in (("numa", cells, MAX_CELLS), ("pci", pools, MAX_POOLS)):
        if len(given) > most:
            raise ValueError(f"{name} has {len(given)} entries; the limit is {most}")
    if (twice := _repeated(ids := [cell.id for cell in cells])) is not None:
        raise ValueError(f"numa has two cells with the id {twice}")
    seen = frozenset[int]()
    for number, cell in enumerate(cells):
        try:
            _check_cell(cell, seen)
        except ValueError as error:
            raise ValueError(f"numa[{number}].{error}") from None
        seen = seen.union(cell.shared, cell.dedicated, *cell.siblings)
    for number, pool in enumerate(pools):
        if cells and pool.numa_node not in (None, *ids):
            raise ValueError(f"pci[{number}].numa_node: numa has no cell {pool.numa_node}")
        if pool.total is not None and pool.total < pool.count:
            raise ValueError(f"pci[{number}].total is less than count, the free devices")


def _check_cell(cell: Cell, of_other_cells: frozenset[int]) -> None:
    for name in _CPU_FIELDS:
        try:
            cpus = cpu_set(getattr(cell, name))
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        if both := cpus & of_other_cells:
            raise ValueError(f"{name}: another cell has {cpu_text(both)} too")
    if both := cell.shared & cell.dedicated:
        raise ValueError(f"dedicated_cpus: {cpu_text(both)} cannot be in cpus too")
    if stray := cell.pinned - cell.dedicated:
        raise ValueError(f"pinned_cpus: dedicated_cpus lacks {cpu_text(stray)}")
    if (twice := _repeated(cpu for core in cell.siblings for cpu in core)) is not None:
        raise ValueError(f"siblings lists CPU {twice} twice")
    if both := of_other_cells.intersection(cpu for core in cell.siblings for cpu in core):
        raise ValueError(f"siblings: another cell has {cpu_text(both)} too")
    _check_pages(cell)


def _check_pages(cell: Cell) -> None:
    if not (sizes := [each.size_kb for each in cell.pages]):
        raise ValueError("pages needs at least the smallest size, such as {size_kb: 4, total: N}")
    if (twice := _repeated(sizes)) is not None:
        raise ValueError(f"pages lists the size {twice} twice")
    if odd := [size for size in sizes if size.bit_count() != 1]:
        raise ValueError(f"pages: size_kb is {odd[0]}, which is no power of two")
    huge_kb = sum(each.size_kb * each.total for each in cell.pages if each.size_kb > min(sizes))
    if (huge_mb := huge_kb // 1024) > cell.memory_mb:
        raise ValueError(f"pages: the huge ones come to {huge_mb} MB, which is more than memory_mb")


def _repeated(numbers: Iterable[int]) -> int | None:
    return next((number for number, count in Counter(numbers).items() if count > 1), None)
