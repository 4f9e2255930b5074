"""Turns endpoint classes into RPC methods, with the annotations as their schema."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from moorage.db.transaction import Transaction
from moorage.records import parse

Function = typing.TypeVar("Function", bound=Callable[..., Any])


def heartbeat(function: Function) -> Function:
    """Marks a method that is frequent and harmless to repeat: its reply is not kept or logged."""
    function.is_heartbeat = True  # type: ignore[attr-defined]
    return function


def first_in_commit(function: Function) -> Function:
    """Marks a method that reads rows, which other requests write only at their commit's end."""
    function.goes_first = True  # type: ignore[attr-defined]
    return function


def relayed(function: Function) -> Function:
    """Marks a method of a borrowed topic whose request goes on to the daemons' own queue."""
    function.is_relayed = True  # type: ignore[attr-defined]
    return function


class Method:
    """A method whose first parameter is `tx` changes state. Any other only reads."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, function.__name__
        parameters = dict(inspect.signature(function).parameters)
        self.writes = parameters.pop("tx", None) is not None
        self.is_heartbeat: bool = getattr(function, "is_heartbeat", False)
        self.goes_first: bool = getattr(function, "goes_first", False)
        self.is_relayed: bool = getattr(function, "is_relayed", False)
        fields: list[Any] = [
            (p.name, p.annotation) if p.default is p.empty else (p.name, p.annotation, p.default)
            for p in parameters.values()
        ]
        self._schema = msgspec.defstruct(self.name, fields, forbid_unknown_fields=True)

    def validate(self, arguments: Any) -> tuple[Any, ...]:
        return msgspec.structs.astuple(parse(arguments, self._schema, self.name))

    def named(self, arguments: tuple[Any, ...]) -> dict[str, Any]:
        return dict(zip(self._schema.__struct_fields__, arguments, strict=True))

    def __call__(self, tx: Transaction | None, arguments: tuple[Any, ...]) -> Any:
        return self.function(tx, *arguments) if self.writes else self.function(*arguments)


class Api(typing.NamedTuple):
    """The methods of one topic."""

    version: str
    methods: Mapping[str, Method]

    def serves(self, version: Any) -> bool:
        """As in oslo.messaging: the same major version, and no newer minor one."""
        major, newest = self.version.split(".")
        return version in (None, major, *(f"{major}.{n}" for n in range(int(newest) + 1)))


def methods_of(endpoints: Iterable[object]) -> dict[str, Method]:
    return {
        name: Method(getattr(endpoint, name))
        for endpoint in endpoints
        for name in vars(type(endpoint))
        if not name.startswith("_")
    }
