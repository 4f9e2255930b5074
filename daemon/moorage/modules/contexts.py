"""Builds the binding contexts that a hook is given."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from moorage.db.collection import Records
from moorage.modules.bindings import Binding, Bindings, Watch
from moorage.modules.hooks import Executor
from moorage.records import Json, plain


@dataclasses.dataclass(frozen=True)
class Watched:
    """A kind of record that hooks may watch, and how a hook sees one."""

    kind: str
    records: Records[Any]
    name_of: Callable[[Any], str]
    fields_of: Callable[[Any], Json] = plain  # called without the store's lock

    def object(self, record: Any) -> Json:
        name = self.name_of(record)
        return self.fields_of(record) | {"kind": self.kind, "metadata": {"name": name}}


class Contexts:
    """Builds one hook's contexts from a snapshot of the watched records.

    Create it while holding the store. Its methods may then run in any thread.
    """

    def __init__(
        self, bindings: Bindings, watched: Mapping[str, Watched], executor: Executor
    ) -> None:
        self._bindings, self._watched, self._executor = bindings, watched, executor
        self._records = {w.kind: list(watched[w.kind].records.all()) for w in bindings.watches}

    def stage(self, name: str, more: Json | None = None) -> list[Json]:
        watches = () if name == "onStartup" else self._bindings.watches
        return [{"binding": name, **(more or {}), **self._snapshots(watches)}]

    def schedule(self, binding: Binding) -> list[Json]:
        return self._typed(binding, [{"type": "Schedule"}])

    def synchronization(self, watch: Watch) -> list[Json]:
        return self._typed(watch, [{"type": "Synchronization", "objects": self._objects(watch)}])

    def events(self, watch: Watch, events: Sequence[Json]) -> list[Json]:
        """Builds a context for each event, except a change that `jqFilter` filters out."""
        entries = self._entries(watch, [event[side] for event in events for side in ("new", "old")])
        items = [
            {"type": "Event", "watchEvent": event["event"], **new}
            for event, new, old in zip(events, entries[::2], entries[1::2], strict=True)
            if event["event"] != "Modified"
            or not watch.jq_filter
            or new["filterResult"] != old["filterResult"]
        ]
        return self._typed(watch, items)

    def _typed(self, binding: Binding, items: list[Json]) -> list[Json]:
        if not items:
            return []
        snapshots = self._snapshots(self._bindings.snapshots_for(binding))
        if binding.group:  # the hook is told only that something in the group has changed
            items = [{"type": "Group", "groupName": binding.group}]
        return [{"binding": binding.name, **item, **snapshots} for item in items]

    def _snapshots(self, watches: Sequence[Watch]) -> Json:
        snapshots = {each.name: self._objects(each) for each in watches}
        return {"snapshots": snapshots} if snapshots else {}

    def _objects(self, watch: Watch) -> list[Json]:
        watched = self._watched[watch.kind]
        records = [r for r in self._records[watch.kind] if watch.selects(watched.name_of(r))]
        records.sort(key=watched.name_of)
        return self._entries(watch, [watched.object(each) for each in records])

    def _entries(self, watch: Watch, objects: list[Json]) -> list[Json]:
        if not watch.jq_filter:
            return [{"object": each} for each in objects]
        results = self._executor.jq(watch.jq_filter, objects)
        if not watch.keep_full_objects_in_memory:
            return [{"filterResult": result} for result in results]
        return [{"object": o, "filterResult": r} for o, r in zip(objects, results, strict=True)]
