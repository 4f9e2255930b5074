"""Numbers and booleans that remember how they were typed, for fields that want text.

A parser cannot tell that `22.10` is the name of an image, or `no` that of a zone. The schema can.
"""

import functools
import json
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from moorage import schemas
from moorage_rpc.exceptions import InvalidRequest

Path = Sequence[str | int]

POINT_OR_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")
_PADDED = re.compile(r"0[0-9]{1,18}")  # YAML takes 08 for text, since it is not octal


class Integer(int):
    """A whole number whose `str()` is its text in the file, such as `0123`."""

    text: str

    def __new__(cls, value: int, text: str = "") -> Self:
        self = super().__new__(cls, value)
        self.text = text
        return self

    def __str__(self) -> str:
        return self.text


class Boolean(Integer):
    """A truth value whose `str()` is its text in the file. Python cannot subclass `bool`."""


class Float(float):
    """A fraction whose `str()` is its text in the file, such as `22.10`."""

    text: str

    def __new__(cls, value: float, text: str = "") -> Self:
        self = super().__new__(cls, value)
        self.text = text
        return self

    def __str__(self) -> str:
        return self.text


_TYPED: dict[type, Any] = {bool: Boolean, int: Integer, float: Float}


def conform(data: Any, schema: Any = Any, where: object = "") -> Any:
    """Returns plain JSON data, with text for each scalar where the msgspec schema wants text.

    A key without a value becomes an empty list or map where the schema wants one. What does not
    fit is left for `records.parse` to refuse, but for a count such as `2.000`, which it would take.
    """
    try:
        return _conform(data, schemas.shape_of(schema))
    except ValueError as error:
        raise InvalidRequest(f"{where}: {error}" if where else str(error)) from None


def _conform(data: Any, shape: schemas.Shape) -> Any:
    if isinstance(data, str):
        wants_number = int in shape.takes and str not in shape.takes
        return int(data) if wants_number and _PADDED.fullmatch(data) else data
    if isinstance(data, bool):
        return data
    if isinstance(data, dict):
        return {key: _conform(value, shape.of_value(key)) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_conform(item, shape.of_item(index)) for index, item in enumerate(data)]
    is_count = int in shape.takes and float not in shape.takes and str not in shape.takes
    if is_count and isinstance(data, Float) and POINT_OR_THOUSANDS.fullmatch(data.text):
        raise ValueError(f"the count {data} may have a thousands separator; remove its point")
    if isinstance(data, int | float):
        kind = bool if isinstance(data, Boolean) else int if isinstance(data, int) else float
        return str(data) if str in shape.takes and kind not in shape.takes else kind(data)
    if data is None and shape.takes in ({list}, {dict}):
        return [] if list in shape.takes else {}
    return data


def unusual(data: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """Yields the path and the text of each scalar that JSON would write in another way."""
    if isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from unusual(value, (*path, key))
    elif _is_unusual(data):
        yield path, str(data)


def _is_unusual(data: Any) -> bool:
    return isinstance(data, Integer | Float) and str(data) != json.dumps(conform(data))


def restore(data: Any, typed: Iterable[tuple[Path, str]]) -> None:
    """Gives the scalars of plain data back the texts that `unusual` found."""
    for (*above, key), text in typed:
        parent = functools.reduce(operator.getitem, above, data)
        parent[key] = _TYPED[type(parent[key])](parent[key], text)


def texts_of(data: Any) -> Any:
    """Returns data of the same shape, with the text of each unusual scalar, and otherwise None.

    Values without a schema are plain, since they are stored and sent as JSON. This goes beside
    them, and can be merged as they are. `True` is left out, since it is hardly meant as text.
    """
    if isinstance(data, dict):
        return {key: texts_of(value) for key, value in data.items()}
    if isinstance(data, list):
        return [texts_of(item) for item in data]
    return str(data) if _is_unusual(data) and str(data).lower() not in ("true", "false") else None
