"""Caches Placement's providers, and rereads those whose generation has changed."""

import concurrent.futures
import contextlib
import functools
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from moorage.openstack.nova.candidates import SHARING_TRAIT, Amounts, Inventory, Provider, Tree
from moorage.openstack.nova.placement_api import PlacementApi
from moorage.records import Json

_FEW_CALLS = 4
_LISTED_PER_CALL = 100  # Placement lists about that many providers in the time of one call
_READERS = 4
_MANY = 50  # from this many providers on, one search gives their use and traits more cheaply
_POLL_SHARE = 0.1  # of the time, Placement may spend on listing the providers for this daemon
_LEAST_POLL_SECONDS = 1.0
# Placement changes no generation when an allocation is deleted. So a node's use is reread for a
# while after it has freed something, and all use is reread at intervals.
_FREED_SECONDS = 5.0
_ALL_USE_POLLS = 30
_LONGEST_LOG = 100_000
_UNKNOWN = -1  # a generation that no listing has, so that the provider is read again


class Providers:
    """The cache. It shares `lock` with the hosts' cache, and does no I/O while holding it."""

    def __init__(self, api: PlacementApi, lock: threading.RLock) -> None:
        self._api, self._lock, self._refreshing = api, lock, threading.Lock()
        self.by_uuid: dict[str, Provider] = {}
        self.sharing: dict[str, Provider] = {}
        self.known_traits = frozenset[str]()
        self.taken = Amounts()  # by claims that are on their way to Placement
        self.changed_roots: list[str] = []  # a log, which is replaced when it has grown long
        self.count = 0  # of the providers in Placement, which the cache may not all have yet
        self.poll_seconds = _LEAST_POLL_SECONDS
        self._members: dict[str, dict[str, Provider]] = {}  # by root
        self._freed_until: dict[str, float] = {}  # by root
        self._polls, self._listed_at = 0, float("-inf")

    @property
    def is_current(self) -> bool:
        return time.monotonic() - self._listed_at < 3 * self.poll_seconds + 2

    @property
    def roots(self) -> Iterable[str]:
        return self._members

    def tree(self, root_uuid: str) -> Tree | None:
        by_uuid = self._members.get(root_uuid, {})
        if (root := by_uuid.get(root_uuid)) is None:
            return None
        members = [root, *(each for each in by_uuid.values() if each is not root)]
        if not self.sharing:
            return Tree(root, members)
        aggregates = frozenset[str]().union(*(each.aggregates for each in members))
        outside = (each for each in self.sharing.values() if each.root != root_uuid)
        return Tree(root, members, [p for p in outside if not aggregates.isdisjoint(p.aggregates)])

    def note_freed(self, root_uuid: str) -> None:
        """Has a tree's use reread, since one of its allocations has gone or soon will."""
        with self._lock:
            self._freed_until[root_uuid] = time.monotonic() + _FREED_SECONDS

    def refresh(self, full: bool = False) -> None:
        """Brings the cache up to date. Only `full` is sure to see every deleted allocation."""
        with self._refreshing, concurrent.futures.ThreadPoolExecutor(_READERS) as readers:
            began_at = time.monotonic()
            listed = [_identity(each) for each in self._api.providers()]
            seconds = (time.monotonic() - began_at) / _POLL_SHARE
            self.count, self.poll_seconds = len(listed), max(_LEAST_POLL_SECONDS, seconds)
            full, self._polls = full or self._polls % _ALL_USE_POLLS == 0, self._polls + 1
            with self._lock:
                for uuid in self.by_uuid.keys() - {each.uuid for each in listed}:
                    self._store(uuid, None)
                before, freed = dict(self.by_uuid), self._recently_freed()
            changed = [each for each in listed if _differs(each, before.get(each.uuid))]
            if full or changed:
                self.known_traits = self._api.traits()
            in_use = [p for p in before.values() if any(p.used.values())] if full else freed
            summaries = self._api.summaries() if len(changed) + len(in_use) >= _MANY else {}

            def read(provider: Provider, whole: bool) -> None:
                old = before.get(provider.uuid)
                if new := self._read(provider, whole, summaries.get(provider.uuid)):
                    self._store_read(old, new)

            work = {p.uuid: (p, False) for p in in_use} | {p.uuid: (p, True) for p in changed}
            list(readers.map(lambda each: read(*each), work.values()))
            self._listed_at = began_at

    @contextlib.contextmanager
    def holding(self, amounts: Amounts) -> Iterator[None]:
        """Counts amounts as used while their claim is on its way, for other requests to see."""
        self._take(amounts, 1)
        try:
            yield
        finally:
            self._take(amounts, -1)

    def note_claim(self, amounts: Amounts, sent_at: float) -> None:
        """Counts one successful call that has claimed the amounts, and so spares a reread."""
        with self._lock:
            for provider in filter(None, map(self.by_uuid.get, {uuid for uuid, _ in amounts})):
                more = {name: n for (uuid, name), n in amounts.items() if uuid == provider.uuid}
                used = dict(Counter(provider.used) + Counter(more))
                # A read since the claim was sent may have included it already.
                is_sure = provider.read_at < sent_at and provider.generation != _UNKNOWN
                generation = provider.generation + 1 if is_sure else _UNKNOWN
                self._store(provider.uuid, replace(provider, used=used, generation=generation))

    def are_as_cached(self, parts: list[tuple[str, str]], api: PlacementApi) -> bool:
        """Compares parts of providers, such as `(uuid, "traits")`, with what Placement has now."""
        cached = {uuid: self.by_uuid.get(uuid) for uuid, _ in parts}
        if len(parts) > max(_FEW_CALLS, self.count / _LISTED_PER_CALL):
            listed = map(_identity, api.providers())
            same = {each.uuid for each in listed if not _differs(each, cached.get(each.uuid))}
            parts = [(uuid, name) for uuid, name in parts if uuid not in same]
        return all(
            set(api.of_provider(uuid, name) or ()) == getattr(cached[uuid], name, None)
            for uuid, name in parts
        )

    def doubt(self, uuids: Iterable[str]) -> None:
        """Has these providers read again by the next poll."""
        with self._lock:
            for provider in filter(None, map(self.by_uuid.get, uuids)):
                self._store(provider.uuid, replace(provider, generation=_UNKNOWN))

    def _take(self, amounts: Amounts, sign: int) -> None:
        with self._lock:
            self.taken = self.taken + amounts if sign > 0 else self.taken - amounts
            for provider in filter(None, map(self.by_uuid.get, {uuid for uuid, _ in amounts})):
                self._log(provider.root)

    def _recently_freed(self) -> list[Provider]:
        trees = filter(None, map(self.tree, self._freed_until))
        providers = {p.uuid: p for tree in trees for p in (*tree.members, *tree.sharers)}
        now = time.monotonic()
        self._freed_until = {uuid: at for uuid, at in self._freed_until.items() if at > now}
        return [each for each in providers.values() if any(each.used.values())]

    def _read(self, provider: Provider, whole: bool, summary: Json | None) -> Provider | None:
        """Reads a provider's use or, with `whole`, all of it. Returns None if it has just gone."""
        parts: Json = {}
        if summary:
            used = {name: each["used"] for name, each in summary["resources"].items()}
            parts = {"usages": used, "traits": summary["traits"]}
        for name in ("usages", "traits", "inventories", "aggregates") if whole else ["usages"]:
            if name not in parts:
                parts[name] = self._api.of_provider(provider.uuid, name)
                if parts[name] is None:
                    return None
        used = {name: amount for name, amount in parts["usages"].items() if amount}
        provider = replace(provider, used=used, read_at=time.monotonic())
        if not whole:
            return provider
        return replace(
            provider,
            inventories={name: _inventory(each) for name, each in parts["inventories"].items()},
            traits=_shared(frozenset(parts["traits"])),
            aggregates=_shared(frozenset(parts["aggregates"])),
        )

    def _store_read(self, before: Provider | None, read: Provider) -> None:
        with self._lock:
            if self.by_uuid.get(read.uuid) is not before:  # a claim may be missing from the read
                read = replace(read, generation=_UNKNOWN)
            elif before and replace(read, read_at=before.read_at) == before:
                return
            self._store(read.uuid, read)

    def _store(self, uuid: str, new: Provider | None) -> None:
        if old := self.by_uuid.pop(uuid, None):
            self.sharing.pop(uuid, None)
            del self._members[old.root][uuid]
            if not self._members[old.root]:
                del self._members[old.root]
            self._log(old.root)
        if new:
            self.by_uuid[uuid] = self._members.setdefault(new.root, {})[uuid] = new
            if SHARING_TRAIT in new.traits:
                self.sharing[uuid] = new
            self._log(new.root)

    def _log(self, root_uuid: str) -> None:
        if len(self.changed_roots) > _LONGEST_LOG:
            self.changed_roots = []
        self.changed_roots.append(root_uuid)


@functools.lru_cache(maxsize=4096)
def _shared(names: frozenset[str]) -> frozenset[str]:
    return names


def _identity(listed: Json) -> Provider:
    tree = listed["root_provider_uuid"], listed["parent_provider_uuid"]
    return Provider(listed["uuid"], listed["name"], *tree, listed["generation"])


def _differs(listed: Provider, old: Provider | None) -> bool:
    place = listed.generation, listed.root, listed.parent
    return old is None or (old.generation, old.root, old.parent) != place


def _inventory(fields: Json) -> Inventory:
    ratio, units = fields["allocation_ratio"], (fields["min_unit"], fields["max_unit"])
    capacity = (fields["total"] - fields["reserved"]) * ratio
    return Inventory(capacity, *units, fields["step_size"], ratio)
