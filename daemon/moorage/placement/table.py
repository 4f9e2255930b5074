"""The storage of the host table: a row for each node, and a NumPy array for each field."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from moorage.placement.facts import Distinct
from moorage.placement.records import Host

Rows = NDArray[np.intp]

_VIEWS_KEPT = 64


class View:
    """A column that is derived from the host records."""

    def __init__(self, extract: Callable[[Host], Any], kind: DTypeLike, capacity: int) -> None:
        self.distinct = Distinct() if kind is Distinct else None
        self.values = np.zeros(capacity, np.intp if self.distinct else kind)
        self._extract = extract

    def set(self, row: int, host: Host) -> None:
        value = self._extract(host)
        self.values[row] = self.distinct.code(value) if self.distinct else value


class Table:
    """The hosts' columns. A change costs the same at any size, and deleted rows are reused."""

    def __init__(self, number_count: int) -> None:
        self.records: list[Host | None] = []
        self.ids: list[str] = []
        self.row_of: dict[str, int] = {}
        self.numbers = np.zeros((number_count, 64))
        self.columns = list(self.numbers)
        self.present = np.zeros(64, bool)
        self.up = np.zeros(64, bool)
        # For each further resource class, a row of totals and a row of what is free.
        self.classes: dict[str, NDArray[np.float64]] = {}
        self.class_counts = np.zeros(64, np.int16)  # how many of them each node has
        self._nodes_with = Counter[str]()
        self._free: list[int] = []
        self._views: dict[Hashable, View] = {}
        self._sorted_ids = np.empty(0, object)
        self._order = self._rank = np.empty(0, np.intp)
        self._unsorted: set[int] = set()

    def put(self, host: Host) -> int:
        row = self.row_of.get(key := host.id)
        if row is None:
            row = self.row_of[key] = self._free.pop() if self._free else self._append()
            self.ids[row] = key
            self.present[row] = True
            self._unsorted.add(row)
        self._set_classes(row, host)
        self.records[row] = host
        self.refresh_views(row)
        return row

    def delete(self, key: str) -> None:
        row = self.row_of.pop(key)
        self._set_classes(row, None)
        self.records[row] = None
        self.present[row] = self.up[row] = False
        self._free.append(row)
        self._unsorted.add(row)

    def host(self, row: int) -> Host:
        host = self.records[row]
        assert host is not None
        return host

    def view(self, name: Hashable, extract: Callable[[Host], Any], kind: Any = Distinct) -> View:
        """Returns a derived column. Its first use reads every host; reports then update it."""
        view = self._views.pop(name, None)
        # A field that changes with every report would pile up values that no host has any more.
        if view is None or (view.distinct and len(view.distinct.values) > 2 * len(self.present)):
            view = View(extract, kind, len(self.present))
            for row in self.row_of.values():
                view.set(row, self.host(row))
            if len(self._views) >= _VIEWS_KEPT:
                del self._views[next(iter(self._views))]
        self._views[name] = view  # last in the order of eviction
        return view

    def refresh_views(self, row: int) -> None:
        host = self.host(row)
        for name, view in list(self._views.items()):
            view.set(row, host)
            if view.distinct and len(view.distinct.values) > 4 * len(self.present):
                del self._views[name]

    def by_name(self) -> tuple[Sequence[str], Rows]:
        """Returns the host ids, sorted, and their rows."""
        self._sort()
        return self._sorted_ids, self._order  # type: ignore[return-value]

    def rank(self) -> Rows:
        """Returns each row's position in the order of host and node names."""
        self._sort()
        return self._rank

    def _set_classes(self, row: int, new: Host | None) -> None:
        old = self.records[row]
        before, after = old.resources if old else {}, new.resources if new else {}
        if before == after:
            return
        for name in before:
            self.classes[name][:, row] = 0
        for name, total in after.items():
            if name not in self.classes:
                self.classes[name] = np.zeros((2, len(self.present)))
            self.classes[name][0, row] = total
        self.class_counts[row] = sum(total > 0 for total in after.values())
        self._nodes_with.update(after.keys())
        self._nodes_with.subtract(before.keys())
        for name in before:
            if not self._nodes_with[name]:
                del self._nodes_with[name], self.classes[name]

    def _sort(self) -> None:
        if not self._unsorted:
            return
        kept = ~np.isin(self._order, list(self._unsorted))
        ids, order = self._sorted_ids[kept], self._order[kept]
        rows = sorted((r for r in self._unsorted if self.present[r]), key=self.ids.__getitem__)
        new_ids = np.array([self.ids[row] for row in rows], object)
        places = ids.searchsorted(new_ids)
        self._sorted_ids = np.insert(ids, places, new_ids)
        self._order = np.insert(order, places, rows)
        self._rank = np.zeros(len(self.records), np.intp)
        self._rank[self._order] = np.arange(len(self._order))
        self._unsorted = set()

    def _append(self) -> int:
        if len(self.records) == len(self.present):
            self.numbers, self.present, self.up = map(_grown, (self.numbers, self.present, self.up))
            self.columns = list(self.numbers)
            self.classes = {name: _grown(each) for name, each in self.classes.items()}
            self.class_counts = _grown(self.class_counts)
            for view in self._views.values():
                view.values = _grown(view.values)
        self.records.append(None)
        self.ids.append("")
        return len(self.records) - 1


def _grown(array: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([array, np.zeros_like(array[..., : array.shape[-1] // 2])], axis=-1)


class RowsByName:
    """An index from names to rows. It uses tuples, since nearly every name has one row."""

    def __init__(self) -> None:
        self._rows: dict[str, tuple[int, ...]] = {}

    def __getitem__(self, name: str) -> tuple[int, ...]:
        return self._rows.get(name, ())

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def of(self, names: Iterable[str]) -> list[int]:
        return [row for name in names for row in self._rows.get(name, ())]

    def add(self, names: Iterable[str], row: int) -> None:
        alone = (row,)  # one object for all of a host's instances
        for name in names:
            self._rows[name] = self._rows.get(name, ()) + alone

    def remove(self, names: Iterable[str], row: int) -> None:
        for name in names:
            if others := tuple(other for other in self._rows.pop(name, ()) if other != row):
                self._rows[name] = others
