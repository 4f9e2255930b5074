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


def read_data(path: str, schema: Any = Any) -> Any:
    """Reads JSON, or YAML if the name says so, and checks it against a schema."""
    from moorage.records import conformed

    return conformed(read_filled(path), schema, path)


def read_settings(path: str) -> dict[str, Any]:
    """Reads a module's settings, as the arguments `settings` and, if needed, `as_typed`."""
    from moorage import scalars
    from moorage.records import conformed

    data = read_filled(path)
    texts = {"as_typed": scalars.texts_of(data)} if any(scalars.unusual(data)) else {}
    return {"settings": conformed(data, dict[str, Any], path), **texts}


def read_typed(path: str, is_yaml: bool = False) -> Any:
    """Reads JSON or YAML whose scalars remember how they were typed, for `scalars.conform`."""
    from moorage import documents

    is_yaml = is_yaml or _is_yaml(path)
    return (documents.load_typed if is_yaml else decode_typed)(read_text(path), path)


def read_filled(path: str) -> Any:
    """Reads a file as `read_typed` does, and refuses an empty one, as a failed export leaves."""
    return parse_filled(read_text(path), path)


def parse_filled(text: str, path: str) -> Any:
    from moorage import documents

    if not text.strip():
        raise InvalidRequest(f"{path}: the file is empty")
    if not _is_yaml(path):
        return decode_typed(text, path)
    if not (data := documents.load_typed(text, path)) and not documents.load_all_typed(text, path):
        raise InvalidRequest(f"{path}: the file is empty, but for comments")
    return data


def is_table(text: str, path: str) -> bool:
    """Tells CSV from JSON and YAML. A pipe has no suffix, so JSON is also known by its start."""
    is_json = path.lower().endswith(".json") or text.lstrip().startswith(("{", "["))
    return not (is_json or _is_yaml(path))


def _is_yaml(path: str) -> bool:
    return path.lower().endswith(YAML_SUFFIXES)


def read_lines(path: str) -> Iterator[tuple[str, Any]]:
    """Yields the place and the value of each entry in a JSON Lines file.

    A value may span lines, and a list stands for its items, so that `jq` output can be read.
    """
    from moorage.documents import json_values

    def refusal(line: int, error: Exception) -> Exception:
        return _refusal(f"{path}, line {line}", error)

    if not (text := read_text(path)).strip():
        raise InvalidRequest(f"{path}: the file is empty")
    options = {"object_pairs_hook": _without_repeats, "parse_float": _typed_float}
    for line, value in json_values(text, refusal, **options):
        _check_nesting(value, place := f"{path}, line {line}")
        if isinstance(value, list):
            yield from ((f"{place}, item {number}", each) for number, each in enumerate(value, 1))
        else:
            yield place, value


def read_flavors(path: str) -> dict[str, dict[str, Any]]:
    """Reads flavors by name, from JSON, YAML or CSV."""
    from moorage.cli import flavors, spreadsheet

    if is_table(text := read_text(path), path):
        header, rows = spreadsheet.read_table(text.encode(), path, flavors.FIELDS)
        return flavors.from_table(header, rows, path)
    return flavors.from_document(parse_filled(text, path), path)


def decode(text: str, place: str, **options: Any) -> Any:
    try:
        data = json.loads(text, object_pairs_hook=_without_repeats, **options)
        return _check_nesting(data, place)
    except (ValueError, RecursionError) as error:
        raise _refusal(place, error) from None


def decode_typed(text: str, place: str) -> Any:
    return decode(text, place, parse_float=_typed_float)


def _typed_float(text: str) -> float:
    from moorage.scalars import Float

    return Float(float(text), text)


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
