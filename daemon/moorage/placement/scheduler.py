"""Turns a cluster and a request into a plan. Nothing here changes the cluster or does I/O."""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from moorage import plugin_calls
from moorage.placement import filters as built_in
from moorage.placement.cluster import Cluster
from moorage.placement.filters import named
from moorage.placement.filters.resources import ResourceFilter
from moorage.placement.hosts import Hosts
from moorage.placement.policy import BUILT_IN_WEIGHERS, Policy
from moorage.placement.records import Claim, Host
from moorage.placement.refusal import Refusal, explain_refusal
from moorage.placement.request import MAX_INSTANCES_TIMES_HOSTS, GroupSpec, Request
from moorage.placement.rules import Filter
from moorage.placement.search import Search
from moorage.placement.unsupported import refuse_unsupported
from moorage.placement.weighers import ImagePropertiesWeigher
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest, ServerGroupNotFound

# Each resource's name in a claim, in a host's record, as a ratio and in `limits`.
RESOURCES = (
    ("memory_mb", "memory_mb", "ram_allocation_ratio", "memory_mb"),
    ("vcpus", "vcpus", "cpu_allocation_ratio", "vcpu"),
    ("disk_gb", "local_gb", "disk_allocation_ratio", "disk_gb"),
)


@dataclasses.dataclass
class Plan:
    """The outcome of a request: a claim for each instance, or else a refusal."""

    search: Search | None  # None if no instance needed a host
    claims: list[Claim]  # one for each instance, old or new; empty if refused
    choices: dict[str, Json]  # for each new claim, why its host won
    wanted: int = 0
    problem: str | None = None  # the reason for a refusal that no filter caused

    @functools.cached_property
    def refusal(self) -> Refusal | None:
        """The reason for a refusal. It is computed lazily: read it before the cluster changes."""
        if self.claims:
            return None
        if self.problem or self.search is None:
            return Refusal(None, self.problem or "")
        return explain_refusal(self.search, self.wanted)

    @property
    def steps(self) -> list[Json]:
        return self.search.view_steps() if self.search else []


