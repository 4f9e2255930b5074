"""The kinds of record that a release may hold, and how each is stored and removed."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.instances.reports import Reports
from moorage.networks.ipam import Networks
from moorage.networks.records import NetworkSpec
from moorage.placement.inventory import Placement
from moorage.placement.records import Aggregate, Host, Inventory, ServerGroup, stated_use
from moorage.records import Json, parse, plain
from moorage.routers.queries import Routers
from moorage.routers.records import RouterSpec
from moorage.routers.scheduling import Scheduling
from moorage.servers.requests import Servers
from moorage.servers.spec import ServerSpec
from moorage_rpc.exceptions import InvalidRequest

_id = operator.attrgetter("id")


@dataclasses.dataclass(frozen=True)
class Resource:
    """One kind of record, with the functions that find, store and remove it."""

    schema: type
    key_of: Callable[[Any], str]
    exists: Callable[[str], object]
    apply: Callable[[Transaction, list[Any]], None]
    remove: Callable[[Transaction, str], None]
    records: Records[Any]
    # Registers a listener for delete requests, for a kind whose records are deleted later.
    on_delete: Callable[[Callable[[Transaction, str], None]], None] | None = None
    takes_fields: bool = False  # `apply` gets each record as it was written, once that is checked
    is_removed_first: bool = False  # an old record could contradict the new ones
    # Fills in a spec before its digest is taken, which must stay the same from release to release.
    completed: Callable[[Any], Any] = lambda spec: spec


def _network_id(spec: NetworkSpec) -> str:
    """Returns a network's id or else its name, by which its release finds it again."""
    if key := spec.id or spec.name:
        return key
    raise InvalidRequest("templates: a network needs a name or an id")


def resources(
    placement: Placement,
    reports: Reports,
    networks: Networks,
    routers: Routers,
    scheduling: Scheduling,
    servers: Servers,
) -> dict[str, Resource]:
    """Returns the kinds in the order of creation. They are removed in reverse."""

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

    def apply_hosts(tx: Transaction, records: list[Json]) -> None:
        placement.update_hardware(tx, [each for each in records if not stated_use(each)])
        hosts = [parse(each, Host) for each in records if stated_use(each)]
        reports.update_inventory(tx, Inventory(hosts))

    def stored(
        schema: type, records: Records[Any], apply: Callable[[Transaction, list[Any]], None]
    ) -> Resource:
        def remove(tx: Transaction, key: str) -> None:
            tx.delete(records, key)

        return Resource(schema, _id, records.get, apply, remove, records)

    hosts = stored(Host, placement.hosts, apply_hosts)
    aggregates = stored(Aggregate, placement.aggregates, placement.store_aggregates)
    return {
        "aggregates": dataclasses.replace(aggregates, is_removed_first=True),
        "server_groups": stored(ServerGroup, placement.groups, placement.store_groups),
        "hosts": dataclasses.replace(hosts, remove=placement.delete_node, takes_fields=True),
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
            completed=lambda s: routers.defaults.with_distributed(s, routers.records.get(s.id)),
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
