"""Runs moorage's filters and weighers for one of Nova's instances. No I/O."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
from oslo_config import cfg

from moorage.conf.given import is_set
from moorage.openstack.nova.query import Query
from moorage.openstack.nova.spec import NovaSpec
from moorage.placement.cluster import Cluster
from moorage.placement.filters import named
from moorage.placement.hosts import Hosts, Mask
from moorage.placement.policy import Policy
from moorage.placement.request import Group, Request
from moorage.placement.rules import Filter
from moorage.placement.search import Search

NOVAS_FILTERS = (
    "ComputeFilter",
    "ComputeCapabilitiesFilter",
    "ImagePropertiesFilter",
    "ServerGroupAntiAffinityFilter",
    "ServerGroupAffinityFilter",
)


class Only(Filter):
    """A limit that comes with the request, not with the configuration."""

    once_per_request = True

    def __init__(self, name: str, reason: str, mask: Callable[[Hosts], Mask]) -> None:
        self.name, self.reason, self._mask = name, reason, mask

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        return self._mask(hosts)


def among(name: str, reason: str, host_ids: Collection[str], keep: bool = True) -> Only:
    def mask(hosts: Hosts) -> Mask:
        rows = map(hosts.cluster.table.row_of.get, host_ids)
        found = hosts.among([row for row in rows if row is not None])
        return found if keep else ~found

    return Only(name, reason, mask)


class Ranking:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.policy = Policy(conf)
        is_stated = is_set(conf, "enabled_filters", "filter_scheduler")
        self.filters = self.policy.enabled if is_stated else self.policy.named(NOVAS_FILTERS)
        [self._zone_filter] = self.policy.named(["AvailabilityZoneFilter"])

    def guesses(self, query: Query, spec: NovaSpec, zones: Collection[str]) -> list[Filter]:
        """What the cache can say in place of Placement's list of candidates."""

        def has_room(hosts: Hosts) -> Mask:
            disk_gb = hosts.total_usable_disk_gb * hosts.disk_allocation_ratio
            return (
                (hosts.usable_vcpus >= query.amount("VCPU"))
                & (hosts.usable_ram_mb >= query.amount("MEMORY_MB"))
                & (disk_gb - hosts.disk_mb_used / 1024 >= query.amount("DISK_GB"))
            )

        # Nova sets no limit for a zone that no aggregate has, such as the default one.
        zone = [self._zone_filter] if spec.availability_zone in zones else []
        return [Only("cached room", "seems to be full", has_room), *zone]

    def filters_for(self, spec: NovaSpec, limits: Sequence[Filter]) -> list[Filter]:
        filters = list(limits)
        reason = "is not the one requested"
        if host := spec.destination.host:
            filters += [Only("requested host", reason, lambda h: h.among(h.cluster.by_host[host]))]
        if node := spec.destination.node:
            filters += [Only("requested node", reason, lambda h: h.among(h.cluster.by_node[node]))]
        for names, rule in (
            (spec.ignore_hosts, named.IgnoreHosts),
            (spec.force_hosts, named.ForceHosts),
            (spec.force_nodes, named.ForceNodes),
        ):
            filters += [rule()] if names else []
        if spec.is_rebuild:
            return filters + [f for f in self.filters if f.runs_on_rebuild]
        is_forced = (spec.force_hosts or spec.force_nodes) and not spec.hint("_nova_check_type")
        return filters if is_forced else filters + self.filters

    def search(
        self,
        cluster: Cluster,
        spec: NovaSpec,
        uuid: str,
        filters: Sequence[Filter],
        siblings: Mapping[str, str],
    ) -> Search:
        """`siblings` has the hosts of the request's earlier instances."""
        request = spec.request(uuid)
        request.siblings = dict(siblings)
        if (group := spec.instance_group) and group.policy:
            members = np.zeros(len(cluster.table.records))
            others = set(group.members or ()).difference([uuid], siblings)
            np.add.at(
                members, [*cluster.rows_running(others), *cluster.by_host.of(siblings.values())], 1
            )
            if group.policy == "affinity":  # the conductor's list also has the instance that moves
                members[cluster.by_host.of(group.hosts or ())] += 1
            limit = (group.rules or {}).get("max_server_per_host", 1)
            request.group = Group(
                group.uuid,
                group.policy,
                limit,
                members,
                bool(group.hosts or members.any()),
                group.members or (),
            )
        return Search(cluster, request, filters, self.policy.active_weighers)
