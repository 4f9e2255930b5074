"""Chooses the hosts for one of Nova's requests among Placement's offers, as Nova would. No I/O."""

import contextlib
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from moorage.openstack.nova import releases
from moorage.openstack.nova.caches import Caches
from moorage.openstack.nova.candidates import Amounts, amounts_of
from moorage.openstack.nova.neighbours import Neighbours
from moorage.openstack.nova.nodes import ComputeNode
from moorage.openstack.nova.offers import Offers, PlacementFilter
from moorage.openstack.nova.query import Query
from moorage.openstack.nova.spec import Destination, NovaSpec
from moorage.openstack.nova.topology.bound import BoundDevices
from moorage.placement.filters.topology import NUMATopologyFilter, PciPassthroughFilter
from moorage.placement.hosts import Floats, Hosts, Mask
from moorage.placement.refusal import Refusal, explain_refusal
from moorage.placement.request import Request
from moorage.placement.rules import Filter
from moorage.placement.scheduler import Scheduler
from moorage.placement.search import Search
from moorage.placement.topology.records import Fit
from moorage.placement.topology.wants import Wants
from moorage.records import Json
from moorage_rpc.exceptions import NoValidHost

CLAIM = "Placement's claim"  # the name of the step at which a host that passed has no room left

_FEW = 8  # of the best hosts are tried before all are sorted


class Rivals(NamedTuple):
    """All the candidates for one instance, and what each weigher gave them."""

    node_uuids: Sequence[str]
    shares: Mapping[str, Floats]

    def shares_of(self, node_uuid: str) -> dict[str, float] | None:
        """Returns a node's shares by weigher, or None if it was no candidate."""
        if node_uuid not in self.node_uuids:
            return None
        index = self.node_uuids.index(node_uuid)
        return {name: float(column[index]) for name, column in self.shares.items()}


@dataclasses.dataclass
class Choice:
    """The node chosen for one instance, with its allocation and the reasons."""

    instance_uuid: str
    node: ComputeNode
    allocation: Json | None  # None for a rebuild
    why: Json
    fit: Fit | None = None  # what it will hold of the node's cells and devices
    has_checked_cells: bool = False  # NUMATopologyFilter has judged it and its alternates
    rivals: Rivals | None = None  # only in a dry run
    alternates: Sequence[tuple[ComputeNode, Json | None]] = ()
    before: Json | None = None  # the instance's earlier allocations; set once it is claimed


class FilteredOut(NoValidHost):
    """A refusal that names the step that removed the last host."""

    def __init__(self, reason: str, last_filter: str | None, steps: Sequence[Json] = ()) -> None:
        super().__init__(reason)
        self.last_filter, self.steps = last_filter, steps


class CellFilter(Filter):
    """Passes the hosts of the cells that a request may use."""

    once_per_request = True

    def __init__(self, caches: Caches, destination: Destination, unread: Mapping[str, str]) -> None:
        only = None if destination.allow_cross_cell_move else destination.cell
        self.name, self._reasons = "cells", dict[str, str]()
        for uuid, cell in caches.hosts.cells.items():
            if only and only.uuid != uuid:
                cause = "is not the instance's own"
            elif problem := cell.problem or unread.get(uuid):
                cause = f"is down ({problem})"
            elif cell.mapping.disabled and not only:
                cause = "is disabled"
            else:
                continue
            self._reasons[uuid] = f"is in the cell {cell.mapping.name}, which {cause}"

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        return hosts.cells.test(_is_not_in, frozenset(self._reasons)) if self._reasons else None

    def explain(self, host: Hosts, request: Request) -> str:
        node: Any = host.record(0)
        return self._reasons[node.cell_uuid]


def _is_not_in(cell_uuid: str, barred: frozenset[str]) -> bool:
    return cell_uuid not in barred


