"""The kinds of record that a release may hold, and how each is stored and removed."""

import dataclasses
from collections.abc import Callable
from typing import Any

from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.networks.ipam import Networks
from moorage.networks.records import NetworkSpec
from moorage.placement.records import Aggregate, Host, Inventory, ServerGroup
from moorage.placement.room import Placement
from moorage.records import plain
from moorage.routers.records import RouterSpec
from moorage.routers.room import Routers
from moorage.routers.scheduling import Scheduling
from moorage.servers.requests import Servers
from moorage.servers.spec import ServerSpec
from moorage_rpc.exceptions import InvalidRequest


@dataclasses.dataclass(frozen=True)
class Resource:
    schema: type
    key_of: Callable[[Any], str]
    exists: Callable[[str], object]
    apply: Callable[[Transaction, list[Any]], None]
    remove: Callable[[Transaction, str], None]
    records: Records[Any]
    # For a kind whose record outlasts the request to delete it: adds a listener to those requests.
    on_delete: Callable[[Callable[[Transaction, str], None]], None] | None = None


def _id(record: Any) -> str:
    return str(record.id)


def _network_id(spec: NetworkSpec) -> str:
    """A release must find its network again, so one without an id goes by its name."""
    if key := spec.id or spec.name:
        return key
    raise InvalidRequest("templates: a network needs a name or an id")


def resources(
    placement: Placement,
    networks: Networks,
    routers: Routers,
    scheduling: Scheduling,
    servers: Servers,
) -> dict[str, Resource]:
    """In the order in which they are made. They are removed in the opposite one."""

    def apply_routers(tx: Transaction, specs: list[RouterSpec]) -> None:
        for spec in specs:
            if routers.records.get(spec.id):
                scheduling.update(tx, routers.get(spec.id), plain(spec))
        scheduling.create(tx, [spec for spec in specs if not routers.records.get(spec.id)])

    def find_network(key: str) -> object:
        return networks.records.get(key) or networks.named.one(key)

    def apply_networks(tx: Transaction, specs: list[NetworkSpec]) -> None:
        for spec in specs:
            networks.replace(tx, _network_id(spec), spec)

    def apply_servers(tx: Transaction, specs: list[ServerSpec]) -> None:
        for spec in specs:
            servers.apply(tx, spec)

    return {
        "aggregates": Resource(
            Aggregate,
            _id,
            placement.aggregates.get,
            lambda tx, specs: placement.update_inventory(tx, Inventory(aggregates=specs)),
            lambda tx, key: tx.delete(placement.aggregates, key),
            placement.aggregates,
        ),
        "server_groups": Resource(
            ServerGroup,
            _id,
            placement.groups.get,
            lambda tx, specs: placement.update_inventory(tx, Inventory(server_groups=specs)),
            lambda tx, key: tx.delete(placement.groups, key),
            placement.groups,
        ),
        "hosts": Resource(
            Host,
            _id,
            placement.hosts.get,
            lambda tx, specs: placement.update_inventory(tx, Inventory(hosts=specs)),
            placement.delete_node,
            placement.hosts,
        ),
        "networks": Resource(
            NetworkSpec,
            _network_id,
            find_network,
            apply_networks,
            lambda tx, key: networks.delete(tx, networks.get(key)),
            networks.records,
        ),
        "routers": Resource(
            RouterSpec,
            _id,
            routers.records.get,
            apply_routers,
            lambda tx, key: scheduling.delete(tx, routers.get(key)),
            routers.records,
        ),
        "servers": Resource(
            ServerSpec,
            lambda spec: spec.name,
            servers.records.get,
            apply_servers,
            servers.delete,
            servers.records,
            servers.on_delete.append,
        ),
    }
