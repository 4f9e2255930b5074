"""Checks every invariant from the records alone, trusting nothing that the rooms have derived."""

from collections.abc import Iterator

from moorage.db.store import Store
from moorage.records import Json
from moorage.service.audit import networks, placement, routers
from moorage.service.cloud import Cloud


def breaches(cloud: Cloud) -> list[Json]:
    """The store must be held."""
    rules = {
        "use": placement.use,
        "capacity": placement.capacity,
        "groups": placement.groups,
        "bindings": routers.bindings,
        "HA ports": routers.ha_ports,
        "router ports": routers.router_ports,
        "VRRP ids": routers.vr_ids,
        "addresses": networks.addresses,
        "servers": networks.servers,
    }
    return [{"rule": name, "breach": text} for name, rule in rules.items() for text in rule(cloud)]


def stale_records(store: Store) -> Iterator[Json]:
    """Where a daemon's cache differs from the database. The store must be held for writing."""
    for records in store.collections:
        unseen = set(records.by_id)
        for key, text in store.database.records(records.table):
            unseen.discard(key)
            if records.decode(text) != records.get(key):
                yield {"rule": "cache", "breach": f"{records.name} {key} differs from its row"}
        for key in unseen:
            yield {"rule": "cache", "breach": f"{records.name} {key} has no row"}
