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
from moorage.records import Record, joined, parse
from moorage_rpc.exceptions import Conflict, InvalidRequest


class Owned(Record, frozen=True):
    kind: str
    key: str
    owner: str
    digest: str  # of what was rendered; while it stays, later changes to the record stay too

    @property
    def id(self) -> str:
        return hashlib.sha256(joined(self.kind, self.key).encode()).hexdigest()


class Releases:
    def __init__(self, store: Store, resources: Mapping[str, Resource]) -> None:
        self.resources = resources
        self._records = store.records(tables.owned_records, Owned)
        self._by_owner = self._records.index(lambda owned: owned.owner)

    def owners(self) -> Iterable[str]:
        return self._by_owner.keys()

    def apply(self, tx: Transaction, owner: str, rendered: Rendered) -> None:
        """Makes the owner's records equal to what is rendered."""
        wanted = {kind: self._validated(kind, rendered) for kind in self.resources}
        for kind, resource in self.resources.items():
            changed = [
                spec for key, spec in wanted[kind].items() if self._own(tx, owner, kind, key, spec)
            ]
            if changed:
                resource.apply(tx, changed)
        for kind, resource in reversed(list(self.resources.items())):
            for owned in list(self._by_owner[owner]):
                if owned.kind == kind and owned.key not in wanted[kind]:
                    if resource.exists(owned.key):
                        resource.remove(tx, owned.key)
                    tx.delete(self._records, owned.id)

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
