"""The base of every record, and the field types that all three databases can hold."""

from typing import Annotated, Any, TypeVar

import msgspec

from moorage import scalars, schemas, spelling
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.targets import MAX_NESTING

T = TypeVar("T")
Json = dict[str, Any]
AS_TEXTS = schemas.read_as(dict[str, str])  # for a map in which Nova would have only text

# PostgreSQL refuses NUL, MariaDB ignores trailing spaces in keys, and a tab joins two names.
_NAME_PATTERN = r"\A[^\x00-\x20]([^\x00-\x1f]*[^\x00-\x20])?\Z"
_LABEL_PATTERN = r"\A[^\x00-\x1f]*\Z"

Name = Annotated[str, msgspec.Meta(max_length=255, pattern=_NAME_PATTERN)]
Label = Annotated[str, msgspec.Meta(max_length=255, pattern=_LABEL_PATTERN)]
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**40)]
Positive = Annotated[int, msgspec.Meta(ge=1, lt=2**40)]
Number = Annotated[float, msgspec.Meta(ge=-1e18, le=1e18)]

_SEPARATOR = "\t"  # no name has it, and it sorts before all that a name may have


class Record(msgspec.Struct, frozen=True, gc=False):
    """An immutable value. A change makes a new one, so that it can be undone."""


def joined(*names: str) -> str:
    """Joins names into one key, which sorts as the names would."""
    return _SEPARATOR.join(names)


def names_in(key: str) -> list[str]:
    """Returns the names that `joined` made a key from."""
    return key.split(_SEPARATOR)


def parse(value: Any, kind: type[T], where: str = "") -> T:
    """Validates plain data, or raises `InvalidRequest` with the path of the field at fault."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        reason = str(error).replace("`$.", "`").replace("`$[", "`[")
        reason = reason.replace(
            f"`str` matching regex {_NAME_PATTERN!r}",
            "a name: not empty, with no control character and no space at either end",
        ).replace(f"`str` matching regex {_LABEL_PATTERN!r}", "text with no control character")
        raise InvalidRequest(f"{where}: {reason}" if where else reason) from None


def conformed(data: Any, schema: Any, where: str) -> Any:
    """Makes what a person wrote plain, as `scalars.conform` does, and validates it.

    A record that ignores unknown keys, since Nova sends many, still may not have a misspelt one.
    """
    data = scalars.conform(data, schema, where)
    parse(data, schema, where)
    for problem in spelling.overlooked_keys(data, schemas.shape_of(schema)):
        raise InvalidRequest(f"{where}: {problem}")
    return data


def is_too_deep(data: Any, levels: int = MAX_NESTING) -> bool:
    level = [data] if isinstance(data, dict | list) else []
    for _ in range(levels):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
    return bool(level)


def plain(record: Any) -> Any:
    """Converts a record to dictionaries, lists and scalars."""
    return msgspec.json.decode(msgspec.json.encode(record))
