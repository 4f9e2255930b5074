"""Numbers and booleans that remember how they were typed, for fields that want text.

A parser cannot tell that `22.10` is the name of an image, or `no` that of a zone. The schema can.
"""

import functools
from collections.abc import Iterator
from typing import Any, Self

from msgspec import inspect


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


def conform(data: Any, schema: Any = Any) -> Any:
    """Returns plain JSON data, with text for each scalar where the msgspec schema wants text.

    A key without a value becomes an empty list or map where the schema wants one. Nothing is
    validated: what does not fit is left for `records.parse` to refuse.
    """
    return _conform(data, _describe(schema))


_ANY = inspect.AnyType()
_describe = functools.cache(inspect.type_info)


def _conform(data: Any, schema: inspect.Type) -> Any:
    if isinstance(data, str):
        return data
    choices = list(_choices(schema))
    if isinstance(data, dict):
        return {key: _conform(value, _value_type(choices, key)) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_conform(item, _item_type(choices, index)) for index, item in enumerate(data)]
    if data is None:
        return _empty(choices)
    if not isinstance(data, int | float) or isinstance(data, bool):
        return data
    kind = bool if isinstance(data, Boolean) else int if isinstance(data, int) else float
    wants_text = _takes(choices, str) and not _takes(choices, kind)
    return str(data) if wants_text else kind(data)


def _choices(schema: inspect.Type) -> Iterator[inspect.Type]:
    if isinstance(schema, inspect.Metadata):
        yield from _choices(schema.type)
    elif isinstance(schema, inspect.UnionType):
        for each in schema.types:
            yield from _choices(each)
    else:
        yield schema


_TAKERS: dict[type, tuple[type[inspect.Type], ...]] = {
    str: (inspect.StrType,),
    bool: (inspect.BoolType,),
    int: (inspect.IntType, inspect.FloatType),
    float: (inspect.FloatType,),
    type(None): (inspect.NoneType,),
}


def _takes(choices: list[inspect.Type], kind: type) -> bool:
    return any(
        isinstance(each, _TAKERS[kind])
        or (isinstance(each, inspect.LiteralType) and kind in map(type, each.values))
        for each in choices
    )


def _value_type(choices: list[inspect.Type], key: str) -> inspect.Type:
    for each in choices:
        if isinstance(each, inspect.DictType):
            return each.value_type
        if isinstance(each, inspect.StructType | inspect.TypedDictType | inspect.DataclassType):
            for field in each.fields:
                if field.encode_name == key:
                    return field.type
    return _ANY


def _item_type(choices: list[inspect.Type], index: int) -> inspect.Type:
    for each in choices:
        if isinstance(each, inspect.CollectionType):
            return each.item_type
        if isinstance(each, inspect.TupleType) and index < len(each.item_types):
            return each.item_types[index]
    return _ANY


def _empty(choices: list[inspect.Type]) -> Any:
    if _takes(choices, type(None)) or _takes(choices, str):
        return None
    if any(isinstance(each, inspect.CollectionType) for each in choices):
        return []
    return {} if any(isinstance(each, inspect.DictType) for each in choices) else None
