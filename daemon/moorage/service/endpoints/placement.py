"""The RPC methods for the inventory and the placement of instances."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from moorage.components import Components
from moorage.db.transaction import Transaction
from moorage.messaging.methods import listing, long_read
from moorage.openstack.nova import agreement
from moorage.placement import capacity, explain
from moorage.placement.records import Aggregate, Host, Inventory, ServerGroup
from moorage.placement.request import FilterProperties, Flavor, Request, RequestSpec
from moorage.records import Count, Json, Name, Positive
from moorage_rpc.exceptions import InvalidRequest


class PlacementEndpoint:
    """Placement"""

    def __init__(self, components: Components) -> None:
        self._placement, self._cluster = components.placement, components.placement.cluster
        self._store, self._scheduler = components.store, components.placement.scheduler

    def update_inventory(
        self,
        tx: Transaction,
        hosts: Sequence[Host] = (),
        aggregates: Sequence[Aggregate] = (),
        server_groups: Sequence[ServerGroup] = (),
    ) -> None:
        """Adds or replaces hosts, aggregates and server groups."""
        try:
            inventory = Inventory(list(hosts), list(aggregates), list(server_groups))
        except ValueError as error:
            raise InvalidRequest(str(error)) from None
        self._placement.update_inventory(tx, inventory)

    @listing
    def list_hosts(
        self, limit: Positive | None = None, marker: tuple[str, str] | None = None
    ) -> list[Json]:
        """Lists hosts by name, claims counted in, starting after the `[host, node]` `marker`."""
        return self._placement.list_hosts(limit, marker)

    def delete_hosts(self, tx: Transaction, hosts: list[str]) -> None:
        """Deletes hosts with all their nodes. Fails if any of them has a claim."""
        self._placement.delete_hosts(tx, hosts)

    def select_destinations(
        self,
        tx: Transaction,
        request_spec: RequestSpec,
        filter_properties: FilterProperties | None = None,
    ) -> list[Json]:
        """Claims hosts for all instances or none. Returns a destination for each instance.

        A destination is `{host, nodename, limits, alternates}`.
        """
        return self._placement.select_destinations(tx, Request.of(request_spec, filter_properties))

    def release_instances(self, tx: Transaction, instance_uuids: list[str]) -> None:
        """Drops the instances' claims and group memberships. Unknown ids are ignored."""
        self._placement.release_instances(tx, instance_uuids)

    @long_read
    def explain(
        self, request_spec: RequestSpec, filter_properties: FilterProperties | None = None
    ) -> Json:
        """Shows how a request would be decided, and claims nothing.

        Returns `{ranking, destinations, filters, weighers, reason, nearest_misses}`.
        """
        request = Request.of(request_spec, filter_properties)
        return explain.explain(self._scheduler, self._cluster, request)

    @long_read
    def count_capacity(
        self, request_spec: RequestSpec, filter_properties: FilterProperties | None = None
    ) -> Json:
        """Counts how many more such instances would be placed. Returns `{count}`."""
        request = Request.of(request_spec, filter_properties)
        return {"count": capacity.count_capacity(self._scheduler, self._cluster, request)}

    @long_read
    def report_capacity(
        self, flavors: Annotated[list[Flavor], msgspec.Meta(max_length=100)], hosts_lost: Count = 0
    ) -> list[Json]:
        """Counts the instances that would fit, now and without each zone's largest hosts.

        Returns `[{flavor, zone, hosts, count, count_after_loss, count_after_evacuation}]`.
        """
        return capacity.report_capacity(self._scheduler, self._cluster, flavors, hosts_lost)

    def list_decisions(self, instance_uuid: Name) -> list[Json]:
        """Lists the recent decisions about an instance with their reasons, oldest first."""
        return self._placement.decisions(instance_uuid)

    def report_shadow(self) -> Json:
        """Compares shadow mode with Nova. Returns `{compared, agreement, differences}`."""
        return agreement.report(self._store)
