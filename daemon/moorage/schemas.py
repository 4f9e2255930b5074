"""Finds the types that a msgspec schema allows for each part of a document."""

import functools
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import inspect

_READ_AS = "read_as"
_TAKERS: dict[type, Any] = {
    str: inspect.StrType,
    bool: inspect.BoolType,
    int: inspect.IntType | inspect.FloatType,
    float: inspect.FloatType,
    type(None): inspect.NoneType,
    list: inspect.CollectionType,
    dict: inspect.DictType | inspect.StructType,
}


def read_as(schema: Any) -> msgspec.Meta:
    """Annotates a field that takes more types than a file's author can mean."""
    return msgspec.Meta(extra={_READ_AS: schema})


class Shape:
    """What a schema says of one place in a document. `takes` is empty if it says nothing."""

    def __init__(self, kind: inspect.Type) -> None:
        self._choices = choices = list(_flattened(kind))
        self.takes = {
            *(own for own, taker in _TAKERS.items() for e in choices if isinstance(e, taker)),
            *(type(v) for e in choices if isinstance(e, inspect.LiteralType) for v in e.values),
        }

    @functools.cached_property
    def fields(self) -> dict[str, "Shape"]:
        """The fields of the record that may stand here, by their keys."""
        records = (each for each in self._choices if isinstance(each, inspect.StructType))
        return {field.encode_name: Shape(field.type) for each in records for field in each.fields}

    def of_value(self, key: str) -> "Shape":
        return self.fields.get(key, self._other_values)

    def of_item(self, index: int) -> "Shape":
        return self._positions.get(index, self._other_items)

    @functools.cached_property
    def _other_values(self) -> "Shape":
        maps = (each for each in self._choices if isinstance(each, inspect.DictType))
        return next((Shape(each.value_type) for each in maps), _ANY)

    @functools.cached_property
    def _positions(self) -> dict[int, "Shape"]:
        tuples = (each for each in self._choices if isinstance(each, inspect.TupleType))
        return {index: Shape(kind) for e in tuples for index, kind in enumerate(e.item_types)}

    @functools.cached_property
    def _other_items(self) -> "Shape":
        lists = (each for each in self._choices if isinstance(each, inspect.CollectionType))
        return next((Shape(each.item_type) for each in lists), _ANY)


@functools.cache
def shape_of(schema: Any) -> Shape:
    return Shape(inspect.type_info(schema))


def _flattened(kind: inspect.Type) -> Iterator[inspect.Type]:
    if isinstance(kind, inspect.Metadata):
        meant = (kind.extra or {}).get(_READ_AS)
        yield from _flattened(inspect.type_info(meant) if meant else kind.type)
    elif isinstance(kind, inspect.UnionType):
        for each in kind.types:
            yield from _flattened(each)
    else:
        yield kind


_ANY = shape_of(Any)
