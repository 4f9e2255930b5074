"""Reads the files that commands are given."""

import contextlib
import io
import json
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from moorage.cli import output
from moorage_rpc import inputs
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.targets import MAX_FILE_NESTING
from moorage_rpc.text import not_utf8

if TYPE_CHECKING:
    from moorage.placement.records import Inventory

_MOST_BYTES = 128 * 2**20
_NOT_SPACE = re.compile(r"\S")


def read_bytes(path: str, limit: int = _MOST_BYTES) -> bytes:
    """`-` is standard input."""
    try:
        if path == "-":
            return inputs.read_bytes(sys.stdin.buffer, limit)
        with Path(path).open("rb") as file:
            return inputs.read_bytes(file, limit)
    except OSError as error:
        raise InvalidRequest(f"{path}: {error.strerror}") from None


def read_text(path: str) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidRequest(not_utf8(path, error)) from None


def read_data(path: str) -> Any:
    """JSON, or YAML if the file's name says so."""
    text = read_text(path)
    if not path.lower().endswith((".yaml", ".yml")):
        return decode(text, path)
    from moorage import documents

    return documents.load(text, path)


def read_lines(path: str) -> Iterator[tuple[str, Any]]:
    """Each value of a JSON Lines file, with the words that name its place.

    As `jq` prints them, a value may span lines, and a list stands for its items.
    """
    text = io.IncrementalNewlineDecoder(None, translate=True).decode(read_text(path), final=True)
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start, place = found.start(), f"{path}, line {line}"
        with _reading_json(place):
            value, end = decoder.raw_decode(text, start)
            _check_nesting(value)
        if isinstance(value, list):
            yield from ((f"{place}, item {number}", each) for number, each in enumerate(value, 1))
        else:
            yield place, value


def read_inventory(path: str) -> "Inventory":
    """A whole cloud, so what it lacks is probably a slip."""
    from moorage.placement.records import Inventory
    from moorage.records import parse

    inventory = parse(read_data(path), Inventory, path)
    names = {each.host for each in inventory.hosts}
    if not names:
        output.warn([f"{path} has no hosts"])
    output.warn(
        f"{path}: aggregate {each.name} names hosts that the file lacks: {', '.join(strays)}"
        for each in inventory.aggregates
        if (strays := [host for host in each.hosts if host not in names])
    )
    return inventory


def read_flavors(path: str) -> dict[str, dict[str, Any]]:
    """A map from names to sizes, or a list of sizes that have names."""
    from moorage.placement.request import Flavor
    from moorage.records import parse, plain

    data = read_data(path)
    if isinstance(data, dict):
        data = data.get("flavors", data)
    if isinstance(data, list):
        return {str(each.name): plain(each) for each in parse(data, list[Flavor], path)}
    flavors = parse(data, dict[str, Flavor], path)
    return {name: plain(each) | {"name": name} for name, each in flavors.items()}


def decode(text: str, place: str) -> Any:
    with _reading_json(place):
        return _check_nesting(json.loads(text, object_pairs_hook=_without_repeats))


def _check_nesting(value: Any) -> Any:
    from moorage.records import is_too_deep

    if is_too_deep(value, MAX_FILE_NESTING):
        raise RecursionError
    return value


@contextlib.contextmanager
def _reading_json(place: str) -> Iterator[None]:
    try:
        yield
    except RecursionError:
        limit = f"{MAX_FILE_NESTING} levels of nesting"
        raise InvalidRequest(f"{place}: it is past the limit of {limit}") from None
    except ValueError as error:
        raise InvalidRequest(f"{place}: not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) != len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice")
    return found
