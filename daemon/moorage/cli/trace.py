"""Reads a trace of VM arrivals from CSV."""

import contextlib
import gzip
import math
import re
import zlib
from collections.abc import Iterator, Sequence, Set

from moorage import spelling
from moorage.cli import files, summaries
from moorage.cli.spreadsheet import NOTES, Header, Row, read_table
from moorage.placement.simulation import Vm
from moorage.placement.size import check_name
from moorage_rpc import inputs
from moorage_rpc.exceptions import InvalidRequest

_REQUIRED = ("created_s", "deleted_s", "vcpus", "memory_mb")
_DISKS = ("root_gb", "ephemeral_gb")
_SIZES = ("vcpus", "memory_mb")
_DISK_WORDS = {"root", "disk", "storage", "hdd", "ephemeral"}
_SIZE_WORDS = {"boot", "local", "size", "space", "in", "mb", "gb", "tb", "mib", "gib", "tib"}
_DEVICES = ("gpu", "gpus", "vgpu", "vgpus", "gpu_count", "num_gpus")
_MAX_BYTES = 256 * 2**20  # unpacked
_SECONDS = "seconds, such as 1800.5"

_ExtraSpecs = tuple[tuple[str, str], ...]


def read_trace(path: str) -> list[Vm]:
    """Returns the VMs in order of arrival. Those of one instant keep the file's order."""
    header, rows = read_table(_data(path), path, _REQUIRED)
    resources = {name: name for name in header.with_prefix("resources").values()}
    header.require(_REQUIRED)
    header.refuse_repeats(known := {*_REQUIRED, *_DISKS, "traits", *resources})
    _refuse_overlooked(header, known)
    disks = [name for name in _DISKS if name in header.columns]
    has_specs = bool(resources) or "traits" in header.columns
    summary_check, vms, places = _SummaryCheck(header, known), [], [""] * 2
    for row in rows:
        summary_check.by_label(row)
        vms.append(_vm(row, disks, _extra_specs(row, resources) if has_specs else ()))
        summary_check.by_sizes(row, vms[-1])
        places = [places[0] or row.place, row.place]
    if not vms:
        raise InvalidRequest(f"{path}: no VM follows the header")
    for place, vm, others in (places[0], vms[0], vms[1:]), (places[1], vms[-1], vms[:-1]):
        if _is_sum(vm, others):
            raise InvalidRequest(f"{place}: it has the totals of the other rows. Delete it")
    return sorted(vms, key=lambda vm: vm.created_s)


class _SummaryCheck:
    """Refuses a row that sums up others, by its cells in the columns that are not read."""

    def __init__(self, header: Header, known: Set[str]) -> None:
        self._columns = [i for i, name in enumerate(header.names) if name not in {*known, *NOTES}]
        self._sums, self._all_named = summaries.RunningSums(), True

    def by_label(self, row: Row) -> None:
        # A word such as `average` may also be a VM's class, but hardly in the first column.
        first, *others = self._labels(row) or [""]
        if summaries.is_label(first) if first else any(map(summaries.is_total, others)):
            raise InvalidRequest(f"{row.place}: this is a row of totals, not a VM. Delete it")

    def by_sizes(self, row: Row, vm: Vm) -> None:
        if labels := self._labels(row):
            alone_lacks_name = self._all_named and not labels[0]
            self._all_named = self._all_named and bool(labels[0])
            is_sum = self._sums.add(vm.vcpus, vm.memory_mb) > 1
            if is_sum and (alone_lacks_name or any(map(summaries.hints_at_total, labels))):
                raise InvalidRequest(f"{row.place}: it has the totals of the rows above. Delete it")

    def _labels(self, row: Row) -> list[str]:
        return [row.cells[index] if index < len(row.cells) else "" for index in self._columns]


def _refuse_overlooked(header: Header, known: Set[str]) -> None:
    """Refuses an unknown column that stands for one of the optional ones."""
    for name, index in header.columns.items():
        if name not in known and (meant := _meant(name)) and meant not in header.columns:
            reason = f"unknown column {header.titles[index][:80]!r}. Call it {meant}, or delete it"
            raise InvalidRequest(f"{header.place}, column {index + 1}: {reason}")


def _meant(column: str) -> str | None:
    name = column.partition(":")[0]
    words = set(re.findall(r"[^\W\d_]+", name))
    if words & _DISK_WORDS and words <= _DISK_WORDS | _SIZE_WORDS:
        return "ephemeral_gb" if "ephemeral" in words else "root_gb"
    if name in _DEVICES:
        return "resources:VGPU"
    if name == "local_gb" or spelling.meant(name, ["root", "disk", "root_disk", "disk_size"]):
        return "root_gb"
    found = spelling.meant(name, ["ephemeral_gb", "traits", "resources"])
    return "resources:CLASS" if found == "resources" else found


def _is_sum(vm: Vm, others: Sequence[Vm]) -> bool:
    """Says whether a row adds up the others, whatever word or language labels it."""
    if len(others) < 2 or any(getattr(vm, n) != sum(getattr(e, n) for e in others) for n in _SIZES):
        return False
    # A VM may well be as large as two others, so its times must be their sums too.
    created = [each.created_s for each in others]
    deleted = sum(each.deleted_s for each in others if each.deleted_s < math.inf)
    if not math.isclose(vm.created_s, sum(created)):
        return False
    if vm.deleted_s == math.inf:
        return not deleted and vm.created_s > max(created)
    return math.isclose(vm.deleted_s, deleted)


def _data(path: str) -> bytes:
    is_packed = path.lower().endswith(".gz")
    return inputs.read_bytes(path, _MAX_BYTES, _open_gzip if is_packed else files.open_input)


@contextlib.contextmanager
def _open_gzip(path: str, mode: str) -> Iterator[object]:
    try:
        with gzip.open(path, mode) as stream:
            yield stream
    except gzip.BadGzipFile:  # its message quotes the file
        raise InvalidRequest(f"{path}: Not a gzipped file, or a damaged one") from None
    except (EOFError, zlib.error) as error:
        raise InvalidRequest(f"{path}: {error}") from None


def _vm(row: Row, disks: Sequence[str], extra_specs: _ExtraSpecs) -> Vm:
    created = row.decimal("created_s", _SECONDS)
    deleted = row.decimal("deleted_s", _SECONDS) if row.text("deleted_s") else math.inf
    if deleted < created:
        raise row.error("deleted_s", "it is before created_s")
    vcpus, memory_mb = map(row.count, _SIZES)
    return Vm(created, deleted, vcpus, memory_mb, sum(map(row.count, disks)), extra_specs)


def _extra_specs(row: Row, resources: dict[str, str]) -> _ExtraSpecs:
    specs = {name: str(amount) for name, amount in row.amounts(resources).items()}
    for word in row.capitals("traits"):
        trait = word.removeprefix("!")
        need = "required" if trait == word else "forbidden"
        if specs.setdefault(f"trait:{trait}", need) != need:
            raise row.error("traits", f"{trait} is both required and forbidden")
    try:
        for key in specs:
            check_name(key.partition(":")[2], "column " + (key if key in resources else "traits"))
    except ValueError as error:
        raise InvalidRequest(f"{row.place}, {error}") from None
    return tuple(specs.items())
