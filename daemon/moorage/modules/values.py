"""Layers of values, and the patches that hooks make to them."""

from collections.abc import Callable

import jsonpatch
import jsonpointer

from moorage.records import Json, plain
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.targets import MAX_NESTING


def merged(*layers: Json) -> Json:
    """Merges layers, later ones winning. Maps merge key by key; anything else is replaced."""
    result: Json = {}
    for layer in layers:
        for key, value in layer.items():
            both_maps = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both_maps else plain(value)
    return result


def check_patch(operations: list[Json], may_touch: Callable[[str], bool]) -> None:
    for operation in operations:
        path, kind = operation.get("path"), operation.get("op")
        if kind not in ("add", "remove"):
            raise InvalidRequest(f"a values patch may add and remove, but not {kind}")
        if not (isinstance(path, str) and path.startswith("/") and may_touch(path.split("/")[1])):
            raise InvalidRequest(f"a values patch may not touch {path}")
        if path.count("/") > MAX_NESTING:
            raise InvalidRequest(f"a patch's path is past the limit of {MAX_NESTING} levels")


def check_flags(document: Json, own_key: str) -> None:
    """Raises unless every key but the owner's own holds true or false."""
    for key, value in document.items():
        if key != own_key and not isinstance(value, bool):
            raise InvalidRequest(f"a values patch must set /{key} to true or false")


def patched(values: Json, operations: list[Json], strict: bool) -> Json:
    """Applies operations. One with no target is skipped, but with `strict` such an add raises."""
    result: Json = plain(values)
    for operation in operations:
        if not _apply(result, operation) and strict and operation["op"] == "add":
            # The library's message is not used: it quotes the values, which may be secret.
            raise InvalidRequest(f"a values patch cannot add {operation['path']}")
    return result


def without_effect(values: Json, operations: list[Json]) -> set[int]:
    """Returns the indexes of the operations that find no target."""
    result = plain(values)
    return {index for index, each in enumerate(operations) if not _apply(result, each)}


def lands_in_map(values: Json, operations: list[Json]) -> list[bool]:
    """Says of each operation whether its path ends in a map's key, when its turn comes."""
    result, answers = plain(values), []
    for operation in operations:
        try:
            parent = jsonpointer.resolve_pointer(result, operation["path"].rpartition("/")[0])
        except (jsonpointer.JsonPointerException, TypeError):
            parent = None
        answers.append(isinstance(parent, dict))
        _apply(result, operation)
    return answers


def _apply(values: Json, operation: Json) -> bool:
    kind = jsonpatch.AddOperation if operation["op"] == "add" else jsonpatch.RemoveOperation
    try:
        kind(plain(operation)).apply(values)
    except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError):
        return False
    return True
