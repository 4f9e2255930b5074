"""Tables for people. What users wrote is printed as text, never read as markup."""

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
    """Plain aligned columns, which stay whole in a pipe and are quick for 100,000 rows."""
    lines = [
        [header.upper() for header in headers],
        *([text(cell) for cell in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sys.stdout.writelines(
        "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        + "\n"
        for line in lines
    )


def table(*fields: str, **computed: Callable[[Row], Any]) -> Callable[[Iterable[Row]], None]:
    """Shows a list of records: first some of their fields, then computed columns."""

    def show(rows: Iterable[Row]) -> None:
        headers = [name.replace("_", " ") for name in (*fields, *computed)]
        cells = (
            [*map(row.get, fields), *(each(row) for each in computed.values())] for row in rows
        )
        print_table(headers, cells)

    return show


def fields(record: Row) -> None:
    """Shows one record."""
    print_table(["field", "value"], record.items())


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"moorage: warning: {text(warning)}", file=sys.stderr)


def watch(fetch: Callable[[], Any], show: Callable[[Any], None], is_json: bool) -> NoReturn:
    while True:
        redraw(fetch(), show, is_json)
        time.sleep(1)


def page(result: Any, show: Callable[[Any], None]) -> None:
    """Shows a result. On a terminal it goes to `$PAGER` if it is longer than the screen."""
    printed = _rendered(result, show)
    if sys.stdout.isatty() and printed.count("\n") >= shutil.get_terminal_size().lines:
        import pydoc

        pydoc.pager(printed)
    else:
        sys.stdout.writelines(printed.splitlines(keepends=True))


def _rendered(result: Any, show: Callable[[Any], None]) -> str:
    """What `show` prints, with no control character but the ends of its lines."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        show(result)
    return "\n".join(map(printable, printed.getvalue().split("\n")))


def redraw(result: Any, show: Callable[[Any], None], is_json: bool) -> None:
    """One frame of `--watch`. As JSON it is one line."""
    if is_json:
        print(json.dumps(result))
    else:
        print("\x1b[H\x1b[2J" if sys.stdout.isatty() else "", end="")
        print(_rendered(result, show), end="")
    sys.stdout.flush()


def lines(values: Iterable[Any]) -> None:
    sys.stdout.writelines(f"{text(value)}\n" for value in values)
