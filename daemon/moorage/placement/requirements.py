"""Works out which filters and which server groups apply to a request."""

import functools
from collections.abc import Sequence

from moorage.placement import filters as built_in
from moorage.placement import groups
from moorage.placement.cluster import Cluster
from moorage.placement.filters import named
from moorage.placement.policy import BUILT_IN_WEIGHERS, Policy
from moorage.placement.records import ServerGroup
from moorage.placement.request import GroupSpec, Request
from moorage.placement.rules import Filter
from moorage_rpc.exceptions import InvalidRequest, ServerGroupNotFound


class Requirements:
    """Chooses filters by the policy. With a fixed list of `filters`, it adds none on demand."""

    def __init__(self, policy: Policy, filters: Sequence[Filter] | None) -> None:
        self._policy, self.filters = policy, policy.filters if filters is None else filters
        self._adds_topology = filters is None
        self._adds_on_demand = filters is None and not policy.has_own_list
        self._usually_unused = self._unused_beside(self.filters)

    def configured(self, request: Request) -> Sequence[Filter]:
        names = request.properties.filter_class_names
        return self.filters if names is None else self._policy.own_filters(names)

    def filters_for(
        self, cluster: Cluster, request: Request, limits: Sequence[Filter], is_retry: bool = False
    ) -> Sequence[Filter]:
        """Returns the filters in order. With `is_retry`, no host that was tried may pass."""
        first, chosen = [*named.limits_of(request), *limits], self.configured(request)
        if request.is_rebuild:
            chosen = [each for each in chosen if each.runs_on_rebuild]
        elif request.is_forced:
            chosen = []
        else:
            chosen = [*chosen, *self._beyond(chosen, cluster, request)]
        if is_retry and not any(each.name == "RetryFilter" for each in chosen):
            first += self._policy.named(["RetryFilter"])
        return [*first, *chosen] if first else chosen

    def ignored(self, cluster: Cluster, request: Request) -> list[str]:
        """Names the constraints that the request states, and that no filter in use reads."""
        if self._runs_on_demand(request) or request.is_forced:
            return []
        unused = self._not_enabled(self.configured(request), request)
        return [name for each in unused for name in each.constraints(cluster, request)]

    def groups_for(
        self, cluster: Cluster, request: Request
    ) -> tuple[GroupSpec | None, list[Filter]]:
        """Returns the request's group, and a filter for each further hard group of its instance."""
        if request.group_spec:
            return request.group_spec, []
        found = cluster.groups_of(request.instance_uuid) if cluster.groups else []
        if group_id := request.hint("group"):
            if not (group := cluster.groups.get(group_id)):
                raise ServerGroupNotFound(
                    f"scheduler_hints.group: no server group has the uuid {group_id}"
                )
            found = [group, *(each for each in found if each is not group)]
        for group in found:
            self._refuse_unenforced(group, request)
        specs = [groups.spec_of(cluster, each) for each in found]
        further = [each for each in specs[1:] if each.policy in groups.HARD_POLICIES]
        limits = [] if request.is_forced else [_limit(cluster, request, each) for each in further]
        return specs[0] if specs else None, limits

    def _beyond(self, chosen: Sequence[Filter], cluster: Cluster, request: Request) -> list[Filter]:
        """Returns the filters that hold although they are not enabled."""
        more: list[Filter] = []
        if cluster.switches and not any(each.name == "ComputeFilter" for each in chosen):
            more.append(named.SWITCHES)
        if self._runs_on_demand(request):
            more += (
                f for f in self._not_enabled(chosen, request) if f.constraints(cluster, request)
            )
        if request.demand.required or request.demand.forbidden:
            more.append(self._policy.trait_filter)
        if request.demand.size.resources:
            more.append(self._policy.class_filter)
        if (wants := request.demand.topology) and self._adds_topology:
            names = ["PciPassthroughFilter"] if wants.devices or wants.aliases else []
            names += ["NUMATopologyFilter"] if wants.guest else []
            more += (each for each in self._policy.named(names) if each not in chosen)
        return more

    def _runs_on_demand(self, request: Request) -> bool:
        return self._adds_on_demand and request.properties.filter_class_names is None

    def _not_enabled(self, chosen: Sequence[Filter], request: Request) -> list[Filter]:
        stated = request.hints, request.flavor.extra_specs, request.image.properties
        if not (any(stated) or request.owner.availability_zone):
            return []
        return self._usually_unused if chosen is self.filters else self._unused_beside(chosen)

    def _unused_beside(self, chosen: Sequence[Filter]) -> list[Filter]:
        names = {each.name for each in chosen}
        return [each for each in self._policy.on_demand if each.name not in names]

    def _refuse_unenforced(self, group: ServerGroup, request: Request) -> None:
        in_use = (*self.configured(request), *self._policy.active_weighers)
        if all(rule.enforces != group.policy for rule in in_use):
            rules = (*built_in.BUILT_IN.values(), *BUILT_IN_WEIGHERS.values())
            needed = next(rule.__name__ for rule in rules if rule.enforces == group.policy)
            raise InvalidRequest(
                f"Server group {group.id} has the policy {group.policy}, but {needed} is not in use"
            )


def _limit(cluster: Cluster, request: Request, spec: GroupSpec) -> Filter:
    group = groups.locate(spec, cluster, [request.instance_uuid])
    reason = f"would break the {spec.policy} group {spec.uuid}"
    return named.Limit("other server groups", reason, functools.partial(groups.admits, group))
