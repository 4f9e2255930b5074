"""Finds records of the inventory that contradict each other, and names that match nothing."""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from moorage.placement import weighers
from moorage.placement.cluster import Cluster
from moorage.placement.facts import listed
from moorage.placement.filters.aggregates import zones
from moorage.placement.records import ZONE, Aggregate, zone_conflicts
from moorage.spelling import folded, meant

_SHOWN = 5
# The keys of metadata that built-in filters and weighers read.
_DISTINCT_KEYS = (ZONE, "filter_tenant_id", "instance_type")
_READ_KEYS = {
    *_DISTINCT_KEYS,
    *("max_instances_per_host", "max_io_ops_per_host"),
    *(f"{name}_allocation_ratio" for name in ("cpu", "ram", "disk")),
    *filter(None, (getattr(each, "multiplier_name", "") for each in vars(weighers).values())),
}


def all_warnings(cluster: Cluster, default_zone: str) -> list[str]:
    return [
        *of_hosts(cluster, default_zone),
        *_of_groups(cluster),
        *_of_instances(cluster, default_zone),
    ]


def of_hosts(cluster: Cluster, default_zone: str) -> Iterator[str]:
    """Checks the hosts and aggregates. It reads no instance, and so is quick."""
    aggregates = cluster.filled_aggregates()
    yield from zone_conflicts(aggregates)
    yield from _spellings("the hosts", cluster.by_host)
    yield from _spellings("the aggregates", (each.name for each in aggregates))
    known, names = set(cluster.by_host), dict[str, str]()
    for each in aggregates:
        if not known.issuperset(each.hosts):
            unknown = [host for host in each.hosts if host not in known]
            names = names or _hosts_by_other_names(cluster)
            named = _with_guesses(unknown, names)
            yield f"the aggregate {each.name} names unknown hosts: {named}"
    yield from _of_metadata(aggregates, default_zone)
    for group in cluster.groups.values():
        if (scope := group.rules.scope) and scope not in cluster.metadata_keys:
            named = _with_guesses([scope], {folded(key): key for key in cluster.metadata_keys})
            yield f"the server group {group.id} has a scope that is no aggregate's key: {named}"


def _hosts_by_other_names(cluster: Cluster) -> dict[str, str]:
    nodes = map(cluster.table.host, cluster.table.row_of.values())
    return {
        folded(name): node.host
        for node in nodes
        for name in (node.nodename, node.host.partition(".")[0], node.host)
    }


def _of_metadata(aggregates: Collection[Aggregate], default_zone: str) -> Iterator[str]:
    values = defaultdict[str, set[str]](set)
    for each in aggregates:
        for key, value in each.metadata.items():
            if key not in values and (read := _mistaken_for(key)):
                yield f"the aggregate {each.name} has the key {key!r}; did you mean {read}?"
            values[key] |= listed(frozenset([(key, str(value))]), key)
    values[ZONE].add(default_zone)
    yield from _spellings("the keys of metadata", (k for k in values if folded(k) != ZONE))
    for key, found in values.items():
        yield from _spellings("the zones" if key == ZONE else f"the values of {key}", found)


@functools.lru_cache(maxsize=4096)
def _mistaken_for(key: str) -> str | None:
    if key in _READ_KEYS or key.startswith("filter_tenant_id"):
        return None
    # A site's own `gpu_weight_multiplier` is one letter from a built-in key, and no typo.
    return meant(key, _DISTINCT_KEYS) or meant(key, _READ_KEYS, 1)


def _of_groups(cluster: Cluster) -> Iterator[str]:
    names: dict[str, str] = {}
    for group in cluster.groups.values():
        members = (each for each in group.members if each not in cluster.instances)
        if unknown := [each for each in members if not cluster.listing[each]]:
            names = names or {folded(e): e for e in (*cluster.listing, *cluster.instances)}
            named = _with_guesses(unknown, names)
            yield f"the server group {group.id} names unknown instances: {named}"
    yield from _spellings("the server groups", cluster.groups)


def _of_instances(cluster: Cluster, default_zone: str) -> Iterator[str]:
    yield from _spellings("the instances", (*cluster.listing, *cluster.instances))
    for uuid in cluster.listing:
        is_moving = (instance := cluster.instances.get(uuid)) and instance.move
        if len(rows := cluster.listing[uuid]) > 1 and not is_moving:
            nodes = " and ".join(sorted(cluster.table.host(row).nodename for row in rows))
            yield f"the instance {uuid} is listed by {nodes}"
    for instance in cluster.instances.values():
        kept = cluster.requests.get(instance.request_id or "")
        if kept and (zone := kept.owner.availability_zone) and instance.held_nodes:
            node = cluster.table.host(cluster.table.row_of[instance.host_id])
            if zone not in (own := zones(cluster.metadata(node), default_zone)):
                where = f"its host {node.host} is in {min(own)}"
                yield f"the instance {instance.id} has the zone {zone}, but {where}"


def _spellings(what: str, names: Iterable[str]) -> Iterator[str]:
    if len(distinct := set(names)) == len(set(map(folded, distinct))):
        return
    first: dict[str, str] = {}
    for name in sorted(distinct):
        if (other := first.setdefault(folded(name), name)) != name:
            yield f"{what} {other!r} and {name!r} are spelt almost alike, but count as two"


def _with_guesses(unknown: list[str], known: dict[str, str]) -> str:
    """Lists names, each with the one that it may stand for. `known` has folded keys."""
    shown = []
    for name in unknown[:_SHOWN]:
        guess = known.get(folded(name)) or known.get(folded(name).partition(".")[0])
        shown.append(f"{name} (did you mean {guess}?)" if guess else name)
    more = f" and {len(unknown) - _SHOWN} more" if len(unknown) > _SHOWN else ""
    return ", ".join(shown) + more
