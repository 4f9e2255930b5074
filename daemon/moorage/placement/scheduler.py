"""Turns a cluster and a request into a plan. Nothing here changes the cluster or does I/O."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

import numpy as np

from moorage import plugin_calls
from moorage.placement.cluster import Cluster, Numbers
from moorage.placement.filters.resources import ResourceFilter
from moorage.placement.hosts import Hosts, Placed
from moorage.placement.instance import Instance, KeptRequest
from moorage.placement.policy import Policy
from moorage.placement.refusal import Refusal, explain_refusal
from moorage.placement.repeats import holding
from moorage.placement.request import MAX_INSTANCES_TIMES_HOSTS, Request
from moorage.placement.requirements import Requirements
from moorage.placement.rules import Filter
from moorage.placement.search import Search, prepared
from moorage.placement.table import Rows
from moorage.placement.topology.fitting import Fitting
from moorage.placement.topology.records import Fit
from moorage.placement.weighers import ImagePropertiesWeigher
from moorage.records import Json
from moorage_rpc.exceptions import InvalidRequest

T = TypeVar("T")

# Each resource's name in a `Size`, in a host's record, as a ratio and in `limits`.
RESOURCES = (
    ("memory_mb", "memory_mb", "ram_allocation_ratio", "memory_mb"),
    ("vcpus", "vcpus", "cpu_allocation_ratio", "vcpu"),
    ("disk_gb", "local_gb", "disk_allocation_ratio", "disk_gb"),
)
_COLUMNS = {name: index for index, name in enumerate(Numbers._fields)}


@dataclasses.dataclass
class Plan:
    """The outcome of a request: a claim for each instance, or else a refusal."""

    search: Search | None  # None if no instance needed a host
    claims: list[Instance]  # one for each instance, old or new; empty if refused
    choices: dict[str, Json]  # for each new claim, why its host won
    wanted: int = 0
    problem: str | None = None  # the reason for a refusal that no filter caused
    request: KeptRequest | None = None  # what the new claims keep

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
        self.policy, self.requirements = policy, Requirements(policy, filters)
        self.filters = self.requirements.filters

    def plan(self, cluster: Cluster, request: Request) -> Plan:
        """Finds hosts for all instances or for none. An instance that holds a host keeps it."""
        if not self.policy.plugins(self.requirements.configured(request)):
            return self._plan(cluster, request)

        def plan_and_explain() -> Plan:
            plan = self._plan(cluster, request)
            _ = plan.refusal  # this asks the filters too
            return plan

        return self.in_time(request, plan_and_explain)

    def in_time(self, request: Request, decide: Callable[[], T]) -> T:
        """Makes a decision, and gives up if a plug-in that the request runs takes too long."""
        plugins = self.policy.plugins(self.requirements.configured(request))
        return plugin_calls.in_time(" or ".join(plugins), decide) if plugins else decide()

    def _plan(self, cluster: Cluster, request: Request) -> Plan:
        uuids, properties = request.spec.instance_uuids, request.properties
        if len(uuids) * len(cluster) > MAX_INSTANCES_TIMES_HOSTS:
            raise InvalidRequest(
                f"{len(uuids):,} instances times {len(cluster):,} hosts is past the limit of "
                f"10^8 ({MAX_INSTANCES_TIMES_HOSTS:,})"
            )
        group, limits = self.requirements.groups_for(cluster, request)
        claims = holding(cluster, request, self.policy.default_zone)
        if not (wanted := [uuid for uuid in uuids if uuid not in claims]):
            return Plan(None, list(claims.values()), {})
        if properties.retry and properties.retry.num_attempts > self.policy.max_attempts:
            problem = f"retry.num_attempts exceeds max_attempts ({self.policy.max_attempts})."
            return Plan(None, [], {}, problem=problem)
        is_move = bool(properties.retry) and any(uuid in cluster.instances for uuid in wanted)
        filters = self.requirements.filters_for(cluster, request, limits, is_move)
        search = Search(cluster, request, filters, self.policy.active_weighers, wanted, group)
        kept = KeptRequest.of(request)
        new, choices = self._place(search, wanted, kept.id)
        claims |= new
        in_order = [claims[uuid] for uuid in uuids] if new else []
        return Plan(search, in_order, choices, len(wanted), request=kept)

    def search(
        self,
        cluster: Cluster,
        request: Request,
        limits: Sequence[Filter] = (),
        vacated: Placed | None = None,
        without: Collection[str] = (),
        last: Sequence[Filter] = (),
    ) -> Search:
        """Finds the candidates for the request's first instance, as if it had no claim.

        `limits` run before the policy's filters, and `last` after. `without` names weighers.
        """
        group, of_groups = self.requirements.groups_for(cluster, request)
        filters = [*self.requirements.filters_for(cluster, request, [*limits, *of_groups]), *last]
        weighers = [each for each in self.policy.active_weighers if each.name not in without]
        return Search(
            cluster, request, filters, weighers, request.spec.instance_uuids, group, vacated
        )

    def judge(
        self, cluster: Cluster, request: Request, limits: Sequence[Filter], rows: Rows
    ) -> tuple[Rows, Fitting | None]:
        """Returns those of the rows that `search` would pass, and the fits there."""
        group, of_groups = self.requirements.groups_for(cluster, request)
        filters = self.requirements.filters_for(cluster, request, [*limits, *of_groups])
        request, hosts = prepared(cluster, request, group), Hosts(cluster, rows)
        for each in filters:
            if len(rows) and (mask := each(hosts, request)) is not None and not mask.all():
                hosts = Hosts(cluster, rows := rows[mask])
        return rows, request.fitting

    def choose(self, search: Search) -> tuple[int, Json]:
        """Returns the index of the winning candidate, and the reasons why it won."""
        index = self.policy.driver.choose(search.scores)
        return index, search.reasons_for(index)

    def destinations(self, cluster: Cluster, request: Request, plan: Plan) -> list[Json]:
        """Builds the reply to `select_destinations`."""
        overridden = _overridden_ratios(
            () if request.is_forced else self.requirements.configured(request)
        )
        described: dict[str, Json] = {}

        def describe(host_id: str) -> Json:
            if host_id not in described:
                described[host_id] = _describe(cluster, cluster.table.row_of[host_id], overridden)
            return described[host_id]

        return [
            describe(claim.host_id)
            | claim.size.topology_view
            | {"alternates": [describe(a) for a in claim.alternates if a in cluster.table.row_of]}
            for claim in plan.claims
        ]

    def limits(self, cluster: Cluster, host_id: str) -> Json:
        row = cluster.table.row_of[host_id]
        return dict(_describe(cluster, row, _overridden_ratios(self.filters))["limits"])

    def _place(
        self, search: Search, wanted: list[str], request_id: str
    ) -> tuple[dict[str, Instance], dict[str, Json]]:
        request, table = search.request, search.cluster.table
        rows: list[int] = []
        fits: list[Fit | None] = []
        choices: dict[str, Json] = {}
        for uuid in wanted:
            if not len(search.scores):
                return {}, {}
            index, choices[uuid] = self.choose(search)
            rows.append(int(search.scores.rows[index]))
            fits.append(search.fit(index))
            if len(wanted) > 1:
                search.place(index)

        spare = search.runners_up(self.policy.max_attempts - 1, taken=rows)
        claim = functools.partial(
            Instance.claim,
            request=request,
            request_id=request_id,
            alternates=tuple(table.ids[row] for row in spare),
            image_properties=self._image_to_keep(request),
        )
        places = zip(wanted, map(table.host, rows), fits, strict=True)
        return {uuid: claim(uuid, host, fit) for uuid, host, fit in places}, choices

    def _image_to_keep(self, request: Request) -> tuple[tuple[str, str], ...]:
        properties, reader = request.image.properties, ImagePropertiesWeigher
        is_read = properties and any(isinstance(w, reader) for w in self.policy.active_weighers)
        return tuple(properties.items()) if is_read else ()


def _overridden_ratios(filters: Sequence[Filter]) -> set[str]:
    # The attribute is tested first, since `isinstance` is slow for an abstract class.
    readers = [each for each in filters if getattr(each, "reads_aggregates", False)]
    return {each.ratio_name for each in readers if isinstance(each, ResourceFilter)}


def _describe(cluster: Cluster, row: int, overridden: Collection[str]) -> Json:
    host, limits = cluster.table.host(row), {}
    for _, total, ratio_name, limit in RESOURCES:
        ratio = cluster.table.numbers.item(_COLUMNS[ratio_name], row)
        if ratio_name in overridden:
            ratio = np.ravel(Hosts(cluster, np.array([row])).overridden(ratio_name, ratio)).item()
        limits[limit] = None if (amount := getattr(host, total)) is None else amount * ratio
    return {"host": host.host, "nodename": host.nodename, "limits": limits}
