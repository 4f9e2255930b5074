"""The RPC methods for the placement of instances."""

from typing import Annotated

import msgspec

from moorage.components import Components
from moorage.db.transaction import Transaction
from moorage.instances import decisions
from moorage.messaging.methods import long_read
from moorage.openstack.nova import agreement
from moorage.placement import capacity, explain
from moorage.placement.request import FilterProperties, Request, RequestSpec
from moorage.records import Count, Json, Label, Name
from moorage_rpc.exceptions import FlavorNotFound


class PlacementEndpoint:
    """Placement"""

    def __init__(self, components: Components) -> None:
        self._claims, self._cluster = components.claims, components.placement.cluster
        self._store, self._scheduler = components.store, components.placement.scheduler

    def select_destinations(
        self,
        tx: Transaction,
        request_spec: RequestSpec,
        filter_properties: FilterProperties | None = None,
    ) -> list[Json]:
        """Claims hosts for all instances or none. Returns a destination for each instance.

        A destination is `{host, nodename, limits, alternates}`.
        """
        request = Request.of(request_spec, filter_properties)
        self._claims.refuse_moving_servers(request)
        return self._claims.select_destinations(tx, request)

    @long_read
    def explain(
        self, request_spec: RequestSpec, filter_properties: FilterProperties | None = None
    ) -> Json:
        """Shows how a request would be decided, and claims nothing.

        Returns `{ranking, chosen_last, destinations, filters, weighers, ignored, reason,
        nearest_misses}`.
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
    def report_capacity(self, flavors: capacity.Flavors, hosts_lost: Count = 0) -> list[Json]:
        """Counts the instances that would fit, now and without each zone's largest hosts.

        Returns `[{flavor, zone, hosts, count, count_after_loss, count_after_evacuation}]`.
        """
        return capacity.report_capacity(self._scheduler, self._cluster, flavors, hosts_lost)

    def show_flavor(self, name: Label) -> Json:
        """Gives one of Nova's flavors, by name or id. It needs `[nova_scheduler] enabled`."""
        raise FlavorNotFound(
            f"No flavor is called {name}. Only a daemon with [nova_scheduler] knows flavors by name"
        )

    def list_decisions(self, instance_uuid: Name) -> list[Json]:
        """Lists the recent decisions about an instance with their reasons, oldest first."""
        return decisions.about(self._store.database.connection, instance_uuid)

    def find_decisions(
        self,
        instance_uuids: Annotated[list[Name], msgspec.Meta(max_length=10_000)] | None = None,
        request_id: Name | None = None,
        only_refusals: bool = False,
        since: float = 0,
        limit: Annotated[int, msgspec.Meta(ge=1, le=decisions.MOST_FOUND)] = decisions.MOST_FOUND,
    ) -> list[Json]:
        """Lists the newest decisions that match, oldest first, each with its `instance_uuid`."""
        conditions = instance_uuids, request_id, only_refusals, since, limit
        return decisions.find(self._store.database.connection, *conditions)

    def report_shadow(self, since: float = 0) -> Json:
        """Sums up shadow mode. Returns `{compared, agreement, differences, weighers}`."""
        return agreement.report(self._store.database.connection, since)
