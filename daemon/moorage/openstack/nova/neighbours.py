"""Finds the hosts of the instances that affect a request, such as its group's members."""

import dataclasses
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from oslo_utils import strutils

from moorage.openstack.nova.host_state import Cell, HostState
from moorage.openstack.nova.nodes import ComputeNode
from moorage.openstack.nova.placement_api import PlacementApi
from moorage.openstack.nova.spec import NovaSpec
from moorage.placement.request import GroupSpec
from moorage_rpc.exceptions import MoorageError

_REMEMBERED_SECONDS = 600.0


@dataclasses.dataclass
class _Sent:
    node: ComputeNode
    at: float
    is_claimed: bool = False


class RecentChoices:
    """The nodes that this daemon has chosen lately, which Nova's databases may not show yet.

    The caller holds the caches' lock.
    """

    def __init__(self) -> None:
        self.by_instance: dict[str, _Sent] = {}  # oldest first

    def add(self, uuid: str, node: ComputeNode) -> None:
        self.forget([uuid])
        self.by_instance[uuid] = _Sent(node, now := time.monotonic())
        while (
            self.by_instance[oldest := next(iter(self.by_instance))].at < now - _REMEMBERED_SECONDS
        ):
            del self.by_instance[oldest]

    def mark_claimed(self, uuids: Iterable[str]) -> None:
        for sent in filter(None, map(self.by_instance.get, uuids)):
            sent.is_claimed = True

    def forget(self, uuids: Iterable[str]) -> None:
        for uuid in uuids:
            self.by_instance.pop(uuid, None)


class Neighbours:
    """Where one request's neighbours are. The constructor does the I/O."""

    def __init__(
        self,
        state: HostState,
        recent: RecentChoices,
        api: PlacementApi,
        spec: NovaSpec,
        uuids: Sequence[str],
        *,
        needs_all: bool,
        needs_images: bool,
    ) -> None:
        self._state, self._recent, self._spec, self._own = state, recent, spec, uuids
        members = spec.instance_group.members if spec.instance_group else None
        named = {*(members or ()), *spec.hint("same_host"), *spec.hint("different_host")}
        self._others = named.difference(uuids)
        self._stored: dict[str, str] = {}  # the host of each, by Nova's databases
        self._images: list[Any] = []
        # No host of these cells may be chosen, since a rule could not be judged there.
        self.unread_cells: dict[str, str] = {}
        wanted = None if needs_all else [*named, *uuids] if named else []
        images = list(spec.image_properties) if needs_images else []
        for cell in list(state.cells.values()):
            self._read(cell, wanted, images)
        self._drop_failed_choices(api)

    def hosts(self) -> dict[str, set[str]]:
        """Returns each neighbour's hosts. The caller holds the lock until it has added its own."""
        hosts = defaultdict[str, set[str]](set, {u: {host} for u, host in self._stored.items()})
        for uuid in self._others & self._recent.by_instance.keys():
            hosts[uuid].add(self._recent.by_instance[uuid].node.host)
        return hosts

    def group(self, hosts: dict[str, set[str]]) -> GroupSpec | None:
        """Gives the request's server group, with its members counted as Nova counts them."""
        if not ((group := self._spec.instance_group) and group.policy):
            return None
        members = group.members or []
        taken = [host for uuid in members for host in hosts.get(uuid, ())]
        if group.policy == "affinity":  # the conductor has looked up the hosts of running members
            chosen = self._others.intersection(members, self._recent.by_instance)
            taken = [*(group.hosts or ()), *(self._recent.by_instance[u].node.host for u in chosen)]
        elif group.policy == "anti-affinity":  # an instance may always stay where it is
            taken = [host for host in taken if host != self._stored.get(self._own[0])]
        return GroupSpec(group.uuid, group.policy, group.max_per_host, members, taken)

    def images(self) -> dict[tuple[str, str], Counter[str]]:
        """Counts the instances on each node's host that have each of the image's properties."""
        counts = defaultdict[tuple[str, str], Counter[str]](Counter)
        for host, name, value, count in self._images:
            # An instance keeps the image's own spelling, such as "yes" for True.
            is_switch = isinstance(self._spec.image_properties.get(name), bool)
            value = str(strutils.bool_from_string(value)) if is_switch else value
            counts[name, value].update({node.id: count for node in self._state.cluster.nodes(host)})
        return counts

    def _read(self, cell: Cell, uuids: Collection[str] | None, images: list[str]) -> None:
        if not (uuids is None or uuids or images):
            return
        try:
            if cell.problem:
                raise MoorageError(cell.problem)
            if uuids is None or uuids:
                self._stored |= {row.uuid: row.host for row in cell.database.instances(uuids)}
            self._images += cell.database.image_counts(images) if images else ()
        except MoorageError as error:
            self.unread_cells[cell.mapping.uuid] = str(error)

    def _drop_failed_choices(self, api: PlacementApi) -> None:
        """Forgets the neighbours whose build or move has failed, or that have been deleted."""
        for uuid in self._others:
            sent = self._recent.by_instance.get(uuid)
            is_unseen = sent and sent.is_claimed and self._stored.get(uuid) != sent.node.host
            if sent and is_unseen and sent.node.uuid not in api.allocations(uuid)["allocations"]:
                with self._state.lock:
                    if self._recent.by_instance.get(uuid) is sent:
                        self._recent.forget([uuid])
