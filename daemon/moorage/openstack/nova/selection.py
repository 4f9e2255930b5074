"""Answers one of Nova's `select_destinations` requests.

Nova is slow because it asks Placement for every candidate. moorage first tries its caches, and has
the winner checked while it is claimed. In any doubt, and before any refusal, it does as Nova does:
it rereads the hosts and asks Placement for all candidates.
"""

import contextlib
import functools
import time
from collections.abc import Sequence

from msgspec.structs import replace
from oslo_config import cfg
from oslo_log import log

from moorage.openstack.nova import objects
from moorage.openstack.nova.caches import Caches
from moorage.openstack.nova.candidates import Amounts, TooManyCombinations, amounts_of
from moorage.openstack.nova.neighbours import Neighbours
from moorage.openstack.nova.nodes import ComputeNode
from moorage.openstack.nova.offers import PLACEMENT, Answer, Cached
from moorage.openstack.nova.placement_api import MICROVERSION, ClaimFailed, PlacementApi
from moorage.openstack.nova.query import Cloud, Query, build_query, reads_aggregates
from moorage.openstack.nova.ranking import Choice, FilteredOut, Ranking
from moorage.openstack.nova.segments import Segments
from moorage.openstack.nova.sources import POOL
from moorage.openstack.nova.spec import Destination, NovaSpec
from moorage.openstack.nova.topology import sharing
from moorage.openstack.nova.topology.claims import TopologyClaim
from moorage.placement.filters.aggregates import zones
from moorage.placement.scheduler import Scheduler
from moorage.placement.weighers import ImagePropertiesWeigher
from moorage.records import Json
from moorage_rpc.exceptions import CloudRefused, CloudUnreachable, MoorageError, NoValidHost

LOG = log.getLogger(__name__)

_MOST_FAILED_CLAIMS = 5  # then Placement is to blame, and not the hosts


