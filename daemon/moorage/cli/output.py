"""Prints results for people. Users' text is printed as it is, and never read as markup."""

import contextlib
import io
import json
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from moorage_rpc.text import printable, shown

Row = Mapping[str, Any]


def text(value: Any) -> str:
    match value:
        case None | "":
            return "-"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.3f}".rstrip("0").rstrip(".")
        case Mapping():
            return ", ".join(f"{key}={text(each)}" for key, each in value.items()) or "-"
        case list() | tuple():
            return ", ".join(map(text, value)) or "-"
    return shown(value)


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def print_table(headers: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Prints aligned columns. rich's own tables take too long for 100,000 rows."""
    lines = [[header.upper() for header in headers], *(list(map(text, row)) for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, widths, strict=True)
        print("  ".join(cell + " " * (width - _width(cell)) for cell, width in cells).rstrip())


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)


def table(*fields: str, **computed: Callable[[Row], Any]) -> Callable[[Iterable[Row]], None]:
    """Makes a function that prints records: first the named fields, then the computed columns."""

    def show(rows: Iterable[Row]) -> None:
        headers = [name.replace("_", " ") for name in (*fields, *computed)]
        cells = ([*map(row.get, fields), *(f(row) for f in computed.values())] for row in rows)
        print_table(headers, cells)

    return show


def fields(record: Row) -> None:
    """Prints one record, with a row for each field."""
    print_table(["field", "value"], record.items())


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"moorage: warning: {text(warning)}", file=sys.stderr)


def watch(fetch: Callable[[], Any], show: Callable[[Any], None], is_json: bool) -> NoReturn:
    while True:
        redraw(fetch(), show, is_json)
        time.sleep(1)


def redraw(result: Any, show: Callable[[Any], None], is_json: bool) -> None:
    """Prints one frame of `--watch`: over the last one, or as one line of JSON."""
    clear = "\x1b[H\x1b[2J" if sys.stdout.isatty() else ""
    frame = json.dumps(result) + "\n" if is_json else clear + _rendered(result, show)
    print(frame, end="", flush=True)


def page(result: Any, show: Callable[[Any], None]) -> None:
    """Shows a result. On a terminal it goes to `$PAGER` if it is longer than the screen."""
    printed = _rendered(result, show)
    if sys.stdout.isatty() and printed.count("\n") >= shutil.get_terminal_size().lines:
        import pydoc

        pydoc.pager(printed)
    else:
        sys.stdout.writelines(printed.splitlines(keepends=True))


def _rendered(result: Any, show: Callable[[Any], None]) -> str:
    """Returns what `show` prints, with every control character but newlines escaped."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        show(result)
    return "\n".join(map(printable, printed.getvalue().split("\n")))


def lines(values: Iterable[Any]) -> None:
    sys.stdout.writelines(f"{text(value)}\n" for value in values)
