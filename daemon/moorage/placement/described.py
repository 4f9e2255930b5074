"""Places the instances that an inventory describes, and builds a cluster from one."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from oslo_config import cfg

from moorage.placement.cluster import Cluster
from moorage.placement.instance import Instance, KeptRequest
from moorage.placement.records import DescribedInstance, Host, Inventory
from moorage_rpc.exceptions import InvalidRequest


class Described(NamedTuple):
    """The records of described instances, and those of their nodes, which now list them."""

    instances: list[tuple[Instance, KeptRequest]]
    nodes: dict[str, Host]  # by id


def describe(cluster: Cluster, inventory: Inventory) -> Described:
    """Finds each instance's node among the inventory's hosts or else the cluster's."""
    arriving = defaultdict[str, list[Host]](list)
    for host in inventory.hosts if inventory.instances else ():
        arriving[host.host].append(host)
    instances, listed = [], defaultdict[str, list[str]](list)
    nodes: dict[str, Host] = {}
    for given in {each.uuid: each for each in inventory.instances}.values():
        try:
            node = _node_of(given, [*cluster.nodes(given.host), *arriving[given.host]])
            instances.append(Instance.described(given, node))
            if given.extra_specs:
                cluster.topologies.check(instances[-1][1].request(given.uuid).demand.topology)
        except InvalidRequest as error:
            raise InvalidRequest(f"instances: {given.uuid}: {error}") from None
        nodes[node.id] = node
        listed[node.id].append(given.uuid)
    return Described(instances, {key: _listing(nodes[key], listed[key]) for key in nodes})


def cluster_of(conf: cfg.ConfigOpts, inventory: Inventory) -> Cluster:
    """Builds a cluster without a store."""
    cluster = Cluster(conf)
    described = describe(cluster, inventory)
    for aggregate in {each.id: each for each in inventory.aggregates}.values():
        cluster.set_aggregate(None, aggregate)
    for group in {each.id: each for each in inventory.server_groups}.values():
        cluster.set_group(None, group)
    for instance, request in described.instances:
        cluster.set_request(None, request)
        cluster.set_instance(None, instance)
    for host in ({each.id: each for each in inventory.hosts} | described.nodes).values():
        cluster.set_host(None, host)
    for instance, request in described.instances if cluster.topologies.nodes else ():
        cluster.set_instance(instance, with_assumed_fit(cluster, instance, request))
    return cluster


def with_assumed_fit(cluster: Cluster, instance: Instance, kept: KeptRequest) -> Instance:
    """Gives cells and devices to an instance that moorage did not put on its node.

    The cluster must not count any fit of its own there.
    """
    row, found = cluster.table.row_of[instance.host_id], None
    if row in cluster.topologies.nodes:
        with contextlib.suppress(InvalidRequest):  # it runs, whatever has become of its alias
            if wants := kept.request(instance.id).demand.topology:
                # A report that counts vCPUs has presumably counted the devices too.
                found = cluster.topologies.assume(
                    row, wants, cluster.table.host(row).vcpus_used > 0
                )
    return instance.with_fit(found) if found or instance.size.fit else instance


def _node_of(given: DescribedInstance, nodes: Sequence[Host]) -> Host:
    by_name = {node.nodename: node for node in nodes}
    if not by_name:
        raise InvalidRequest(f"host: no host is called {given.host}")
    if given.nodename is None and len(by_name) > 1:
        raise InvalidRequest(f"nodename is needed, since {given.host} has several nodes")
    if node := by_name.get(given.nodename or nodes[0].nodename):
        return node
    raise InvalidRequest(f"nodename: {given.host} has no node called {given.nodename}")


def _listing(node: Host, uuids: Iterable[str]) -> Host:
    return replace(node, instances=tuple(dict.fromkeys([*node.instances, *uuids])))
