"""The RPC methods for instances and their moves."""

from collections.abc import Mapping
from typing import Any

from moorage.components import Components
from moorage.db.transaction import Transaction
from moorage.messaging.methods import asks_for_small_page, listing_unless
from moorage.placement.instance import State
from moorage.records import Json, Positive


def _reads_few(given: Mapping[str, Any]) -> bool:
    """Says whether an index leads straight to the instances that are asked for."""
    by_host = given["host"] and given["state"] != "missing"
    must_search = given["host"] or given["project_id"] or given["state"] in ("claimed", "running")
    return bool(by_host or given["group"] or (asks_for_small_page(given) and not must_search))


class InstancesEndpoint:
    """Instances and their moves"""

    def __init__(self, components: Components) -> None:
        self._instances, self._claims = components.instances, components.claims
        self._moves = components.moves

    @listing_unless(_reads_few)
    def list_instances(
        self,
        host: str | None = None,
        project_id: str | None = None,
        group: str | None = None,
        state: State | None = None,
        limit: Positive | None = None,
        marker: str | None = None,
    ) -> list[Json]:
        """Lists instances by uuid, after `marker`. Only `state` can ask for missing ones.

        Returns `[{uuid, host, nodename, state, since, vcpus, memory_mb, root_gb, resources,
        availability_zone, project_id, group, target, move_id, server}]`.
        """
        return self._instances.page(host, project_id, group, state, limit, marker)

    def show_instance(self, instance_uuid: str) -> Json:
        """Gives an instance as it is listed, with its `request`, or null if that is not known."""
        return self._instances.show(instance_uuid)

    def release_instances(self, tx: Transaction, instance_uuids: list[str]) -> None:
        """Forgets instances and their group memberships. Unknown ids are ignored."""
        for uuid in instance_uuids:
            self._instances.refuse_if_owned(uuid, "released; delete the server")
        self._claims.release(tx, instance_uuids)

    def move_instance(
        self,
        tx: Transaction,
        instance_uuid: str,
        host: str | None = None,
        flavor: Json | None = None,
    ) -> Json:
        """Begins a move or, with the fields of `flavor` that change, a resize.

        Returns `{move_id, host, nodename}`, with the `topology` that it holds there if it has
        any. It returns the same again while the move lasts.
        """
        move = self._moves.request(tx, instance_uuid, host, flavor)
        target = {"host": move.host, "nodename": move.nodename}
        return {"move_id": move.id, **target, **move.size.topology_view}

    def confirm_move(self, tx: Transaction, instance_uuid: str, move_id: str | None = None) -> None:
        """Ends a move, and frees its source. A repeat is no error."""
        self._moves.end_by_hand(tx, instance_uuid, move_id, confirm=True)

    def revert_move(self, tx: Transaction, instance_uuid: str, move_id: str | None = None) -> None:
        """Ends a move, and frees its target. A repeat is no error."""
        self._moves.end_by_hand(tx, instance_uuid, move_id, confirm=False)
