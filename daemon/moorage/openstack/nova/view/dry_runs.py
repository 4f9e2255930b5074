"""Answers `explain` and the counts of capacity as Nova's requests would be decided."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from moorage.db import snapshots
from moorage.db.store import READ_SECONDS
from moorage.openstack.nova.candidates import (
    Amounts,
    TooManyCombinations,
    Tree,
    amounts_of,
    first_allocation,
)
from moorage.openstack.nova.providers import Providers
from moorage.openstack.nova.query import Query
from moorage.openstack.nova.ranking import Choice, Ranking
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.openstack.nova.selection import Selection
from moorage.openstack.nova.spec import ImageMeta, InstanceGroup, NovaSpec
from moorage.openstack.nova.view import catalog
from moorage.openstack.nova.view.servers import NovaServers
from moorage.placement import capacity, explain
from moorage.placement.hosts import Floats
from moorage.placement.refusal import explain_refusal
from moorage.placement.request import Flavor, Request, RequestSpec
from moorage.placement.search import Search
from moorage.placement.size import Size
from moorage.placement.table import Rows
from moorage.records import Json
from moorage_rpc.exceptions import (
    CloudUnreachable,
    InvalidRequest,
    NoValidHost,
)

T = TypeVar("T")


class DryRuns:
    """Decides requests that are in moorage's own form, and claims nothing."""

    def __init__(self, scheduler: NovaScheduler, servers: NovaServers) -> None:
        self._scheduler, self._state, self._servers = scheduler, scheduler.state, servers

    def explain(self, request: Request) -> Json:
        uuids, selection = request.spec.instance_uuids, self._selection(request)
        try:
            ranking = selection.ranking_as_nova(uuids, is_dry=True)
            return self._on_snapshot(functools.partial(_explanation, ranking, uuids))
        except NoValidHost as error:
            return explain.explanation(None, [], None, f"No valid host was found. {error}")

    def count(self, request: Request) -> int:
        try:
            return self._measure(request, lambda room: room.count(self._scheduler.policy.driver))
        except NoValidHost:
            return 0

    def report(self, flavors: Sequence[Flavor], hosts_lost: int) -> list[Json]:
        zone = self._scheduler.policy.default_zone
        requests = (Request.of(RequestSpec(["capacity"], flavor)) for flavor in flavors)
        by_flavor = (
            self._measure(r, lambda room: room.by_zone(zone, hosts_lost)) for r in requests
        )
        return [row for rows in by_flavor for row in rows]

    def _measure(self, request: Request, read: Callable[[capacity.Room], T]) -> T:
        uuids, providers = request.spec.instance_uuids, self._scheduler.providers
        ranking = self._selection(request).dry_ranking(uuids)
        if not providers.is_current:
            raise CloudUnreachable("Placement has not been read lately; see `moorage status`")

        def measure() -> T:
            assert ranking.query is not None
            try:
                with ranking.search(uuids) as search:
                    return read(_PlacementRoom(search, ranking.query, providers))
            except TooManyCombinations:
                raise InvalidRequest("The flavor has too many request groups to count") from None

        return self._on_snapshot(measure)

    def _on_snapshot(self, compute: Callable[[], T]) -> T:
        """Runs a long read on a snapshot of the caches, so that no request of Nova's waits."""
        with self._state.lock:
            result = snapshots.start(compute, READ_SECONDS)
        return result()

    def _selection(self, request: Request) -> Selection:
        properties, owner = request.properties, request.owner
        if properties.retry or properties.filter_class_names is not None:
            raise InvalidRequest("Nova's requests have no retry and no filter_class_names")
        group = request.hint("group")
        spec = NovaSpec(
            request.flavor,
            request.instance_uuid,
            project_id=owner.project_id,
            user_id=owner.user_id,
            image=ImageMeta(request.image.id, properties=request.image.properties),
            availability_zone=owner.availability_zone,
            instance_group=self._group(group) if group else None,
            scheduler_hints={name: request.hint_list(name) for name in request.hints},
            ignore_hosts=properties.ignore_hosts,
            force_hosts=properties.force_hosts,
            force_nodes=properties.force_nodes,
            wants=request.demand.topology,
        )
        return self._scheduler.selection(spec)

    def _group(self, uuid: str) -> InstanceGroup:
        """Reads a server group, and looks up its members' hosts as the conductor would."""
        group = catalog.instance_group(self._state.api, uuid)
        return replace(group, hosts=sorted({*self._servers.hosts_of(group.members or ()).values()}))


def _explanation(ranking: Ranking, uuids: Sequence[str]) -> Json:
    choices, reason = list[Choice](), None
    try:
        choices = ranking.choose(uuids, [], 0)
    except NoValidHost as error:
        reason = f"No valid host was found. {error}"
    with ranking.search(uuids) as search:
        ignored = ranking.scheduler.requirements.ignored(search.cluster, search.request)
        misses = () if len(search.scores) else explain_refusal(search, len(uuids)).nearest_misses
        destinations = [[each.node.host, each.node.nodename] for each in choices] or None
        cells = [explain.cells_of(each.fit, search.request) for each in choices] or None
        return explain.explanation(search, ignored, destinations, reason, misses) | {"cells": cells}


class _PlacementRoom(capacity.Room):
    """The room that both the filters and Placement leave."""

    def __init__(self, search: Search, query: Query, providers: Providers) -> None:
        super().__init__(search)
        self._query, self._providers, self.size = query, providers, Size.of(query.totals)

    def fit(self, most: Floats) -> Floats:
        counts, shared = np.zeros(len(most)), Amounts()
        for row in most.nonzero()[0].tolist():
            if tree := self._tree(row):
                counts[row] = self._fill(tree, int(most[row]), shared)
        return counts

    def used(self, rows: Rows) -> Counter[str]:
        trees = filter(None, map(self._tree, rows.tolist()))
        return sum((Counter(p.used) for tree in trees for p in tree.members), Counter[str]())

    def _tree(self, row: int) -> Tree | None:
        node: Any = self.search.cluster.table.host(row)
        return self._providers.tree(node.uuid)

    def _fill(self, tree: Tree, most: int, taken: Amounts) -> int:
        """Counts the allocations that a tree gives. They join `taken`, since trees share pools."""
        count, givers = 0, {each.uuid: each for each in (*tree.members, *tree.sharers)}
        while count < most and (allocation := first_allocation(self._query, tree, taken)):
            amounts = amounts_of(allocation).items()
            times = min(most - count, *(givers[p].free(c, taken) // n for (p, c), n in amounts))
            taken.update({key: times * amount for key, amount in amounts})
            count += times
        return count
