"""Reads CSV as spreadsheets and people save it. An error names the line and the column."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence

from moorage.scalars import POINT_OR_THOUSANDS
from moorage_rpc import inputs
from moorage_rpc.exceptions import InvalidRequest

_MAX_LINES = 10_000_000
_MAX_LINE_LENGTH = 2**16
_HEADER_WITHIN = 100  # lines
_EXPONENT = r"[0-9]([.,][0-9]+)?[eE][+-]?0?[0-9]"
_THOUSANDS = r"[1-9][0-9]{0,2},[0-9]{3}$"  # 1,800 may be either, but 0,125 is a fraction
_DECIMAL = re.compile(rf"(?!{_THOUSANDS})[0-9]{{1,15}}([.,][0-9]+)?|{_EXPONENT}")
_INTEGER = re.compile(rf"-?([0-9]{{1,12}}([.,]0{{1,2}})?|{_EXPONENT})")  # 1.000 may be a thousand
_ROUNDED = re.compile(r"[0-9][.,][0-9]{2}[eE]\+?0?[3-9]")  # as a spreadsheet shortens 65536
_UNITS = {"mib": "mb", "gib": "gb", "sec": "s", "secs": "s", "seconds": "s"}  # Nova's GB is a GiB
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}

NOTES = ("comment", "comments", "description", "note", "notes", "remark", "remarks")


class _Marks:
    """Decides, from all of a table's numbers, whether `3.600` can only be a fraction."""

    def __init__(self, delimiter: str) -> None:
        self._has_comma, self._has_point = False, delimiter == ","
        self._doubtful: tuple[Row, str] | None = None

    def note(self, text: str, row: "Row", column: str) -> None:
        if "," in text:
            self._has_comma = True
        elif POINT_OR_THOUSANDS.fullmatch(text):
            self._doubtful = self._doubtful or (row, column)
        elif "." in text:
            self._has_point = True

    def check(self) -> None:
        if self._doubtful and (self._has_comma or not self._has_point):
            row, column = self._doubtful
            reason = "its point may be a thousands separator. Remove it, or add a fourth decimal"
            raise row.error(column, reason)


class Header:
    """The columns of a table, by their names in the form `memory_mb` or `resources:VGPU`."""

    def __init__(self, place: str, titles: Sequence[str], delimiter: str = ",") -> None:
        self.place, self.titles, self.marks = place, titles, _Marks(delimiter)
        self.names = [column_name(title) for title in titles]
        self.columns = {name: index for index, name in enumerate(self.names) if name}

    def require(self, names: Collection[str]) -> None:
        if missing := [name for name in names if name not in self.columns]:
            raise InvalidRequest(f"{self.place}: the header lacks {', '.join(missing)}")

    def refuse_repeats(self, names: Collection[str]) -> None:
        for index, name in enumerate(self.names):
            if name in names and (last := self.columns[name]) != index:
                where = f"in columns {index + 1} and {last + 1}"
                raise InvalidRequest(f"{self.place}: the header has {name} twice, {where}")

    def with_prefix(self, prefix: str) -> dict[str, str]:
        """Maps the KEY of each column `prefix:KEY` to the column's name."""
        parts = (name.partition(":") for name in self.columns)
        return {key: f"{prefix}:{key}" for first, _, key in parts if first == prefix and key}


