"""Answers one of Nova's `select_destinations` requests.

Nova is slow because it asks Placement for every candidate. moorage ranks the hosts from its cache,
and has Placement confirm only the winner. Before it refuses, it reloads the cache and does ask for
every candidate. So a stale cache costs time, but never causes a wrong host or a false refusal.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from oslo_config import cfg
from oslo_log import log

from moorage.openstack.nova import objects
from moorage.openstack.nova.host_state import HostState, Node
from moorage.openstack.nova.placement_api import MICROVERSION, PlacementApi
from moorage.openstack.nova.query import build_query
from moorage.openstack.nova.spec import NovaSpec
from moorage.placement.filters.aggregates import zones
from moorage.placement.filters.named import Limit
from moorage.placement.hosts import Hosts, Mask
from moorage.placement.instance import Instance
from moorage.placement.records import Host
from moorage.placement.refusal import explain_refusal
from moorage.placement.rules import Filter
from moorage.placement.scheduler import Scheduler
from moorage.placement.search import Search
from moorage.records import Json
from moorage_rpc.exceptions import CloudUnreachable, NoValidHost

LOG = log.getLogger(__name__)

PLACEMENT = "Placement"  # the name of the step that keeps only Placement's candidates

_MAX_REJECTIONS = 3  # by Placement, before it is asked for all candidates
_RUNNERS_UP_PER_ATTEMPT = 4  # the hosts that are tried as alternates


@dataclasses.dataclass
class Choice:
    """The host chosen for one instance, and its claim in Placement."""

    instance_uuid: str
    host: Host
    node: Node
    why: Json
    weights: dict[str, float]  # in a dry run, of the best candidates, by node uuid
    allocation: Json | None = None
    before: Json | None = None  # the instance's earlier allocations; set once it is claimed


class FilteredOut(NoValidHost):
    """A refusal that names the filter that removed the last host."""

    def __init__(self, reason: str, last_filter: str | None) -> None:
        super().__init__(reason)
        self.last_filter = last_filter


class Selection:
    """Chooses and claims the hosts for one request."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        state: HostState,
        scheduler: Scheduler,
        api: PlacementApi,
        spec: NovaSpec,
    ) -> None:
        self._conf, self._state, self._scheduler = conf, state, scheduler
        self._api, self._spec = api, spec
        self._owner = {"project_id": spec.project_id, "user_id": spec.user_id}
        self._candidates: dict[str, Json] | None = None  # Placement's full answer, once asked
        self._rejected: set[str] = set()
        self._is_limited = False  # whether that answer may have left candidates out
        self._is_any_cell = self._is_dry = False
        self._runners_up: list[tuple[Host, Node]] = []
        self.choices: list[Choice] = []
        if self._may_need_a_new_aggregate():
            state.read_aggregates()
        self._read_cache()

    def claim(self, uuids: Sequence[str], alternates: int) -> list[list[Json]]:
        """Claims hosts in Placement for all instances or for none, and returns the reply."""
        try:
            for uuid in uuids:
                self._place(uuid)
            return self._answer(alternates)
        except BaseException:
            self._clean_up(uuids)
            raise

    def dry_run(self, uuids: Sequence[str]) -> None:
        self._is_dry = True
        try:
            for uuid in uuids:
                self._place(uuid)
        finally:
            self._clean_up(uuids)

    def _answer(self, alternates: int) -> list[list[Json]]:
        spares: dict[str, list[Json]] = {}
        for choice in self.choices:
            if choice.node.cell not in spares:
                spares[choice.node.cell] = self._alternates(choice, alternates)
        return [
            [self._selected(c.host, c.node, c.allocation), *spares[c.node.cell]]
            for c in self.choices
        ]

    def _may_need_a_new_aggregate(self) -> bool:
        """Says whether a missing aggregate could lift the zone's limit or refuse the project."""
        zone = self._spec.availability_zone
        is_known = zone in (None, self._scheduler.policy.default_zone, *self._known_zones())
        return not is_known or bool(self._conf.scheduler.limit_tenants_to_placement_aggregate)

    def _known_zones(self) -> set[str]:
        metadata = [each["metadata"] for each in self._state.aggregates.values()]
        return {each["availability_zone"] for each in metadata if "availability_zone" in each}

    def _read_cache(self) -> None:
        metadata = {uuid: each["metadata"] for uuid, each in self._state.aggregates.items()}
        self._zones = self._known_zones()
        self._query = build_query(self._spec, self._conf, metadata, self._state.oldest_compute)
        self._drop_stale_reservations()
        self._locations = self._state.locate(self._spec.neighbours())

    def _drop_stale_reservations(self) -> None:
        """Forgets neighbours whose build or move has failed, so they do not affect affinity."""
        own = {choice.instance_uuid for choice in self.choices}
        for uuid in self._spec.neighbours() - own:
            claim = self._state.cluster.instances.get(uuid)
            if claim and not self._state.is_in_flight(uuid):
                node = self._state.node_at.get(claim.host_id)
                if not node or node.uuid not in self._api.allocations(uuid)["allocations"]:
                    self._state.release(uuid)

    def _place(self, uuid: str) -> None:
        self._state.release(uuid)
        while True:
            if self._candidates is None and len(self._rejected) >= _MAX_REJECTIONS:
                self._fetch_all_candidates()
            choice = self._choose(uuid)
            if choice is None:
                continue
            if self._spec.is_rebuild:
                self._state.release(uuid)  # it is on that host already
                self.choices.append(choice)
                return
            for allocation in self._allocation_requests(choice.host, choice.node, not self._is_dry):
                choice.allocation = allocation
                if not self._is_dry:
                    choice.before = self._api.claim(uuid, allocation, self._owner)
                if self._is_dry or choice.before is not None:
                    self.choices.append(choice)
                    return
            self._state.release(uuid)
            self._rejected.add(choice.node.host_id)

    def _choose(self, uuid: str) -> Choice | None:
        """Reserves the best host. Returns None if the search was widened and must be repeated."""
        siblings = {choice.instance_uuid: choice.host.host for choice in self.choices}
        with self._state.lock:  # until the choice is reserved, so that the next request sees it
            with self._state.with_locations(self._locations) as cluster:
                request = self._spec.request(uuid, siblings)
                search = self._scheduler.search(cluster, request, self._limits())
                if not len(search.scores) and not self._can_widen():
                    refusal = explain_refusal(search, 1)
                    placed = f"Only {len(self.choices)} of the instances fit. " if siblings else ""
                    raise FilteredOut(placed + refusal.details, refusal.filter)
            if len(search.scores):
                return self._reserve(uuid, search)
        self._widen()
        return None

    def _can_widen(self) -> bool:
        may_cross = self._spec.destination.allow_cross_cell_move and not self._is_any_cell
        return self._candidates is None or self._is_limited or may_cross

    def _widen(self) -> None:
        if self._candidates is None:
            self._fetch_all_candidates()
        elif self._is_limited:
            self._candidates = self._api.candidates(self._query.for_candidates())
            self._is_limited = False
        else:
            self._is_any_cell = True

    def _reserve(self, uuid: str, search: Search) -> Choice:
        scores, table = search.scores, search.cluster.table

        def at(index: int) -> tuple[Host, Node]:
            return (host := table.host(scores.rows[index])), self._state.node_at[host.id]

        index, reasons = self._scheduler.choose(search)
        host, node = at(index)
        wanted = _RUNNERS_UP_PER_ATTEMPT * self._scheduler.policy.max_attempts
        best = scores.best(wanted + len(self.choices))
        self._runners_up = [at(each) for each in best]
        why = {"host": host.host, "nodename": host.nodename, "filters": search.view_steps()}
        rivals = (*best, *scores.equal_best()) if self._is_dry else ()
        weights = {at(each)[1].uuid: scores.weight(each) for each in rivals}
        self._state.reserve(Instance.claim(uuid, host, search.request))
        return Choice(uuid, host, node, why | reasons, weights)

    def _limits(self) -> list[Filter]:
        limits: list[Filter] = [self._cell_limit()]
        if rejected := self._rejected:
            reason = "was refused by Placement"
            limits += [Limit("Placement's claim", reason, lambda hosts: ~hosts.with_ids(rejected))]
        if self._spec.is_rebuild:
            return limits
        if self._candidates is None:
            return [*limits, *self._limits_from_cache()]
        ids = [node.host_id for node in filter(None, map(self._state.nodes.get, self._candidates))]
        reason = "lacks the resources, traits or aggregates in Placement"
        return [*limits, Limit(PLACEMENT, reason, lambda hosts: hosts.with_ids(ids))]

    def _limits_from_cache(self) -> list[Filter]:
        """Returns filters that approximate Placement's list of candidates from the cache."""

        def fits(hosts: Hosts) -> Mask:
            disk_gb = hosts.total_usable_disk_gb * hosts.disk_allocation_ratio
            return (
                (hosts.usable_vcpus >= self._query.amount("VCPU"))
                & (hosts.usable_ram_mb >= self._query.amount("MEMORY_MB"))
                & (disk_gb - hosts.disk_mb_used / 1024 >= self._query.amount("DISK_GB"))
            )

        # Nova sets no limit for a zone that no aggregate has, such as the default one.
        zone = ["AvailabilityZoneFilter"] if self._spec.availability_zone in self._zones else []
        return [Limit("cached room", "seems to be full", fits), *self._scheduler.policy.named(zone)]

    def _cell_limit(self) -> Filter:
        """Keeps to usable cells. A move leaves its cell only if it may, and nothing there fits."""
        own = None if self._is_any_cell else self._spec.destination.cell
        usable = [
            hash(uuid)
            for uuid, cell in self._state.cells.items()
            if cell.failed_at is None and (uuid == own.uuid if own else not cell.mapping.disabled)
        ]
        node_at = self._state.node_at

        def mask(hosts: Hosts) -> Mask:
            cells = hosts.derived("cell", lambda host: hash(node_at[host.id].cell), np.int64)
            return np.isin(cells, usable)

        return Limit("cells", "is in a cell that is down, disabled or not the one asked for", mask)

    def _fetch_all_candidates(self) -> None:
        self._state.refresh(full=True)
        self._read_cache()
        self._rejected.clear()
        if self._spec.is_rebuild:
            self._candidates = {}
            return
        limit = ("limit", str(self._conf.scheduler.max_placement_results))
        self._candidates = self._api.candidates([*self._query.for_candidates(), limit])
        self._is_limited = bool(self._candidates)

    def _allocation_requests(self, host: Host, node: Node, will_claim: bool) -> Iterator[Json]:
        """Yields ways to allocate the instance on the node, the cheapest to find first."""
        if self._candidates is None:
            if not self._state.is_up_now(node, host.host):
                return
        elif all(choice.node.uuid != node.uuid for choice in self.choices):
            # A sibling on this node could have taken the device that the full answer names.
            yield from filter(None, [self._candidates.get(node.uuid)])
            return
        # Try a claim first: it checks the capacity, and Placement's searches grow with the cloud.
        tried = None
        if will_claim and self._query.is_flat and self._root_qualifies(node):
            yield (tried := self._root_allocation(node))
        found = self._api.candidates(self._query.for_candidates(tree=node.uuid)).get(node.uuid)
        if found and found != tried:
            yield found

    def _root_qualifies(self, node: Node) -> bool:
        is_narrowed = self._query.groups[""].member_of
        aggregates = self._api.of_provider(node.uuid, "aggregates") if is_narrowed else set()
        return self._query.admits(self._api.of_provider(node.uuid, "traits"), aggregates)

    def _root_allocation(self, node: Node) -> Json:
        resources = {"resources": self._query.groups[""].resources}
        return {"allocations": {node.uuid: resources}, "mappings": {"": [node.uuid]}}

    def _alternates(self, choice: Choice, count: int) -> list[Json]:
        taken = {each.node.uuid for each in self.choices}
        # The conductor's own claim checks the capacity, which is all that a plain request needs.
        is_on_root = choice.allocation == self._root_allocation(choice.node)
        is_plain = self._query.has_only_a_zone and is_on_root
        found: list[Json] = []
        for host, node in () if self._spec.is_rebuild else self._runners_up:
            if len(found) < count and node.cell == choice.node.cell and node.uuid not in taken:
                try:
                    requests = self._allocation_requests(host, node, will_claim=False)
                    allocation = self._root_allocation(node) if is_plain else next(requests, None)
                except CloudUnreachable:  # alternates are optional
                    break
                found += [self._selected(host, node, allocation)] if allocation else []
        return found

    def _selected(self, host: Host, node: Node, allocation: Json | None) -> Json:
        with self._state.lock:
            metadata = self._state.cluster.metadata(host)
        zone = min(zones(metadata, self._scheduler.policy.default_zone))
        fields = {"compute_node_uuid": node.uuid, "service_host": host.host}
        fields |= {"nodename": host.nodename, "cell_uuid": node.cell, "availability_zone": zone}
        return objects.selection(fields, allocation, MICROVERSION)

    def _clean_up(self, uuids: Sequence[str]) -> None:
        for uuid in uuids:
            self._state.release(uuid)
        for choice in self.choices:
            try:
                if choice.before is not None:
                    self._api.undo(choice.instance_uuid, choice.before, self._owner)
            except CloudUnreachable as error:
                uuid = choice.instance_uuid
                LOG.error("The allocation of %s is left in Placement: %s", uuid, error)
