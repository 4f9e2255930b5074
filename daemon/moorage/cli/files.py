"""Reads the files that commands are given. The name `-` stands for standard input."""

import contextlib
import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from moorage_rpc import inputs
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.targets import MAX_FILE_NESTING

YAML_SUFFIXES = (".yaml", ".yml")
_MAX_BYTES = 128 * 2**20


def open_input(path: str, mode: str) -> Any:
    return contextlib.nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open(mode)


def read_text(path: str) -> str:
    return inputs.read_text(path, _MAX_BYTES, open_input)


def read_data(path: str, schema: Any = Any, is_yaml: bool = False) -> Any:
    """Reads JSON, or YAML if the name says so, and checks it against a schema."""
    from moorage import records, scalars

    data = scalars.conform(read_typed(path, is_yaml), schema)
    records.parse(data, schema, path)
    return data


def read_typed(path: str, is_yaml: bool = False) -> Any:
    """Reads JSON or YAML whose scalars remember how they were typed, for `scalars.conform`."""
    from moorage import documents

    is_yaml = is_yaml or path.lower().endswith(YAML_SUFFIXES)
    return (documents.load_typed if is_yaml else decode_typed)(read_text(path), path)


def read_lines(path: str) -> Iterator[tuple[str, Any]]:
    """Yields the place and the value of each entry in a JSON Lines file.

    A value may span lines, and a list stands for its items, so that `jq` output can be read.
    """
    from moorage.documents import json_values

    def refusal(line: int, error: Exception) -> Exception:
        return _refusal(f"{path}, line {line}", error)

    for line, value in json_values(read_text(path), refusal, object_pairs_hook=_without_repeats):
        _check_nesting(value, place := f"{path}, line {line}")
        if isinstance(value, list):
            yield from ((f"{place}, item {number}", each) for number, each in enumerate(value, 1))
        else:
            yield place, value


def read_flavors(path: str) -> dict[str, dict[str, Any]]:
    """Reads a map from names to sizes, or a list of sizes that have names."""
    from moorage.placement.request import Flavor
    from moorage.records import parse, plain

    data = read_data(path)
    if isinstance(data, dict):
        data = data.get("flavors", data)
    if isinstance(data, list):
        return {str(each.name): plain(each) for each in parse(data, list[Flavor], path)}
    flavors = parse(data, dict[str, Flavor], path)
    return {name: plain(each) | {"name": name} for name, each in flavors.items()}


def decode(text: str, place: str, **options: Any) -> Any:
    try:
        data = json.loads(text, object_pairs_hook=_without_repeats, **options)
        return _check_nesting(data, place)
    except (ValueError, RecursionError) as error:
        raise _refusal(place, error) from None


def decode_typed(text: str, place: str) -> Any:
    from moorage.scalars import Float

    return decode(text, place, parse_float=lambda typed: Float(float(typed), typed))


def _check_nesting(value: Any, place: str) -> Any:
    from moorage.records import is_too_deep

    if is_too_deep(value, MAX_FILE_NESTING):
        raise _refusal(place, RecursionError())
    return value


def _refusal(place: str, error: Exception) -> InvalidRequest:
    if isinstance(error, RecursionError):
        limit = f"{MAX_FILE_NESTING} levels of nesting"
        return InvalidRequest(f"{place}: it is past the limit of {limit}")
    return InvalidRequest(f"{place}: not valid JSON: {error}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) != len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key!r} twice")
    return found
