"""Judges a server group's policy, over single hosts or over domains such as racks.

A domain is the set of hosts that share a value of the group's scope, a key of aggregates' metadata.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from moorage.placement.cluster import Cluster
from moorage.placement.facts import listed
from moorage.placement.hosts import Hosts, Mask
from moorage.placement.records import Host, ServerGroup
from moorage.placement.request import Group, GroupSpec

HARD_POLICIES = ("affinity", "anti-affinity")


def spec_of(cluster: Cluster, group: ServerGroup) -> GroupSpec:
    limit, scope = group.rules.max_server_per_host, group.rules.scope
    return GroupSpec(group.uuid, group.policy, limit, cluster.members(group), scope=scope)


def domain_of(cluster: Cluster, host: Host, scope: str) -> str:
    """Returns a host's value for the scope. It is empty if there is none, or several."""
    values = listed(cluster.metadata(host), scope)
    return values.pop() if len(values) == 1 else ""


def locate(spec: GroupSpec, cluster: Cluster, uuids: Sequence[str]) -> Group:
    """Counts the members on each host or in each domain, leaving out those being placed."""
    others = set(spec.member_ids).difference(uuids) if spec.hosts is None else ()
    places = [*map(cluster.hosts_of, others), *({host} for host in spec.hosts or ())]
    # Only a member that has several hosts can be in transit.
    spread = (uuid for uuid, hosts in zip(others, places, strict=False) if len(hosts) > 1)
    moves = (i.move and (i.host, i.move.host) for i in map(cluster.instances.get, spread) if i)
    ends = [cluster.by_host.of(set(hosts)) for hosts in moves if hosts and hosts[0] != hosts[1]]
    size, domains, no_domain = len(cluster.table.records), None, -1
    if scope := spec.scope:
        view = cluster.table.view(f"scope {scope}", lambda host: domain_of(cluster, host, scope))
        assert view.distinct is not None
        domains, no_domain = view.values[:size], view.distinct.code("")
        rows = [cluster.by_host.of(hosts) for hosts in places]
        counts = np.zeros(len(view.distinct.values))
        # A member that is at both ends of a move within one domain counts once.
        np.add.at(counts, [code for each in rows for code in set(map(domains.item, each))], 1)
        counts[no_domain] = 0
        members = counts.take(domains, mode="clip")
        # Under a soft policy, a host outside every domain is judged by itself.
        alone = [row for each in rows for row in each if domains.item(row) == no_domain]
        ends = [each for each in ends if len(set(map(domains.item, each))) > 1]
    else:
        members, alone = np.zeros(size), cluster.by_host.of(itertools.chain.from_iterable(places))
    if alone:
        np.add.at(members, alone, 1)
    policy = spec.uuid, spec.policy, spec.max_per_host, spec.member_ids
    return Group(*policy, members, any(places), scope, domains, no_domain, bool(ends))


def join(group: Group, cluster: Cluster, row: int) -> tuple[Group, bool]:
    """Counts one more member on a node. Also says whether that affects any other node."""
    rows: Mask | list[int] = list(cluster.by_host[cluster.table.host(row).host])
    affects_others = len(rows) > 1 or not group.is_placed
    if group.domains is not None and group.domains[row] != group.no_domain:
        rows, affects_others = group.domains == group.domains[row], True
    group.members[rows] += 1
    return replace(group, is_placed=True), affects_others


def admits(group: Group, hosts: Hosts) -> Mask:
    """Marks the hosts on which one more member would obey a hard policy."""
    members = hosts.pick(group.members)
    if group.policy == "anti-affinity":
        mask = members < group.max_per_host
    elif group.has_member_in_transit:  # nobody knows yet at which end the group will be
        mask = np.zeros(len(hosts), bool)
    else:
        mask = members > 0 if group.is_placed else np.ones(len(hosts), bool)
    if group.domains is not None:
        mask &= hosts.pick(group.domains) != group.no_domain
    return mask


def why_not_admitted(group: Group, host: Hosts) -> str:
    domain = group.scope and domain_of(host.cluster, host.record(0), group.scope)
    if group.scope and not domain:
        return f"is not in exactly one {group.scope}"
    where = f"is in the {group.scope} {domain}, which " if domain else ""
    if group.policy == "anti-affinity":
        return f"{where}already has its share of the server group"
    if group.has_member_in_transit:
        return "cannot take a member of the server group while another is moving"
    return f"{where}is not where the server group runs"


def breach(cluster: Cluster, group: ServerGroup, hosts: Iterable[str]) -> str | None:
    """Describes how members break the group's policy, given the host of each."""
    scope, places = group.rules.scope, Counter[str]()
    for name in hosts:
        nodes = cluster.nodes(name) if scope else ()
        domain = domain_of(cluster, nodes[0], scope) if nodes and scope else ""
        places[f"the {scope} {domain}" if domain else name] += 1
    if group.policy == "affinity" and len(places) > 1:
        return f"the affinity group {group.id} is on {', '.join(sorted(places))}"
    for place, count in places.items() if group.policy == "anti-affinity" else ():
        if count > group.rules.max_server_per_host:
            return f"the anti-affinity group {group.id} has {count} members on {place}"
    return None
