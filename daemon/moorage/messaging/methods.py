"""Turns endpoint classes into RPC methods, with the annotations as their schema."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.records import parse
from moorage_rpc.exceptions import InvalidRequest

Function = typing.TypeVar("Function", bound=Callable[..., Any])

_LARGE_STORE = 10_000  # records
_SMALL_PAGE = 1000


def heartbeat(function: Function) -> Function:
    """Marks a method that is frequent and harmless to repeat: its reply is not kept or logged."""
    function.is_heartbeat = True  # type: ignore[attr-defined]
    return function


def long_read(function: Function) -> Function:
    """Marks a read that may take long, and so is answered from a snapshot.

    A method that has `dry_run` is such a read only with that set, and then gets no transaction.
    """
    function.length = "long"  # type: ignore[attr-defined]
    return function


def listing(function: Function) -> Function:
    """Marks a read that is long only if the store is large, and no small `limit` is given."""
    return listing_unless(asks_for_small_page)(function)


def listing_unless(is_short: Callable[[Mapping[str, Any]], bool]) -> Callable[[Function], Function]:
    """Marks a read that is long in a large store, unless its arguments pass this test."""

    def mark(function: Function) -> Function:
        function.length = "listing"  # type: ignore[attr-defined]
        function.is_short = is_short  # type: ignore[attr-defined]
        return function

    return mark


def asks_for_small_page(arguments: Mapping[str, Any]) -> bool:
    return 0 < (arguments.get("limit") or 0) <= _SMALL_PAGE


def own_snapshot(function: Function) -> Function:
    """Marks a long read that takes any snapshot itself. It runs without the store held."""
    function.takes_snapshot = True  # type: ignore[attr-defined]
    return long_read(function)


def slow_write(function: Function) -> Function:
    """Marks a method that works for long without the store held, and may then commit.

    To commit, it returns a function of a transaction. That gives the result, and runs only once
    for one message. All that the method does before that must be safe to repeat.
    """
    function.is_slow_write = True  # type: ignore[attr-defined]
    return function


def relayed(function: Function) -> Function:
    """Marks a method of a borrowed topic whose request goes on to the daemons' own queue."""
    function.is_relayed = True  # type: ignore[attr-defined]
    return function


class Method:
    """One RPC method. It changes state if its first parameter is `tx`, and otherwise only reads."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, function.__name__
        parameters = dict(inspect.signature(function).parameters)
        self.writes = parameters.pop("tx", None) is not None
        self.is_heartbeat: bool = getattr(function, "is_heartbeat", False)
        self.takes_snapshot: bool = getattr(function, "takes_snapshot", False)
        self.is_slow_write: bool = getattr(function, "is_slow_write", False)
        self._length: str | None = getattr(function, "length", None)
        self._is_short: Any = getattr(function, "is_short", None)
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

    def is_long_read(self, arguments: tuple[Any, ...], store: Store) -> bool:
        if self._length is None:
            return self.is_slow_write
        given = self.named(arguments)
        if self._length == "long":
            return bool(given.get("dry_run", True))
        size = sum(len(records.by_id) for records in store.collections)
        return size > _LARGE_STORE and not self._is_short(given)

    def __call__(self, tx: Transaction | None, arguments: tuple[Any, ...]) -> Any:
        return self.function(tx, *arguments) if self.writes else self.function(*arguments)


class Refused(Method):
    """A method that this daemon does not serve, whatever the arguments."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(lambda: None)
        self.name, self._reason = name, reason

    def validate(self, arguments: Any) -> tuple[Any, ...]:
        raise InvalidRequest(self._reason)


class Api(typing.NamedTuple):
    """The methods of one topic."""

    version: str
    methods: Mapping[str, Method]

    def serves(self, version: Any) -> bool:
        """Whether the version has the same major part and no newer minor, as in oslo.messaging."""
        major, newest = self.version.split(".")
        return version in (None, major, *(f"{major}.{n}" for n in range(int(newest) + 1)))


def methods_of(endpoints: Iterable[object]) -> dict[str, Method]:
    return {
        name: Method(getattr(endpoint, name))
        for endpoint in endpoints
        for name in vars(type(endpoint))
        if not name.startswith("_")
    }
