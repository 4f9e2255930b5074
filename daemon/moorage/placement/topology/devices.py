"""Chooses the pools that serve an instance's requests for PCI devices, as nova-compute will."""

import enum
import functools
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from oslo_utils import strutils

from moorage.placement.topology.records import Cell, Devices, Pool
from moorage.placement.topology.use import Topology
from moorage.placement.topology.wants import DevicePolicy, DeviceRequest, Spec

PROVIDER_TAG = "rp_uuid"


class Match(enum.IntEnum):
    """How a pool relates to a request."""

    NO = 0
    YES = 1
    # It has all that a spec says, but is of a kind that must be asked for, such as a whole card.
    # Nova counts it when it decides how far from the guest's cells to look, and then leaves it.
    HELD_BACK = 2


def match(facts: Spec, specs: tuple[Spec, ...]) -> Match:
    if not any(spec <= facts for spec in specs):
        return Match.NO
    asked = frozenset[str]().union(*map(_special_kinds, specs))
    return Match.YES if _special_kinds(facts) <= asked else Match.HELD_BACK


@functools.lru_cache(maxsize=4096)
def _special_kinds(facts: Spec) -> frozenset[str]:
    values = dict(facts)
    kinds = {values.get("dev_type", "")} & {"type-pf", "vdpa"}
    is_remote = strutils.bool_from_string(values.get("remote_managed"))
    return frozenset(kinds | {"remote"} if is_remote else kinds)


def merged(requests: Iterable[DeviceRequest]) -> list[DeviceRequest]:
    """Adds up the requests that ask for the same, such as those of two ports on one network."""
    counts = Counter[DeviceRequest]()
    for each in requests:
        counts[each._replace(count_wanted=0, providers=())] += each.count_wanted
    return [each._replace(count_wanted=count) for each, count in counts.items()]


def on_same_sockets(cells: Sequence[Cell], ids: Collection[int | None]) -> set[int | None]:
    """Returns the cells that share a socket with these, or only these if a socket is unknown."""
    sockets = {cell.socket for cell in cells if cell.id in ids}
    if any(cell.socket is None for cell in cells):
        return set(ids)
    return {cell.id for cell in cells if cell.socket in sockets}


class Assigner:
    """Serves the requests in order from one node's pools, with no going back."""

    def __init__(self, topology: Topology, requests: Sequence[DeviceRequest]) -> None:
        self._cells, self._requests = topology.cells, requests
        # The plainest devices go first, which leaves the tagged ones for those who need them.
        self.pools = sorted(topology.pools if requests else (), key=lambda pool: len(pool.tags))
        facts = [pool.facts for pool in self.pools]
        self.matches = {r.specs: [match(each, r.specs) for each in facts] for r in requests}

    def usable(self, request: DeviceRequest) -> list[Pool]:
        pairs = zip(self.pools, self.matches[request.specs], strict=True)
        return [pool for pool, found in pairs if found is Match.YES]

    def assign(self, near: Collection[int] | None) -> tuple[Devices, ...] | DeviceRequest:
        """Returns the devices for a guest on these cells, or the first request that fails."""
        free = [pool.count for pool in self.pools]
        for request in self._requests:
            matches = self.matches[request.specs]
            offered = [n for n, found in enumerate(matches) if found]
            if near:
                offered = self._within_reach(offered, free, request, near)
            offered = [n for n in offered if matches[n] is Match.YES]
            if not self._take(offered, free, request):
                return request
        return tuple(
            Devices(p.vendor_id, p.product_id, p.dev_type, p.count - left, p.numa_node, p.tags)
            for p, left in zip(self.pools, free, strict=True)
            if left < p.count
        )

    def _within_reach(
        self, offered: list[int], free: list[int], request: DeviceRequest, near: Collection[int]
    ) -> list[int]:
        """Widens the choice of cells step by step, until it has enough or the policy forbids."""
        found: list[int] = []
        for cells in self._steps(request.policy, near):
            found = [n for n in offered if self.pools[n].numa_node in cells]
            if sum(free[n] for n in found) >= request.count_wanted:
                return found
        return [*found, *(n for n in offered if n not in found and request.policy == "preferred")]

    def _steps(self, policy: DevicePolicy, near: Collection[int]) -> list[Collection[int | None]]:
        if policy == "required":
            return [near]
        return [near, on_same_sockets(self._cells, near) if policy == "socket" else {*near, None}]

    def _take(self, offered: list[int], free: list[int], request: DeviceRequest) -> bool:
        wanted = Counter[object](request.providers or {None: request.count_wanted})
        for n in offered:
            source = self.pools[n].tags.get(PROVIDER_TAG) if request.providers else None
            taken = min(free[n], wanted[source])
            free[n] -= taken
            wanted[source] -= taken
        return not wanted.total()
