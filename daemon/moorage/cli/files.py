"""Reads the files that commands are given."""

import io
import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from moorage_rpc.exceptions import InvalidRequest


def read_text(path: str) -> str:
    """`-` is standard input."""
    try:
        data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InvalidRequest(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InvalidRequest(f"{path}: not UTF-8 text ({error})") from None


def read_data(path: str) -> Any:
    """JSON, or YAML if the file's name says so."""
    text = read_text(path)
    if not path.lower().endswith((".yaml", ".yml")):
        return decode(text, path)
    from moorage import documents

    return documents.load(text, path)


def read_lines(path: str) -> Iterator[tuple[str, Any]]:
    """Each value of a JSON Lines file, with the words that name its place."""
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), 1):
        if line.strip():
            yield (place := f"{path}, line {number}"), decode(line, place)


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
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{place}: not valid JSON: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) != len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice")
    return found
