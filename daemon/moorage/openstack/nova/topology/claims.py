"""Keeps the cells and devices that were promised to a server, until its node's row shows them.

Placement does not count these, and nova-compute writes the row only when the server reaches it.
"""

import contextlib
import dataclasses
import datetime
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, Self

from msgspec.structs import replace
from oslo_utils import timeutils

from moorage.openstack.nova.host_state import HostState
from moorage.openstack.nova.nodes import ComputeNode
from moorage.openstack.nova.placement_api import PlacementApi
from moorage.placement.topology.records import Fit, PartKind, Parts, Pool
from moorage.placement.topology.wants import Spec
from moorage.records import Record
from moorage_rpc.exceptions import MoorageError

LIFETIME_SECONDS = 900.0  # a node builds only so many servers at once, and the rest wait unclaimed

_REPORT_SECONDS = 120.0  # nova-compute rewrites its row every minute, by default
_UNSHELVE_CLAIM = datetime.timedelta(seconds=5)


class TopologyClaim(Record, frozen=True):
    """What one server will take of a node. The id is the server's uuid."""

    id: str
    node_uuid: str
    host_id: str
    amounts: tuple[tuple[PartKind, int | None, int | Spec | None, int], ...]
    stored_at: float = 0.0  # by the steady clock

    @classmethod
    def of(cls, uuid: str, node: ComputeNode, fit: Fit) -> Self:
        amounts: Any = tuple((*part, amount) for part, amount in (+fit.parts).items())
        return cls(uuid, node.uuid, node.id, amounts)

    @property
    def parts(self) -> Parts:
        return Parts({(kind, cell, which): n for kind, cell, which, n in self.amounts})


@dataclasses.dataclass
class _Kept:
    claim: TopologyClaim
    ends_at: float
    allocated_at: float  # from then on, Placement must have the server on the node
    moves_live: bool = False
    outdated_pools: tuple[Pool, ...] | None = None  # the row's, while they lack a live migration


class TopologyClaims:
    """The claims that this daemon counts. Hold the caches' lock, except for `releasing`."""

    def __init__(self, state: HostState) -> None:
        self._state, self._kept = state, dict[str, _Kept]()
        self._parts = defaultdict[str, Parts](Parts)  # by host id

    def __len__(self) -> int:
        return len(self._kept)

    def __contains__(self, uuid: str) -> bool:
        return uuid in self._kept

    def add(self, claim: TopologyClaim, age: float = 0, allocated_in: float = math.inf) -> None:
        self.drop(claim.id)
        now = time.monotonic()
        self._kept[claim.id] = _Kept(claim, now + LIFETIME_SECONDS - age, now + allocated_in)
        self._count(claim.host_id, self._parts[claim.host_id] + claim.parts)

    def drop(self, uuid: str) -> None:
        if kept := self._kept.pop(uuid, None):
            self._count(kept.claim.host_id, self._parts[kept.claim.host_id] - kept.claim.parts)

    def mark_allocated(self, uuids: Iterable[str]) -> None:
        for kept in filter(None, map(self._kept.get, uuids)):
            kept.allocated_at = time.monotonic()

    @contextlib.contextmanager
    def releasing(self, api: PlacementApi | None) -> Iterator[None]:
        """Drops the claims that are over, after the block has reread the hosts.

        With `api`, it also looks in Placement for the servers that no cell has yet.
        """
        over = list(self._over(api))
        self._state.doubt(kept.claim.node_uuid for kept in over)
        yield
        with self._state.lock:
            for kept in over:
                if self._kept.get(kept.claim.id) is kept:
                    self.drop(kept.claim.id)
                    if kept.moves_live and kept.outdated_pools is None:
                        self._keep_devices(kept.claim)
            for kept in list(self._kept.values()):
                if kept.outdated_pools not in (None, self._pools_of(kept.claim)):
                    self.drop(kept.claim.id)

    def _keep_devices(self, claim: TopologyClaim) -> None:
        """Counts a live migration's devices until the node next changes the pools in its row.

        nova-compute takes those devices after it has written the row, and does not write it again.
        """
        if devices := tuple(each for each in claim.amounts if each[0] == "devices"):
            self.add(replace(claim, amounts=devices), age=LIFETIME_SECONDS - _REPORT_SECONDS)
            kept = self._kept[claim.id]
            kept.moves_live, kept.outdated_pools = True, self._pools_of(claim)

    def _pools_of(self, claim: TopologyClaim) -> tuple[Pool, ...]:
        node = self._state.nodes.get(claim.node_uuid)
        return node.pci if node else ()

    def _moves_live(self, kept: _Kept, server: Any) -> bool:
        """Says whether a server is in a live migration, or has reached the node by one."""
        node = self._state.nodes.get(kept.claim.node_uuid)
        has_arrived = kept.moves_live and node is not None and server.node == node.nodename
        return not server.deleted and (server.task_state == "migrating" or has_arrived)

    def _over(self, api: PlacementApi | None) -> Iterator[_Kept]:
        with self._state.lock:
            claims, now = list(self._kept.values()), time.monotonic()
        rows = self._progress([each.claim.id for each in claims]) if claims else {}
        for kept in claims:
            if row := rows.get(kept.claim.id):
                kept.moves_live = self._moves_live(kept, row)
                is_whole = kept.outdated_pools is None
                is_over = not (_awaits_its_node(row) if is_whole else kept.moves_live)
            elif api and kept.allocated_at <= now:
                is_over = kept.claim.node_uuid not in api.allocations(kept.claim.id)["allocations"]
            else:
                is_over = False
            if is_over or kept.ends_at < now:
                yield kept

    def _progress(self, uuids: list[str]) -> dict[str, Any]:
        rows: dict[str, Any] = {}
        for cell in list(self._state.cells.values()):
            with contextlib.suppress(MoorageError):  # its claims stay, and health reports the cell
                rows |= {} if cell.problem else {r.uuid: r for r in cell.database.progress(uuids)}
        return rows

    def _count(self, host_id: str, parts: Parts) -> None:
        self._parts[host_id] = parts
        if not parts:
            del self._parts[host_id]
        self._state.cluster.set_promised(host_id, parts)


def _awaits_its_node(server: Any) -> bool:
    """Says whether a server is in a state that nova-compute ends only after writing the row.

    A server whose operation has failed leaves those states too.
    """
    if server.deleted:
        return False
    if server.vm_state == "building":
        return server.task_state in (None, "scheduling")
    if server.vm_state == "shelved_offloaded" and server.task_state:
        # An unshelve has no such state. Its claim sets the node, and then writes the row.
        return not server.node or timeutils.utcnow() - server.updated_at < _UNSHELVE_CLAIM
    if server.task_state == "migrating":
        return bool(server.has_accepted_migration)
    return server.task_state in ("resize_prep", "rebuilding")
