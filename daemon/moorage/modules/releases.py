"""A release: the records that a module or package has rendered, and therefore owns."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.modules.resources import Resource
from moorage.modules.templates import Rendered
from moorage.queues.records import Done, Job, Outcome
from moorage.queues.room import Queues, Run
from moorage.records import Record, joined, parse
from moorage_rpc.exceptions import Conflict, InvalidRequest

_CLEANUP, _CLEANUP_QUEUE = "ReleaseCleanup", "releases"
_UNWANTED = ""  # the digest of a record that is yet to be removed


class Owned(Record, frozen=True):
    kind: str
    key: str
    owner: str
    digest: str  # of what was rendered; while it stays, later changes to the record stay too

    @property
    def id(self) -> str:
        return hashlib.sha256(joined(self.kind, self.key).encode()).hexdigest()


class Releases:
    def __init__(self, store: Store, queues: Queues, resources: Mapping[str, Resource]) -> None:
        self.resources, self._queues = resources, queues
        queues.register(_CLEANUP, self._clean_up)
        self._records = store.records(tables.owned_records, Owned)
        self._by_owner = self._records.index(lambda owned: owned.owner)

    def owners(self) -> Iterable[str]:
        return self._by_owner.keys()

    def owner_of(self, kind: str, key: str) -> str | None:
        owned = self._records.get(Owned(kind, key, "", "").id)
        return owned.owner if owned else None

    def apply(self, tx: Transaction, owner: str, rendered: Rendered) -> None:
        """Makes the owner's records equal to what is rendered."""
        wanted = {kind: self._validated(kind, rendered) for kind in self.resources}
        for kind, resource in self.resources.items():
            changed = [
                spec for key, spec in wanted[kind].items() if self._own(tx, owner, kind, key, spec)
            ]
            if changed:
                resource.apply(tx, changed)
        owned = list(self._by_owner[owner])
        for each in owned:
            if each.key not in wanted[each.kind]:
                tx.update(self._records, each, digest=_UNWANTED)
        # Servers change by tasks of their own, and hold on to their networks and hosts until then.
        can_wait = any(each.kind == "servers" for each in owned)
        if self._remove_unwanted(tx, owner, can_wait):
            self._queues.add_last(tx, _CLEANUP_QUEUE, Job(_CLEANUP, owner, steps_aside=True))

    def _remove_unwanted(self, tx: Transaction, owner: str, can_wait: bool) -> bool:
        """Says whether some are left, because they are in use."""
        are_left = False
        for kind, resource in reversed(list(self.resources.items())):
            for owned in [
                o for o in self._by_owner[owner] if (o.kind, o.digest) == (kind, _UNWANTED)
            ]:
                try:
                    if resource.exists(owned.key):
                        resource.remove(tx, owned.key)
                    tx.delete(self._records, owned.id)
                except Conflict:
                    if not can_wait:
                        raise
                    are_left = True
        return are_left

    def _clean_up(self, run: Run) -> Outcome:
        self._remove_unwanted(run.tx, run.task.target, can_wait=False)
        return Done()

    def _validated(self, kind: str, rendered: Rendered) -> dict[str, Any]:
        resource, specs = self.resources[kind], {}
        for number, fields in enumerate(rendered.get(kind, ())):
            spec: Any = parse(fields, resource.schema, f"templates: {kind}[{number}]")
            if (key := resource.key_of(spec)) in specs:
                raise InvalidRequest(f"templates: {kind} has {_shown(key)} twice")
            specs[key] = spec
        return specs

    def _own(self, tx: Transaction, owner: str, kind: str, key: str, spec: Any) -> bool:
        """Notes the ownership, and says whether the record has to be stored."""
        digest = hashlib.sha256(msgspec.json.encode(spec, order="sorted")).hexdigest()
        new = Owned(kind, key, owner, digest)
        old, exists = self._records.get(new.id), self.resources[kind].exists(key)
        if exists and (old is None or old.owner != owner):
            whose = f"belongs to {old.owner}" if old else "was made by hand"
            raise Conflict(f"{owner} cannot take over {_shown(key)} in {kind}, which {whose}")
        if exists and old == new:
            return False
        tx.put(self._records, new)
        return True


def _shown(key: str) -> str:
    return "/".join(dict.fromkeys(key.split("\t")))
