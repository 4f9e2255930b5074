from collections.abc import Sequence
from typing import Annotated

import msgspec

from moorage.db.transaction import Transaction
from moorage.openstack.nova import agreement
from moorage.placement import capacity, explain
from moorage.placement.records import Aggregate, Host, Inventory, ServerGroup
from moorage.placement.request import FilterProperties, Flavor, Request, RequestSpec
from moorage.records import Count, Json, Name, Positive
from moorage.service.cloud import Cloud
from moorage.service.methods import listing, long_read
from moorage_rpc.exceptions import InvalidRequest


class PlacementEndpoint:
    """Placement"""

    def __init__(self, cloud: Cloud) -> None:
        self._room, self._cluster = cloud.placement, cloud.placement.cluster
        self._store = cloud.store

    def update_inventory(
        self,
        tx: Transaction,
        hosts: Sequence[Host] = (),
        aggregates: Sequence[Aggregate] = (),
        server_groups: Sequence[ServerGroup] = (),
    ) -> None:
        """Adds or replaces records."""
        try:
            inventory = Inventory(list(hosts), list(aggregates), list(server_groups))
        except ValueError as error:
            raise InvalidRequest(str(error)) from None
        self._room.update_inventory(tx, inventory)

    @listing
    def list_hosts(
        self, limit: Positive | None = None, marker: tuple[str, str] | None = None
    ) -> list[Json]:
        """The hosts by name, with claims counted in. `marker` is the `[host, node]` to follow."""
        return self._room.list_hosts(limit, marker)

    def delete_hosts(self, tx: Transaction, hosts: list[str]) -> None:
        """Deletes hosts with all their nodes. Refused while one has a claim."""
        self._room.delete_hosts(tx, hosts)

    def select_destinations(
        self,
        tx: Transaction,
        request_spec: RequestSpec,
        filter_properties: FilterProperties | None = None,
    ) -> list[Json]:
        """`[{host, nodename, limits, alternates}]`, claimed for all instances or for none."""
        return self._room.select_destinations(tx, Request.of(request_spec, filter_properties))

    def release_instances(self, tx: Transaction, instance_uuids: list[str]) -> None:
        """Drops their claims and group memberships. Unknown ids are ignored."""
        self._room.release_instances(tx, instance_uuids)

    @long_read
    def explain(
        self, request_spec: RequestSpec, filter_properties: FilterProperties | None = None
    ) -> Json:
        """`{ranking, destinations, filters, weighers, reason, nearest_misses}`. Claims nothing."""
        request = Request.of(request_spec, filter_properties)
        return explain.explain(self._room.scheduler, self._cluster, request)

    @long_read
    def count_capacity(
        self, request_spec: RequestSpec, filter_properties: FilterProperties | None = None
    ) -> Json:
        """`{count}`: how many more such instances would be placed."""
        request = Request.of(request_spec, filter_properties)
        return {"count": capacity.count_capacity(self._room.scheduler, self._cluster, request)}

    @long_read
    def report_capacity(
        self, flavors: Annotated[list[Flavor], msgspec.Meta(max_length=100)], hosts_lost: Count = 0
    ) -> list[Json]:
        """Room by flavor and zone, also with each zone's `hosts_lost` largest hosts gone."""
        return capacity.report_capacity(self._room.scheduler, self._cluster, flavors, hosts_lost)

    def list_decisions(self, instance_uuid: Name) -> list[Json]:
        """The recent decisions about an instance and their reasons, oldest first."""
        return self._room.decisions(instance_uuid)

    def report_shadow(self) -> Json:
        """`{compared, agreement, differences}`: how the shadow's choices compare with Nova's."""
        return agreement.report(self._store)
