"""The RPC methods for hosts, aggregates and server groups."""

from collections.abc import Sequence

from moorage.components import Components
from moorage.db.transaction import Transaction
from moorage.messaging.methods import listing, long_read
from moorage.placement import consistency, views
from moorage.placement.records import Aggregate, DescribedInstance, Host, Inventory, ServerGroup
from moorage.records import Json, Label, Positive, plain
from moorage_rpc.exceptions import InvalidRequest


class InventoryEndpoint:
    """Hosts, aggregates and server groups"""

    def __init__(self, components: Components) -> None:
        self._placement, self._cluster = components.placement, components.placement.cluster
        self._reports = components.reports

    def update_inventory(
        self,
        tx: Transaction,
        hosts: Sequence[Host] = (),
        aggregates: Sequence[Aggregate] = (),
        server_groups: Sequence[ServerGroup] = (),
        instances: Sequence[DescribedInstance] = (),
    ) -> None:
        """Adds or replaces whole records. A host's record is its report of what runs there."""
        try:
            inventory = Inventory([*hosts], [*aggregates], [*server_groups], [*instances])
        except ValueError as error:
            raise InvalidRequest(str(error)) from None
        self._reports.update_inventory(tx, inventory)

    @long_read
    def check_inventory(self) -> list[str]:
        """Describes records that contradict each other, and names that match nothing."""
        zone = self._placement.scheduler.policy.default_zone
        return consistency.all_warnings(self._cluster, zone)

    def update_hardware(self, tx: Transaction, hosts: list[Json]) -> None:
        """Adds hosts, or changes the fields given and keeps the rest. It is not a report."""
        self._placement.update_hardware(tx, hosts)

    def update_host(
        self, tx: Transaction, host: str, disabled: bool, reason: Label | None = None
    ) -> None:
        """Disables or enables a host. No report undoes that."""
        self._placement.update_host(tx, host, disabled, reason)

    @listing
    def list_hosts(
        self, limit: Positive | None = None, marker: tuple[str, str] | None = None
    ) -> list[Json]:
        """Lists hosts by name, claims counted in, starting after the `[host, node]` `marker`."""
        return views.list_hosts(self._cluster, limit, marker)

    def show_host(self, host: str) -> list[Json]:
        """Gives each node of a host, with `{aggregates, availability_zone, limits, closed}`."""
        return views.show_host(self._placement.scheduler, self._cluster, host)

    def delete_hosts(self, tx: Transaction, hosts: list[str]) -> None:
        """Deletes hosts with all their nodes. Fails if an instance holds any of them."""
        self._placement.delete_hosts(tx, hosts)

    @listing
    def list_aggregates(self) -> list[Json]:
        """Lists the aggregates by name: `[{name, hosts, metadata}]`."""
        return [plain(each) for _, each in sorted(self._placement.aggregates.by_id.items())]

    def delete_aggregates(self, tx: Transaction, names: list[str]) -> None:
        """Deletes aggregates. Their hosts and instances stay."""
        self._placement.delete_aggregates(tx, names)

    @listing
    def list_server_groups(self) -> list[Json]:
        """Lists the server groups by uuid: `[{uuid, policy, name, rules, members}]`."""
        return [
            plain(group) | {"members": sorted(self._cluster.members(group))}
            for _, group in sorted(self._cluster.groups.items())
        ]

    def delete_server_groups(self, tx: Transaction, uuids: list[str]) -> None:
        """Deletes server groups. Fails if any of them has a member."""
        self._placement.delete_groups(tx, uuids)
