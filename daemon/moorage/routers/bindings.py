"""The one place where bindings change, and where agents and listeners are told of it."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.records import joined
from moorage.routers.records import Binding, Move
from moorage_rpc.targets import L3_AGENT_TOPIC


class Bindings:
    def __init__(self, store: Store) -> None:
        self.records = store.records(tables.router_bindings, Binding)
        self.of_router = self.records.index(lambda binding: binding.router_id)
        self.on_host = self.records.index(lambda binding: binding.host)

    def hosts(self, router_id: str) -> list[str]:
        """In order of binding index."""
        bindings = sorted(self.of_router[router_id], key=lambda binding: binding.binding_index)
        return [binding.host for binding in bindings]

    def apply(self, tx: Transaction, moves: Iterable[Move], reason: str) -> None:
        added: dict[str, list[str]] = defaultdict(list)
        for router_id, source, target in moves:
            if source:
                self.unbind(tx, router_id, source, reason)
                self.tell(tx, source, "router_removed_from_agent", payload={"router_id": router_id})
            if target:
                self._bind(tx, router_id, target, reason)
                added[target].append(router_id)
            tx.note("router", router_id, {"from": source, "to": target, "reason": reason})
        for host, router_ids in added.items():
            self.tell(tx, host, "router_added_to_agent", payload=router_ids)

    def unbind(self, tx: Transaction, router_id: str, host: str, reason: str) -> None:
        """Leaves it to the caller to tell the agent."""
        tx.delete(self.records, joined(router_id, host))
        tx.notify("router.unbound", {"router_id": router_id, "host": host, "reason": reason})

    def tell(self, tx: Transaction, host: str, method: str, **arguments: object) -> None:
        tx.cast(L3_AGENT_TOPIC, host, method, **arguments)

    def _bind(self, tx: Transaction, router_id: str, host: str, reason: str) -> None:
        taken = {binding.binding_index for binding in self.of_router[router_id]}
        index = next(index for index in itertools.count(1) if index not in taken)
        tx.put(self.records, Binding(router_id, host, index))
        tx.notify("router.bound", {"router_id": router_id, "host": host, "reason": reason})
