"""Reads a trace of VM arrivals from CSV."""

import contextlib
import csv
import gzip
import io
import itertools
import math
import re
import zlib
from collections.abc import Iterator

from moorage.cli import files
from moorage.placement.simulation import Vm
from moorage_rpc import inputs
from moorage_rpc.exceptions import InvalidRequest

_REQUIRED = [name for name in Vm._fields if name not in Vm._field_defaults]
_MAX_BYTES = 256 * 2**20  # unpacked
_MAX_LINES = 10_000_000
_MAX_LINE_LENGTH = 2**16
_HEADER_WITHIN = 100  # lines
_EXPONENT = r"[0-9](\.[0-9]+)?[eE][+-]?0?[0-9]"
_FRACTION = r"\.[0-9]+|,(?![0-9]{3}$)[0-9]+"  # 1,800 may have a thousands separator
_SECONDS = re.compile(rf"[0-9]{{1,15}}({_FRACTION})?|{_EXPONENT}")
_COUNT = re.compile(rf"[0-9]{{1,12}}(\.0{{1,2}})?|{_EXPONENT}")  # 1.000 may mean a thousand


def read_trace(path: str) -> list[Vm]:
    """Returns the VMs in order of arrival. Those of one instant keep the file's order."""
    rows = _rows(_data(path), path)
    place, header = next(rows, (path, []))
    columns = _columns(header, place)
    vms = [_vm(cells, columns, len(header), place) for place, cells in rows]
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


def _lines(data: bytes, path: str) -> Iterator[str]:
    if max(data.count(b"\n"), data.count(b"\r")) > _MAX_LINES:
        raise InvalidRequest(f"{path}: it is past the limit of {_MAX_LINES:,} lines")
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig")
    try:
        while line := text.readline(_MAX_LINE_LENGTH + 1):
            if len(line) > _MAX_LINE_LENGTH:
                limit = f"{_MAX_LINE_LENGTH:,} characters"
                raise InvalidRequest(f"{path}: a line is past the limit of {limit}")
            yield line
    except UnicodeDecodeError as error:
        chunk_start = text.buffer.tell() - len(error.object)  # the error knows only one chunk
        raise inputs.not_utf8(path, data[: chunk_start + error.start]) from None


def _rows(data: bytes, path: str) -> Iterator[tuple[str, list[str]]]:
    """Yields the place and the cells of the header, and of each later row that is not blank."""
    start, delimiter = _find_header(_lines(data, path))
    lines = itertools.islice(_lines(data, path), start, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in filter(any, reader):
            if any(cells := [cell.strip() for cell in row]):
                yield f"{path}, line {start + reader.line_num}", cells
    except csv.Error as error:
        place = f"{path}, line {start + reader.line_num}"
        raise InvalidRequest(f"{place}: not valid CSV: {error}") from None


def _find_header(lines: Iterator[str]) -> tuple[int, str]:
    """Finds the line and delimiter that give the most known columns. A title may come first."""
    filled = ((index, line) for index, line in enumerate(lines) if line.strip(",;\t\n "))
    scores = {
        (index, delimiter): len({*map(_name, {*line.split(delimiter)})}.intersection(_REQUIRED))
        for index, line in itertools.islice(filled, _HEADER_WITHIN)
        for delimiter in ",;\t"
    }
    return max(scores, key=scores.__getitem__, default=(0, ","))


def _name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"').strip().lower())


def _columns(header: list[str], place: str) -> dict[str, int]:
    names = [_name(cell) for cell in header]
    if missing := [name for name in _REQUIRED if name not in names]:
        raise InvalidRequest(f"{place}: the header lacks {', '.join(missing)}")
    if repeated := [name for name in Vm._fields if names.count(name) > 1]:
        raise InvalidRequest(f"{place}: the header has {repeated[0]} twice")
    return {name: names.index(name) for name in Vm._fields if name in names}


def _vm(cells: list[str], columns: dict[str, int], width: int, place: str) -> Vm:
    if any(cells[width:]):
        raise InvalidRequest(f"{place}: {len(cells)} values, but the header has {width} columns")

    def number(name: str, form: re.Pattern[str], wanted: str) -> float:
        if columns[name] >= len(cells):
            raise InvalidRequest(f"{place}, column {name}: the row ends before it")
        text = cells[columns[name]]
        if name == "deleted_s" and not text:
            return math.inf
        if not form.fullmatch(text) or (form is _COUNT and not float(text).is_integer()):
            raise InvalidRequest(f"{place}, column {name}: the value is not {wanted}")
        return float(text.replace(",", "."))

    created, deleted = (number(n, _SECONDS, "seconds, such as 1800.5") for n in Vm._fields[:2])
    if deleted < created:
        raise InvalidRequest(f"{place}, column deleted_s: it is before created_s")
    sizes = (number(n, _COUNT, "a count, such as 2048") for n in list(columns)[2:])
    return Vm(created, deleted, *map(int, sizes))