@dataclasses.dataclass
class Ranking:
    """One pass through the filters and weighers. The caller holds the caches' lock."""

    scheduler: Scheduler
    caches: Caches
    spec: NovaSpec
    destination: Destination
    neighbours: Neighbours
    query: Query | None  # this and the next are None for a rebuild
    offers: Offers | None
    refused: Collection[str] = ()  # the uuids of nodes that Placement would not let it claim
    explains: bool = True  # whether a refusal needs its reasons
    keeps_rivals: bool = False

    def choose(
        self, uuids: Sequence[str], claimed: Sequence[Choice], alternates: int
    ) -> list[Choice]:
        """Returns a choice for each instance, after those that are `claimed`, or refuses."""
        choices, self._taken = list(claimed), Amounts()
        with self.search(uuids) as search:
            steps = search.view_steps()
            for number, uuid in enumerate(uuids):
                if number < len(claimed):
                    index = self._index_of(search, claimed[number].node)
                else:
                    index, allocation = self._best_with_room(search, len(uuids))
                    choices.append(self._choice(search, uuid, index, allocation, steps))
                if allocation := choices[number].allocation:
                    self._taken.update(amounts_of(allocation))
                if len(uuids) > 1:
                    if fitting := search.request.fitting:
                        fitting.settle(*_place_of(search, index), choices[number].fit)
                    # Nova weighs the alternates for the last instance, which may stay where it is.
                    search.place(index, is_still_weighed=number == len(uuids) - 1)
            self._add_alternates(search, choices, alternates)
        return choices

    @contextlib.contextmanager
    def search(self, uuids: Sequence[str]) -> Iterator[Search]:
        state, hosts = self.caches.hosts, self.neighbours.hosts()
        limits: list[Filter] = [
            CellFilter(self.caches, self.destination, self.neighbours.unread_cells)
        ]
        if self.query and self.offers is not None:
            self._placement = PlacementFilter(
                self.offers,
                self.query,
                self.caches.providers,
                lambda: {uuid: each.name for uuid, each in state.aggregates.items()},
            )
            limits.insert(0, self._placement)
        group, absent = self.neighbours.group(hosts), releases.absent_weighers(state.release)
        wants = wants_to_fit(self.spec, self.scheduler.filters)
        request = self.spec.request(uuids, group, self.destination, state.release, wants)
        self._bound = self._bound_devices(request)
        state.cluster.images = self.neighbours.images()
        with state.cluster.knowing(hosts):
            last = [self._bound] if self._bound else []
            yield self.scheduler.search(state.cluster, request, limits, without=absent, last=last)

    def _bound_devices(self, request: Request) -> BoundDevices | None:
        wants, suffixes = request.demand.topology, self.spec.device_groups
        if not (wants and self.offers is not None and any(suffixes)) or request.is_forced:
            return None
        is_checked = wants.guest or _has(self.scheduler.filters, PciPassthroughFilter)
        return BoundDevices(self.offers, suffixes) if is_checked else None

    def _best_with_room(self, search: Search, wanted: int) -> tuple[int, Json | None]:
        """Takes the best host that has room. As in Nova, a full one is still weighed."""
        if not len(search.scores):
            refusal = explain_refusal(search, wanted) if self.explains else Refusal(None, "")
            raise FilteredOut(refusal.details, refusal.filter, search.view_steps())
        first = self.scheduler.policy.driver.choose(search.scores)
        if self.offers is None:
            return first, None
        for index in itertools.chain([first], _by_weight(search)):
            if allocation := self._allocation(search, index, self._taken):
                return index, allocation
        raise FilteredOut(self._no_room(search, wanted).details, CLAIM, search.view_steps())

    def _allocation(self, search: Search, index: int, taken: Amounts) -> Json | None:
        node, fitting, accepts = _node(search, index), search.request.fitting, None
        if self.offers is None or node.uuid in self.refused:
            return None
        if self._bound and fitting:
            accepts = self._bound.acceptor(fitting, *_place_of(search, index))
        return self.offers.allocation(node.uuid, taken, accepts)

    def _fit(self, search: Search, index: int, allocation: Json | None) -> Fit | None:
        if self._bound and allocation and (fitting := search.request.fitting):
            return fitting.fit_from(*_place_of(search, index), self._bound.sources(allocation))
        return search.fit(index)

    def _no_room(self, search: Search, wanted: int) -> Refusal:
        self._placement.taken, misses = self._taken, []
        for index in search.scores.best(3):
            node, host = _node(search, index), search.hosts(search.scores.rows[index : index + 1])
            lacks = self._placement.explain(host, search.request)
            reason = "was refused by Placement" if node.uuid in self.refused else lacks
            misses.append(f"{node.host} {reason}")
        fitted = f"Only {sum(search.placed.values())} of {wanted} instances fit"
        summary = (
            f"{fitted}; Placement has no room left on the {len(search.scores)} hosts that pass."
        )
        return Refusal(CLAIM, summary, misses)

    def _choice(
        self, search: Search, uuid: str, index: int, allocation: Json | None, steps: list[Json]
    ) -> Choice:
        node = _node(search, index)
        why = {"host": node.host, "nodename": node.nodename, "filters": steps}
        choice = Choice(uuid, node, allocation, why | search.reasons_for(index))
        if search.request.fitting:
            choice.fit = self._fit(search, index, allocation)
            choice.has_checked_cells = _has(search.filters, NUMATopologyFilter)
        if self.keeps_rivals:
            uuids = [_node(search, each).uuid for each in range(len(search.scores))]
            choice.rivals = Rivals(uuids, search.scores.all_shares())
        return choice

    def _index_of(self, search: Search, node: ComputeNode) -> int:
        row = search.cluster.table.row_of.get(node.id, -1)
        if not len(found := np.flatnonzero(search.scores.rows == row)):
            raise FilteredOut(f"{node.host} stopped passing the filters during the request.", CLAIM)
        return int(found[0])

    def _add_alternates(self, search: Search, choices: list[Choice], count: int) -> None:
        """Finds hosts in each choice's cell that no instance of the request has."""
        chosen = {each.node.uuid for each in choices}
        by_cell: dict[str, list[Any]] = {each.node.cell_uuid: [] for each in choices}
        for index in _by_weight(search) if count and len(search.scores) else ():
            node = _node(search, index)
            found = by_cell.get(node.cell_uuid)
            if found is not None and len(found) < count and node.uuid not in chosen:
                # An instance frees its share of a sharing provider before it tries an alternate.
                if (
                    allocation := self._allocation(search, index, Amounts())
                ) or self.offers is None:
                    found.append((node, allocation))
                if all(len(each) == count for each in by_cell.values()):
                    break
        for choice in choices:
            choice.alternates = by_cell[choice.node.cell_uuid]


def wants_to_fit(spec: NovaSpec, filters: Iterable[Filter]) -> Wants | None:
    """Returns a request's topology. As in Nova, cells count only if their filter is enabled."""
    wants: Wants | None = spec.wants
    if wants and wants.guest and not _has(filters, NUMATopologyFilter):
        return wants._replace(guest=None) if wants.devices or wants.aliases else None
    return wants


def _node(search: Search, index: int) -> ComputeNode:
    node = search.cluster.table.host(search.scores.rows[index])
    assert isinstance(node, ComputeNode)
    return node


def _place_of(search: Search, index: int) -> tuple[int, int]:
    """Returns a candidate's row, and how many of the request's instances it has been given."""
    row = int(search.scores.rows[index])
    return row, search.placed.get(row, 0)


def _has(filters: Iterable[Filter], kind: type[Filter]) -> bool:
    return any(type(each) is kind for each in filters)


def _by_weight(search: Search) -> Iterator[int]:
    few = search.scores.best(_FEW)
    yield from few
    yield from search.scores.best(len(search.scores), without=few)
