"""Applies and removes releases: the records that a module or package renders, and so owns."""

import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from moorage.db import tables
from moorage.db.collection import Change
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.modules.resources import Resource
from moorage.modules.templates import Rendered
from moorage.queues.queues import Queues, Run
from moorage.queues.records import Done, Job, Outcome
from moorage.records import Record, conformed, joined, names_in, parse
from moorage_rpc.exceptions import Conflict, InvalidRequest

QUEUE = "releases"
_CLEANUP = "ReleaseCleanup"
_TO_REMOVE = ""  # the digest that marks a record for removal


class Owned(Record, frozen=True):
    """Marks one record as part of a release."""

    kind: str
    key: str
    owner: str
    digest: str  # of the rendered spec; until that changes, edits made by hand are kept

    @property
    def id(self) -> str:
        return _id(self.kind, self.key)


class Releases:
    """Knows each record's owner, and makes an owner's records match what it renders."""

    def __init__(self, store: Store, queues: Queues, resources: Mapping[str, Resource]) -> None:
        self.resources, self._queues = dict(resources), queues
        queues.register(_CLEANUP, self._clean_up)
        self._records = store.records(tables.owned_records, Owned)
        self._by_owner = self._records.index(lambda owned: owned.owner)
        self._kind_of = {resource.records: kind for kind, resource in resources.items()}
        self._deleted_by_hand: list[Owned] = []
        queues.sources.append(self)
        for kind, resource in resources.items():
            if resource.on_delete:
                resource.on_delete(functools.partial(self._disown_at_once, kind))

    def owners(self) -> Iterable[str]:
        return self._by_owner.keys()

    def owner_of(self, kind: str, key: str) -> str | None:
        owned = self._records.get(_id(kind, key))
        return owned.owner if owned else None

    def servers(self, owner: str) -> list[str]:
        exists, owned = self.resources["servers"].exists, self._by_owner[owner]
        return sorted(each.key for each in owned if each.kind == "servers" and exists(each.key))

    def changes(self, owner: str, rendered: Rendered) -> list[tuple[str, str]]:
        """Lists the kind and name of each record that `apply` would alter, servers first."""
        found = []
        for kind, resource in reversed(self.resources.items()):
            digests = {key: _digest(spec) for key, spec in self._validated(kind, rendered).items()}
            found += [
                (kind, _shown(owned.key))
                for owned in self._by_owner[owner]
                if owned.kind == kind
                and owned.digest not in (_TO_REMOVE, digests.get(owned.key))
                and resource.exists(owned.key)
            ]
        return found

    def purge(self, tx: Transaction, owner: str) -> None:
        """Removes a release. If it has servers, only its routers go: servers may need the rest."""
        self._disown(tx)
        has_servers = bool(self.servers(owner))
        for each in list(self._by_owner[owner]):
            if each.kind == "routers" or not has_servers:
                tx.update(self._records, each, digest=_TO_REMOVE)
        # A network that someone else still uses must not keep the routers from going.
        self._remove_marked(tx, owner, can_wait=True)

    def apply(self, tx: Transaction, owner: str, rendered: Rendered) -> None:
        """Makes the owner's records equal to what is rendered."""
        self._disown(tx)
        wanted = {kind: self._validated(kind, rendered) for kind in self.resources}
        for kind, resource in self.resources.items():
            for each in list(self._by_owner[owner]) if resource.is_removed_first else ():
                if each.kind == kind and each.key not in wanted[kind]:
                    self._remove(tx, each)
            changed = [
                spec
                for key, spec in wanted[kind].items()
                if self._take_ownership(tx, owner, kind, key, spec)
            ]
            if changed:
                resource.apply(tx, changed)
        owned = list(self._by_owner[owner])
        for each in owned:
            if each.key not in wanted[each.kind]:
                tx.update(self._records, each, digest=_TO_REMOVE)
        # A server is changed by a later task, and uses its networks and host until then.
        self._remove_marked(tx, owner, can_wait=any(each.kind == "servers" for each in owned))

    def start(self, tx: Transaction) -> None:
        owned = self._records.all()
        self._deleted_by_hand = [o for o in owned if not self.resources[o.kind].exists(o.key)]

    def on_commit(self, changes: Sequence[Change]) -> bool:
        """Notes the records deleted by hand, so that a namesake does not join their release."""
        for records, key, _, new in changes:
            kind = self._kind_of.get(records)
            if kind and new is None and (owned := self._records.get(_id(kind, key))):
                self._deleted_by_hand.append(owned)
        return bool(self._deleted_by_hand)

    def add_due_tasks(self, tx: Transaction) -> float | None:
        self._disown(tx)
        self._deleted_by_hand = []
        return None

    def _disown_at_once(self, kind: str, tx: Transaction, key: str) -> None:
        """Disowns a record in the transaction that deletes it, even if no daemon leads."""
        if owned := self._records.get(_id(kind, key)):
            tx.delete(self._records, owned.id)

    def _disown(self, tx: Transaction) -> None:
        for owned in self._deleted_by_hand:
            if self._records.get(owned.id) is owned:  # unless its release has made it again
                tx.delete(self._records, owned.id)

    def _remove_marked(self, tx: Transaction, owner: str, can_wait: bool) -> None:
        """Removes the marked records. With `can_wait`, a task retries those that are in use."""
        are_left = False
        for kind in reversed(self.resources):
            marked = [o for o in self._by_owner[owner] if (o.kind, o.digest) == (kind, _TO_REMOVE)]
            for owned in marked:
                try:
                    self._remove(tx, owned)
                except Conflict:
                    if not can_wait:
                        raise
                    are_left = True
        if are_left:
            self._queues.add_last(tx, QUEUE, Job(_CLEANUP, owner, steps_aside=True))

    def _remove(self, tx: Transaction, owned: Owned) -> None:
        if (resource := self.resources[owned.kind]).exists(owned.key):
            resource.remove(tx, owned.key)
        tx.delete(self._records, owned.id)

    def _clean_up(self, run: Run) -> Outcome:
        self._disown(run.tx)
        self._remove_marked(run.tx, run.task.target, can_wait=False)
        return Done()

    def _validated(self, kind: str, rendered: Rendered) -> dict[str, Any]:
        resource, specs = self.resources[kind], {}
        for number, written in enumerate(rendered.get(kind, ())):
            fields = conformed(written, resource.schema, f"templates: {kind}[{number}]")
            spec: Any = parse(fields, resource.schema)
            if (key := resource.key_of(spec)) in specs:
                raise InvalidRequest(f"templates: {kind} has {_shown(key)} twice")
            specs[key] = fields if resource.takes_fields else resource.completed(spec)
        return specs

    def _take_ownership(self, tx: Transaction, owner: str, kind: str, key: str, spec: Any) -> bool:
        """Records the ownership, and returns whether the record itself must be stored."""
        new = Owned(kind, key, owner, _digest(spec))
        old, exists = self._records.get(new.id), self.resources[kind].exists(key)
        if exists and (old is None or old.owner != owner):
            whose = f"belongs to {old.owner}" if old else "was made by hand"
            raise Conflict(f"{owner} cannot take over {_shown(key)} in {kind}, which {whose}")
        if exists and old == new:
            return False
        tx.put(self._records, new)
        return True


def _id(kind: str, key: str) -> str:
    return hashlib.sha256(joined(kind, key).encode()).hexdigest()


def _digest(spec: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(spec, order="sorted")).hexdigest()


def _shown(key: str) -> str:
    return "/".join(dict.fromkeys(names_in(key)))