class Selection:
    """Chooses and claims the hosts for one request."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        caches: Caches,
        scheduler: Scheduler,
        api: PlacementApi,
        spec: NovaSpec,
        user_id: str | None,
        segments: Segments | None,
    ) -> None:
        self._conf, self._caches, self._scheduler = conf, caches, scheduler
        self._state, self._providers = caches.hosts, caches.providers
        self._api, self._spec, self._segments = api, spec, segments
        self._patience = sharing.WAIT_SECONDS  # what is left of it
        self._owner = {"project_id": spec.project_id, "user_id": spec.user_id or user_id}
        self.choices: list[Choice] = []
        self.used_cache = False
        self.query: Query | None = None
        self.named_node: tuple[str, str] | None = None  # its host and name, if only one matches

    def claim(self, uuids: Sequence[str], alternates: int) -> list[list[Json]]:
        """Claims hosts in Placement for all instances or for none, and returns the reply."""
        try:
            self.used_cache = self._claim_by_cache(uuids, alternates)
            if not self.used_cache:
                self._take_back()
                self._claim_as_nova(uuids, alternates)
            with self._state.lock:
                self._caches.recent.mark_claimed(uuids)
                self._caches.claims.mark_allocated(uuids)
                return [
                    [self._selected(c, *each) for each in ((c.node, c.allocation), *c.alternates)]
                    for c in self.choices
                ]
        except BaseException:
            self._take_back()
            raise

    def dry_run(self, uuids: Sequence[str]) -> None:
        """Fills in `choices` with their rivals, or refuses. It claims nothing."""
        with contextlib.suppress(NoValidHost, TooManyCombinations):
            if ranking := self._ranking_by_cache(uuids, is_dry=True):
                with self._state.lock:
                    self.choices, self.used_cache = ranking.choose(uuids, [], 0), True
                return
        ranking = self.ranking_as_nova(uuids, is_dry=True)
        with self._state.lock:
            self.choices = ranking.choose(uuids, [], 0)

    def dry_ranking(self, uuids: Sequence[str]) -> Ranking:
        """Returns a ranking from the caches or, if they are in doubt, from Placement."""
        return self._ranking_by_cache(uuids, True) or self.ranking_as_nova(uuids, True)

    def ranking_as_nova(self, uuids: Sequence[str], is_dry: bool = False) -> Ranking:
        """Rereads the hosts, and asks Placement for all candidates."""
        self._caches.refresh_hosts(full=True, api=self._api if self._spec.wants else None)
        needs_api = self._state.lacks_aggregates or reads_aggregates(self._spec, self._conf)
        if needs_api and (problem := self._state.api_source.problem):
            raise CloudUnreachable(problem)
        ranking = self._ranking(uuids, is_dry)
        if query := ranking.query:
            ranking.offers = answer = Answer(self._candidates(query), self._state.nodes)
            if query.fallback:
                answer.add_fallback(self._candidates(query.fallback))
            if not answer:
                self._refresh_for_reasons()
        return ranking

    def _candidates(self, query: Query) -> Json:
        limit, parameters = self._conf.scheduler.max_placement_results, query.parameters()
        # As in Nova: the limit could otherwise leave out the very host that is asked for.
        if limit and not self._spec.names_hosts:
            parameters.append(("limit", str(limit)))
        try:
            return self._api.candidates(parameters)
        except CloudRefused as error:
            raise FilteredOut(str(error), PLACEMENT) from None

    def _ranking_by_cache(self, uuids: Sequence[str], is_dry: bool = False) -> Ranking | None:
        """Returns a ranking from the caches, unless they are in doubt or would save little."""
        least = self._conf.nova_scheduler.ask_placement_below
        is_current = self._state.is_current and self._providers.is_current
        if self._providers.count < least or not is_current or self._spec.is_rebuild:
            return None
        if self._spec.wants:  # no claim in Placement would notice that a row is out of date
            self._caches.refresh_hosts()
        if self._may_need_a_new_aggregate():
            self._state.read_aggregates(have_changed=False)
        ranking = self._ranking(uuids, is_dry)
        if not (ranking.query and ranking.query.is_ordinary(self._providers.known_traits)):
            return None
        ranking.offers, ranking.explains = Cached(self._caches.candidates, ranking.query), False
        return (
            None if ranking.neighbours.unread_cells or self._state.api_source.problem else ranking
        )

    def _claim_by_cache(self, uuids: Sequence[str], alternates: int) -> bool:
        """Makes one attempt. If it fails, `choices` has any claims that must be taken back."""
        with contextlib.ExitStack() as held:
            try:
                if not (ranking := self._ranking_by_cache(uuids)):
                    return False
                amounts = self._choose(ranking, uuids, alternates, held)
            except (NoValidHost, TooManyCombinations):
                return False
            assert ranking.query is not None
            check = POOL.submit(self._is_as_cached, ranking.query, self.choices)
            with contextlib.suppress(ClaimFailed):
                if self._claim_together() and check.result():
                    return True
        self._providers.doubt({uuid for uuid, _ in amounts})
        return False

    def _claim_as_nova(self, uuids: Sequence[str], alternates: int) -> None:
        ranking, refused, failures = self.ranking_as_nova(uuids), set[str](), 0
        ranking.refused = refused
        while True:
            with contextlib.ExitStack() as held:
                self._choose(ranking, uuids, alternates, held)
                if self._spec.is_rebuild:
                    return
                with contextlib.suppress(ClaimFailed):
                    if len(uuids) > 1 and not refused and self._claim_together():
                        return
                for choice in (each for each in self.choices if each.before is None):
                    try:
                        if self._claim_alone(choice):
                            continue
                    except ClaimFailed:
                        if (failures := failures + 1) >= min(
                            _MOST_FAILED_CLAIMS, choice.why["candidates"]
                        ):
                            raise
                    refused.add(choice.node.uuid)
                    break
                else:
                    return

    def _choose(
        self, ranking: Ranking, uuids: Sequence[str], alternates: int, held: contextlib.ExitStack
    ) -> Amounts:
        """Chooses hosts for the unclaimed instances, and lets other requests see that at once."""
        if not self._spec.wants:
            return self._choose_once(ranking, uuids, alternates, held)
        shared = self._caches.shared_claims
        while True:
            with self._state.lock:
                shared.withdraw(uuids)
                amounts = self._choose_once(ranking, uuids, alternates, held)
                shared.make(
                    [
                        TopologyClaim.of(c.instance_uuid, c.node, c.fit)
                        for c in self.choices
                        if c.fit
                    ]
                )
            began_at = time.monotonic()
            stands = shared.confirm(uuids, self._patience)
            self._patience -= time.monotonic() - began_at
            if stands:
                return amounts
            held.close()
            self._caches.refresh_hosts()  # a row may show the other daemon's claim already

    def _choose_once(
        self, ranking: Ranking, uuids: Sequence[str], alternates: int, held: contextlib.ExitStack
    ) -> Amounts:
        claimed = [each for each in self.choices if each.before is not None]
        with self._state.lock:
            self.choices = ranking.choose(uuids, claimed, alternates)
            amounts = Amounts()
            for choice in self.choices[len(claimed) :]:
                if choice.allocation:
                    self._caches.recent.add(choice.instance_uuid, choice.node)
                    amounts.update(amounts_of(choice.allocation))
            held.enter_context(self._providers.holding(amounts))
        return amounts

    def _claim_together(self) -> bool:
        if len(self.choices) == 1:
            return self._claim_alone(self.choices[0])
        requests = {each.instance_uuid: each.allocation or {} for each in self.choices}
        sent_at, before = time.monotonic(), self._api.claim_all(requests, self._owner)
        for choice in self.choices:
            choice.before = before
        if before is not None:
            self._providers.note_claim(sum(map(amounts_of, requests.values()), Amounts()), sent_at)
        return before is not None

    def _claim_alone(self, choice: Choice) -> bool:
        assert choice.allocation is not None
        sent_at = time.monotonic()
        choice.before = self._api.claim(choice.instance_uuid, choice.allocation, self._owner)
        if choice.before is not None and not choice.before["allocations"]:
            self._providers.note_claim(amounts_of(choice.allocation), sent_at)
        elif choice.before is not None:  # its old allocations were merged in
            self._providers.doubt(choice.allocation["allocations"])
        return choice.before is not None

    def _is_as_cached(self, query: Query, choices: Sequence[Choice]) -> bool:
        """Checks what a claim does not: the chosen nodes' services, traits and aggregates."""
        roots, groups = {each.node.uuid for each in choices}, query.groups.values()
        givers = roots.union(
            *(each.allocation["allocations"] for each in choices if each.allocation)
        )
        reads_traits = any(g.traits.required or g.traits.forbidden for g in groups)
        reads_members = any(g.member_of or g.not_member_of for g in groups)
        shares = not givers.isdisjoint(self._providers.sharing)
        checks = [(uuid, "traits") for uuid in (givers if reads_traits or shares else roots)]
        checks += [(uuid, "aggregates") for uuid in givers if reads_members or shares]
        try:
            nodes = (each.node for each in choices)
            return self._state.services_are_as_cached(nodes) and self._providers.are_as_cached(
                checks, self._api
            )
        except MoorageError:
            return False

    def _ranking(self, uuids: Sequence[str], is_dry: bool) -> Ranking:
        policy, spec, state = self._scheduler.policy, self._spec, self._state
        destination, node = self._named_node()
        query = None
        if not spec.is_rebuild:
            metadata = {uuid: each.metadata for uuid, each in state.aggregates.items()}
            facts = state.oldest_compute, state.api.ignores_case, node, state.release
            cloud = Cloud(metadata, *facts, self._segment_aggregates)
            self.query = query = build_query(spec, self._conf, cloud)
        neighbours = Neighbours(
            *(state, self._caches.recent, self._api, spec, uuids),
            needs_all=bool(policy.plugins(self._scheduler.filters)),
            needs_images=any(isinstance(w, ImagePropertiesWeigher) for w in policy.active_weighers),
        )
        parts = self._scheduler, self._caches, spec, destination, neighbours, query
        return Ranking(*parts, offers=None, keeps_rivals=is_dry)

    @functools.cached_property
    def _segment_aggregates(self) -> list[frozenset[str]]:
        return self._segments.aggregates(self._spec.networks, self._api) if self._segments else []

    def _named_node(self) -> tuple[Destination, str | None]:
        """Looks up a requested or forced host as Nova does. Gives its node, if it has only one."""
        spec, destination = self._spec, self._spec.destination
        host = destination.host or next(iter(spec.force_hosts or ()), None)
        name = destination.node or next(iter(spec.force_nodes or ()), None)
        if spec.is_rebuild or not (host or name):
            return destination, None
        fold = str.lower if self._state.api.ignores_case else str
        with self._state.lock:
            nodes = [
                node
                for node in self._state.nodes.values()
                if fold(host or node.host) == fold(node.host)
                and fold(name or node.nodename) == fold(node.nodename)
                and (destination.cell is None or destination.cell.uuid == node.cell_uuid)
            ]
        if not nodes:
            where = " in the instance's cell" if destination.cell else ""
            asked = "/".join(filter(None, [host, name]))
            raise FilteredOut(f"No compute node{where} is called {asked}.", PLACEMENT)
        if len(nodes) > 1:
            return destination, None
        self.named_node = nodes[0].host, nodes[0].nodename
        return replace(destination, host=nodes[0].host, node=nodes[0].nodename), nodes[0].uuid

    def _may_need_a_new_aggregate(self) -> bool:
        """Says whether an aggregate that the cache lacks could limit the request."""
        zone, options = self._spec.availability_zone, self._conf.scheduler
        known = (each.metadata.get("availability_zone") for each in self._state.aggregates.values())
        is_new = zone not in (None, self._scheduler.policy.default_zone) and zone not in known
        isolates = options.limit_tenants_to_placement_aggregate
        return bool(is_new or isolates or options.enable_isolated_aggregate_filtering)

    def _refresh_for_reasons(self) -> None:
        """Rereads a small cloud's providers, from which a refusal is explained."""
        if self._providers.count < self._conf.nova_scheduler.ask_placement_below:
            with contextlib.suppress(CloudUnreachable):
                self._providers.refresh()

    def _selected(self, choice: Choice, node: ComputeNode, allocation: Json | None) -> Json:
        metadata = self._state.cluster.metadata(node)
        zone = min(zones(metadata, self._scheduler.policy.default_zone))
        fields = {
            "compute_node_uuid": node.uuid,
            "service_host": node.host,
            "nodename": node.nodename,
        }
        fields |= {"cell_uuid": node.cell_uuid, "availability_zone": zone}
        limits = self._cell_limits(node) if choice.has_checked_cells else None
        return objects.selection(fields, allocation, MICROVERSION, limits)

    def _cell_limits(self, node: ComputeNode) -> Json:
        ratios = self._state.cluster.ratios(node)[:2]
        return objects.cell_limits(*ratios, self._spec.as_sent.get("network_metadata"))

    def _take_back(self) -> None:
        choices, self.choices = self.choices, []
        for choice in (each for each in choices if each.before is not None):
            try:
                self._api.undo(choice.instance_uuid, choice.before or {}, self._owner)
            except CloudUnreachable as error:
                uuid = choice.instance_uuid
                LOG.error("The allocation of %s is left in Placement: %s", uuid, error)
            self._providers.doubt((choice.allocation or {})["allocations"])
        with self._state.lock:
            self._caches.recent.forget(uuids := [each.instance_uuid for each in choices])
            self._caches.shared_claims.withdraw(uuids)
