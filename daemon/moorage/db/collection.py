"""The cached records of one table."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import msgspec
import sqlalchemy as sa


class Stored(Protocol):
    @property
    def id(self) -> str: ...


R = TypeVar("R", bound=Stored)


class Records(Generic[R]):
    """The cache of one table. Read it while the store is held, and change it in a `Transaction`."""

    def __init__(self, table: sa.Table, kind: type[R]) -> None:
        self.table = table
        self.name = "".join(table.name)  # SQLAlchemy's own is a subclass that msgspec refuses
        self.decode = msgspec.json.Decoder(kind).decode
        self._columns = [name for name in table.columns.keys() if name != "record"]  # noqa: SIM118
        self._by_id: dict[str, R] = {}
        self._observers: list[Callable[[R | None, R | None], None]] = []

    @property
    def by_id(self) -> Mapping[str, R]:
        return self._by_id

    def get(self, key: str) -> R | None:
        return self._by_id.get(key)

    def all(self) -> Collection[R]:
        return self._by_id.values()

    def observe(self, observer: Callable[[R | None, R | None], None]) -> None:
        """Calls the observer with the old and the new record of each change, for derived state.

        It also sees changes that are undone and other daemons' changes, in any order across
        tables. So it must only compute, and never decide, write or fail.
        """
        self._observers.append(observer)

    def index(self, key_of: Callable[[R], Hashable | None]) -> "Index[R]":
        """Indexes the records by a key. A record whose key is None is left out."""
        return self.multi_index(lambda record: () if (key := key_of(record)) is None else (key,))

    def multi_index(self, keys_of: Callable[[R], Iterable[Hashable]]) -> "Index[R]":
        """Indexes each record under several keys, which must be distinct."""
        index = Index(keys_of)
        self.observe(index.update)
        return index

    def set(self, key: str, record: R | None) -> R | None:
        """Changes the cache, and returns the old record. It is for the store's use only."""
        old = self._by_id.get(key)
        if record is None:
            self._by_id.pop(key, None)
        else:
            self._by_id[key] = record
        if old is not record:
            for observer in self._observers:
                observer(old, record)
        return old

    def row(self, record: R) -> dict[str, Any]:
        row = {name: getattr(record, name) for name in self._columns}
        row["record"] = msgspec.json.encode(record).decode()
        return row


class Index(Generic[R]):
    def __init__(self, keys_of: Callable[[R], Iterable[Hashable]]) -> None:
        self._keys_of = keys_of
        self._groups: dict[Any, dict[str, R]] = {}

    def update(self, old: R | None, new: R | None) -> None:
        if old is not None:
            for key in self._keys_of(old):
                del self._groups[key][old.id]
                if not self._groups[key]:
                    del self._groups[key]
        if new is not None:
            for key in self._keys_of(new):
                self._groups.setdefault(key, {})[new.id] = new

    def __getitem__(self, key: Hashable) -> Collection[R]:
        """Returns a live view of the key's records. Copy it before changing them."""
        group = self._groups.get(key)
        return group.values() if group else ()

    def one(self, key: Hashable) -> R | None:
        return next(iter(self[key]), None)

    def keys(self) -> Iterable[Any]:
        return self._groups.keys()


class Change(NamedTuple):
    records: Records[Any]
    key: str
    old: Any
    new: Any
