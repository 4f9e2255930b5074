"""Reads a trace of VM arrivals from CSV."""

import contextlib
import gzip
import math
import zlib
from collections.abc import Iterator, Sequence

from moorage.cli import files
from moorage.cli.spreadsheet import Row, read_table
from moorage.placement.simulation import Vm
from moorage.placement.size import check_name
from moorage_rpc import inputs
from moorage_rpc.exceptions import InvalidRequest

_REQUIRED = ("created_s", "deleted_s", "vcpus", "memory_mb")
_MAX_BYTES = 256 * 2**20  # unpacked
_SECONDS = "seconds, such as 1800.5"

_ExtraSpecs = tuple[tuple[str, str], ...]


def read_trace(path: str) -> list[Vm]:
    """Returns the VMs in order of arrival. Those of one instant keep the file's order."""
    header, rows = read_table(_data(path), path, _REQUIRED)
    resources = {name: name for name in header.with_prefix("resources").values()}
    header.require(_REQUIRED)
    header.refuse_repeats({*_REQUIRED, "root_gb", "traits", *resources})
    sizes = [name for name in ("vcpus", "memory_mb", "root_gb") if name in header.columns]
    has_specs = bool(resources) or "traits" in header.columns
    vms = [_vm(row, sizes, _extra_specs(row, resources) if has_specs else ()) for row in rows]
    if not vms:
        raise InvalidRequest(f"{path}: no VM follows the header")
    return sorted(vms, key=lambda vm: vm.created_s)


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


def _vm(row: Row, sizes: Sequence[str], extra_specs: _ExtraSpecs) -> Vm:
    created = row.decimal("created_s", _SECONDS)
    deleted = row.decimal("deleted_s", _SECONDS) if row.text("deleted_s") else math.inf
    if deleted < created:
        raise row.error("deleted_s", "it is before created_s")
    counts = {name: row.count(name) for name in sizes}
    return Vm(created, deleted, **counts, extra_specs=extra_specs)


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