class Scheduler:
    """Decides moorage's own requests and Nova's. `filters` replaces the policy's filters."""

    def __init__(self, policy: Policy, filters: Sequence[Filter] | None = None) -> None:
        self.policy, self.filters = policy, policy.filters if filters is None else filters

    def plan(self, cluster: Cluster, request: Request) -> Plan:
        """Finds hosts for all instances or for none. An instance with a claim keeps its host."""
        if not (plugins := self.policy.plugins(self._configured(request))):
            return self._plan(cluster, request)

        def plan_and_explain() -> Plan:
            plan = self._plan(cluster, request)
            _ = plan.refusal  # this asks the filters too
            return plan

        return plugin_calls.in_time(" or ".join(plugins), plan_and_explain)

    def _plan(self, cluster: Cluster, request: Request) -> Plan:
        uuids, properties = request.spec.instance_uuids, request.properties
        if len(uuids) * len(cluster) > MAX_INSTANCES_TIMES_HOSTS:
            raise InvalidRequest(
                f"{len(uuids):,} instances times {len(cluster):,} hosts is past the limit of "
                f"10^8 ({MAX_INSTANCES_TIMES_HOSTS:,})"
            )
        claims = {uuid: claim for uuid in uuids if (claim := cluster.claims.get(uuid))}
        moving = [uuid for uuid, c in claims.items() if properties.excludes(c.host, c.nodename)]
        for uuid in moving:
            del claims[uuid]
        wanted = [uuid for uuid in uuids if uuid not in claims]
        refuse_unsupported(request)
        group = self._group_of(cluster, request)
        if not wanted:
            return Plan(None, list(claims.values()), {})
        if properties.retry and properties.retry.num_attempts > self.policy.max_attempts:
            problem = f"retry.num_attempts exceeds max_attempts ({self.policy.max_attempts})."
            return Plan(None, [], {}, problem=problem)
        filters = self._filters_for(request, (), is_move=bool(moving))
        search = Search(cluster, request, filters, self.policy.active_weighers, wanted, group)
        new, choices = self._place(search, wanted)
        claims |= new
        return Plan(search, [claims[u] for u in uuids] if new else [], choices, len(wanted))

    def search(self, cluster: Cluster, request: Request, limits: Sequence[Filter] = ()) -> Search:
        """Finds the candidates for the request's first instance, as if it had no claim."""
        refuse_unsupported(request)
        filters, group = self._filters_for(request, limits), self._group_of(cluster, request)
        uuids = request.spec.instance_uuids
        return Search(cluster, request, filters, self.policy.active_weighers, uuids, group)

    def choose(self, search: Search) -> tuple[int, Json]:
        """Returns the index of the winning candidate, and the reasons why it won."""
        scores = search.scores
        index = self.policy.driver.choose(scores)
        weights = {"weight": scores.weight(index), "weighers": scores.shares(index)}
        return index, {"candidates": len(scores), **weights}

    def _filters_for(
        self, request: Request, limits: Sequence[Filter], is_move: bool = False
    ) -> Sequence[Filter]:
        first, chosen = [*limits, *named.limits_of(request)], self._configured(request)
        if request.is_rebuild:
            chosen = [each for each in chosen if each.runs_on_rebuild]
        elif request.is_forced:
            chosen = []
        if is_move and not any(each.name == "RetryFilter" for each in chosen):
            first += self.policy.named(["RetryFilter"])
        return [*first, *chosen] if first else chosen

    def _group_of(self, cluster: Cluster, request: Request) -> GroupSpec | None:
        """Returns the request's group. Refuses a stored one whose policy nothing enforces."""
        if request.group_spec or not (group_id := request.hint("group")):
            return request.group_spec
        if not (group := cluster.groups.get(group_id)):
            raise ServerGroupNotFound(f"scheduler_hints.group: no server group is {group_id}")
        in_use = (*self._configured(request), *self.policy.active_weighers)
        if all(rule.enforces != group.policy for rule in in_use):
            rules = (*built_in.BUILT_IN.values(), *BUILT_IN_WEIGHERS.values())
            needed = next(rule.__name__ for rule in rules if rule.enforces == group.policy)
            raise InvalidRequest(
                f"Server group {group_id} has the policy {group.policy}, but {needed} is not in use"
            )
        limit = group.rules.max_server_per_host
        return GroupSpec(group.uuid, group.policy, limit, cluster.members(group))

    def destinations(self, cluster: Cluster, request: Request, plan: Plan) -> list[Json]:
        """Builds the reply to `select_destinations`."""
        overridden = _overridden_ratios(self._filters_for(request, ()))
        described: dict[str, Json] = {}

        def describe(host_id: str) -> Json:
            if host_id not in described:
                described[host_id] = _describe(cluster, cluster.table.row_of[host_id], overridden)
            return described[host_id]

        return [
            describe(claim.host_id)
            | {"alternates": [describe(a) for a in claim.alternates if a in cluster.table.row_of]}
            for claim in plan.claims
        ]

    def limits(self, cluster: Cluster, host_id: str) -> Json:
        row = cluster.table.row_of[host_id]
        return dict(_describe(cluster, row, _overridden_ratios(self.filters))["limits"])

    def _configured(self, request: Request) -> Sequence[Filter]:
        names = request.properties.filter_class_names
        return self.filters if names is None else self.policy.own_filters(names)

    def _place(self, search: Search, wanted: list[str]) -> tuple[dict[str, Claim], dict[str, Json]]:
        request, table = search.request, search.cluster.table
        rows: list[int] = []
        choices: dict[str, Json] = {}
        for uuid in wanted:
            if not len(search.scores):
                return {}, {}
            index, choices[uuid] = self.choose(search)
            rows.append(int(search.scores.rows[index]))
            if len(wanted) > 1:
                search.place(index)

        scores = search.scores
        taken = np.isin(scores.rows, rows).nonzero()[0] if len(wanted) > 1 else [index]
        spare = scores.best(self.policy.max_attempts - 1, without=taken) if len(scores) else []
        alternates = tuple(table.ids[scores.rows[each]] for each in spare)
        fields = {"alternates": alternates, "image_properties": self._image_to_keep(request)}
        hosts = zip(wanted, map(table.host, rows), strict=True)
        return {uuid: claim_for(uuid, host, request, **fields) for uuid, host in hosts}, choices

    def _image_to_keep(self, request: Request) -> tuple[tuple[str, str], ...]:
        properties, reader = request.image.properties, ImagePropertiesWeigher
        is_read = properties and any(isinstance(w, reader) for w in self.policy.active_weighers)
        return tuple(properties.items()) if is_read else ()


def claim_for(uuid: str, host: Host, request: Request, **fields: Any) -> Claim:
    flavor, group = request.flavor, request.group.uuid if request.group else None
    size = flavor.vcpus, flavor.memory_mb, flavor.disk_gb
    return Claim(uuid, host.host, host.nodename, *size, group, forced=request.is_forced, **fields)


def _overridden_ratios(filters: Sequence[Filter]) -> set[str]:
    return {f.ratio_name for f in filters if isinstance(f, ResourceFilter) and f.reads_aggregates}


def _describe(cluster: Cluster, row: int, overridden: Collection[str]) -> Json:
    host, numbers = cluster.table.host(row), cluster.numbers(row)
    limits = {}
    for _, total, ratio_name, limit in RESOURCES:
        ratio = getattr(numbers, ratio_name)
        if ratio_name in overridden:
            ratio = np.ravel(Hosts(cluster, np.array([row])).overridden(ratio_name, ratio)).item()
        limits[limit] = getattr(host, total) * ratio
    return {"host": host.host, "nodename": host.nodename, "limits": limits}