class Row:
    """One row of a table, whose cells are read by the name of their column."""

    def __init__(self, header: Header, place: str, cells: Sequence[str]) -> None:
        self.place, self.cells, self._columns = place, cells, header.columns
        self._marks = header.marks
        if any(cells[(width := len(header.names)) :]):
            reason = f"{len(cells)} values, but the header has {width} columns"
            raise InvalidRequest(f"{place}: {reason}")

    def error(self, column: str, reason: str) -> InvalidRequest:
        return InvalidRequest(f"{self.place}, column {column}: {reason}")

    def text(self, column: str) -> str:
        if (index := self._columns[column]) >= len(self.cells):
            raise self.error(column, "the row ends before it")
        return self.cells[index]

    def _number(self, column: str) -> str:
        if _ROUNDED.fullmatch(text := self.text(column)):
            raise self.error(column, "the value may have been rounded; save it with all its digits")
        return text

    def optional(self, column: str) -> str:
        """Returns a cell's text, which is empty if the table or the row lacks the column."""
        index = self._columns.get(column, len(self.cells))
        return self.cells[index] if index < len(self.cells) else ""

    def capitals(self, column: str) -> list[str]:
        """Splits an optional cell at spaces, commas and semicolons, into words in capitals."""
        return re.findall(r"[^\s,;]+", self.optional(column).upper())

    def count(self, column: str, is_signed: bool = False) -> int:
        if _INTEGER.fullmatch(text := self._number(column)):
            number = float(text.replace(",", "."))
            if number.is_integer() and (is_signed or number >= 0):
                return int(number)
        raise self.error(column, "the value is not a count, such as 2048 with no separator or unit")

    def decimal(self, column: str, wanted: str = "a number, such as 1.5") -> float:
        if not _DECIMAL.fullmatch(text := self._number(column)):
            raise self.error(column, f"the value is not {wanted}")
        self._marks.note(text, self, column)
        return float(text.replace(",", "."))

    def flag(self, column: str) -> bool:
        if (flag := _FLAGS.get(self.text(column).lower())) is None:
            raise self.error(column, "the value is not true or false")
        return flag

    def amounts(self, columns: dict[str, str]) -> dict[str, int]:
        """Reads a count for each key from its column, and leaves out blank cells and zeros."""
        counts = {key: self.count(name) for key, name in columns.items() if self.optional(name)}
        return {key: count for key, count in counts.items() if count}


def read_table(data: bytes, path: str, known: Collection[str]) -> tuple[Header, Iterator[Row]]:
    """Returns the header, which is the line with the most `known` columns, and the filled rows."""
    start, delimiter = _find_header(_lines(data, path), known)
    rows = _cells(data, path, start, delimiter)
    header = Header(*next(rows, (path, [])), delimiter)
    if not header.titles:
        raise InvalidRequest(f"{path}: the file is empty")
    for number, line in enumerate(itertools.islice(_lines(data, path), start), 1):
        # Sorting a whole sheet can move its header down. The rows above it are then no title.
        if sum(cell.strip('" \n').isdecimal() for cell in line.split(delimiter)) > 1:
            raise InvalidRequest(f"{path}, line {number}: a row of values is above the header")
    return header, _rows(header, rows)


def _rows(header: Header, rows: Iterator[tuple[str, list[str]]]) -> Iterator[Row]:
    yield from (Row(header, place, cells) for place, cells in rows)
    header.marks.check()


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


def _cells(data: bytes, path: str, start: int, delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """Yields the place and the cells of each row that is not blank, after `start` lines."""
    lines = itertools.islice(_lines(data, path), start, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in filter(any, reader):
            if any(cells := [cell.strip() for cell in row]):
                yield f"{path}, line {start + reader.line_num}", cells
    except csv.Error as error:
        place = f"{path}, line {start + reader.line_num}"
        raise InvalidRequest(f"{place}: not valid CSV: {error}") from None


def _find_header(lines: Iterator[str], known: Collection[str]) -> tuple[int, str]:
    """Finds the line and delimiter that give the most known columns. A title may come first."""
    filled = ((index, line) for index, line in enumerate(lines) if line.strip(",;\t\n "))
    scores = {
        (index, delimiter): len({*map(column_name, {*line.split(delimiter)})}.intersection(known))
        for index, line in itertools.islice(filled, _HEADER_WITHIN)
        for delimiter in ",;\t"
    }
    return max(scores, key=scores.__getitem__, default=(0, ","))


def column_name(title: str) -> str:
    """Turns a title such as `Memory (MiB)` into `memory_mb`."""
    first, colon, key = (part.strip() for part in title.strip().strip('"').partition(":"))
    *words, last = re.sub(r"[\s()\[\]_,/-]+", "_", first.lower()).strip("_").split("_")
    name = "_".join([*words, _UNITS.get(last, last)])
    if name == "resources":
        key = key.upper()
    elif not first.islower():  # the case of a key matters, but `Aggregate:Rack` is only a style
        key = key.lower()
    return name + colon + key
