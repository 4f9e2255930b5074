"""Turns a reading of Nova's cloud into the planner's input. Nothing here does I/O.

Placement's part is split in two. What a host has free becomes its resources, summed over its
providers. Whether its providers could ever serve a request becomes a filter.
"""

import functools
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from moorage.openstack.nova.candidates import Amounts, TooManyCombinations, Tree, first_allocation
from moorage.openstack.nova.moves import rules
from moorage.openstack.nova.moves.reading import Reading
from moorage.openstack.nova.nodes import ComputeNode
from moorage.openstack.nova.offers import PLACEMENT
from moorage.openstack.nova.query import Cloud, Query, build_query
from moorage.openstack.nova.ranking import wants_to_fit
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.openstack.nova.spec import NovaSpec, read_stored
from moorage.openstack.nova.view.hosts import NovaHost, stocks
from moorage.openstack.nova.view.servers import NovaServer
from moorage.placement.cluster import Cluster
from moorage.placement.filters.named import Limit, Pick
from moorage.placement.hosts import Hosts, Mask
from moorage.placement.instance import Instance, Move
from moorage.placement.records import GroupRules, ServerGroup
from moorage.placement.rules import Filter
from moorage.placement.scheduler import RESOURCES, Scheduler
from moorage.placement.size import BASIC_CLASSES, DEDICATED_CLASS, Size
from moorage.planning import planner
from moorage.planning.goals import Proposal
from moorage.planning.needs import Needs, Stay
from moorage.plans.backend import Order
from moorage_rpc.exceptions import InvalidRequest, NoValidHost

_IN_FIELDS = (*BASIC_CLASSES, DEDICATED_CLASS)


class Picture:
    """A cluster of Nova's hosts and servers, with the needs of each server."""

    def __init__(self, nova: NovaScheduler, reading: Reading, order: Order) -> None:
        self._nova, self._reading, self._order = nova, reading, order
        counting = nova.policy.named(["ComputeFilter", "RamFilter", "CoreFilter", "DiskFilter"])
        self._filters = list(dict.fromkeys([*nova.filters, *counting]))
        self._hosts = {(each.node.host, each.node.nodename): each for each in reading.hosts}
        self._shapes: dict[Hashable, tuple[int, Tree | None]] = {}
        self._shape_of = {each.node.uuid: self._shape(each.tree) for each in reading.hosts}
        self._known: dict[bytes, Needs] = {}
        self._needs: dict[str, Needs | Stay] = {}
        self._placement_filter = functools.cache(self._new_placement_filter)
        self._queries: dict[Hashable, Query] = {}
        self._cluster = Cluster(nova.conf)
        self._fill()

    def plan(self) -> Proposal:
        order, resting = self._order, self._reading.resting
        slot = (
            self._needs_for(NovaSpec(flavor, ""), None) if (flavor := order.goal.flavor) else None
        )
        needs_of = order.restrict(lambda each: self._needs[each.id], lambda i: i.id in resting)
        scheduler = Scheduler(self._nova.policy, self._filters)
        return planner.plan(scheduler, self._cluster, order.goal, needs_of, order.seconds, slot)

    def _fill(self) -> None:
        cluster, reading = self._cluster, self._reading
        listed = defaultdict[tuple[str, str], list[str]](list)
        first_nodes = {each.node.host: each.node for each in reversed(reading.hosts)}
        bound = {uuid for g in reading.groups if g["policy"] == "affinity" for uuid in g["members"]}
        for server in reading.servers:
            if not (host := self._hosts.get(place := (server.host, server.nodename))):
                continue
            needs = self._needs[server.uuid] = self._needs_of(server, host, server.uuid in bound)
            size = needs.request.demand.size if isinstance(needs, Needs) else server.flavor.size
            instance = Instance(server.uuid, *place, size, state="running")
            listed[place].append(server.uuid)
            target = first_nodes.get(server.migration.target or "") if server.migration else None
            if target and target.host != server.host:
                move = Move("", target.host, target.nodename, size)
                instance = replace(instance, state="moving", move=move)
                listed[target.host, target.nodename].append(server.uuid)  # Placement counts it
            cluster.set_instance(None, instance)
        for aggregate in reading.aggregates:
            cluster.set_aggregate(None, aggregate)
        enforced = {rule.enforces for rule in (*self._filters, *self._nova.policy.active_weighers)}
        for group in (each for each in reading.groups if each["policy"] in enforced):
            most = GroupRules(int(group["rules"].get("max_server_per_host", 1)))
            members = tuple(group["members"])
            cluster.set_group(None, ServerGroup(group["uuid"], group["policy"], "", most, members))
        for place, host in self._hosts.items():
            cluster.set_closed(host.node.host, host.closed)
            cluster.set_host(None, _node(host, tuple(listed[place])))

    def _needs_of(self, server: NovaServer, host: NovaHost, has_affinity: bool) -> Needs | Stay:
        if stay := rules.why_it_stays(server, host, has_affinity, self._order.is_evacuation):
            return stay
        if not (spec := read_stored(self._reading.requests.get(server.uuid))):
            return Stay("Nova has no request for it that moorage can read.")
        try:
            return self._needs_for(replace(spec, flavor=server.flavor), host.node.cell_uuid)
        except (InvalidRequest, NoValidHost) as error:
            return Stay(f"Its request cannot be scheduled: {error}")

    def _needs_for(self, spec: NovaSpec, cell: str | None) -> Needs:
        """Returns the same object for requests that differ in nothing that a filter reads."""
        spec = rules.as_for_a_move(spec)
        hints = {
            name: hint for name, hint in (spec.scheduler_hints or {}).items() if name != "group"
        }
        owner = spec.project_id, spec.user_id, spec.availability_zone
        key = msgspec.json.encode(
            [cell, spec.flavor, spec.image, spec.is_bfv, owner, hints, repr(spec.wants)]
        )
        if key not in self._known:
            query, release = (
                build_query(spec, self._nova.conf, self._cloud),
                self._nova.state.release,
            )
            request = spec.request([""], None, None, release, wants_to_fit(spec, self._filters))
            demand = request.demand._replace(size=self._size(query))
            self._queries.setdefault(query.key, query)
            limits = [*([_in_cell(cell)] if cell else []), self._placement_filter(query.key)]
            self._known[key] = Needs(replace(request, demand=demand), limits)
        return self._known[key]

    @functools.cached_property
    def _cloud(self) -> Cloud:
        state, metadata = self._nova.state, {a.uuid: a.metadata for a in self._reading.aggregates}
        return Cloud(metadata, state.oldest_compute, state.api.ignores_case, release=state.release)

    @functools.cached_property
    def _shared_classes(self) -> set[str]:
        trees = filter(None, (each.tree for each in self._reading.hosts))
        return {name for tree in trees for each in tree.sharers for name in each.inventories}

    def _size(self, query: Query) -> Size:
        uncounted = self._shared_classes.difference(BASIC_CLASSES)
        return Size.of({name: n for name, n in query.totals.items() if name not in uncounted})

    def _shape(self, tree: Tree | None) -> int:
        """Numbers the trees, giving one number to those that are alike once they are empty."""
        key: Hashable = None
        if tree:
            places = {each.uuid: number for number, each in enumerate(tree.members)}
            own = tuple(
                (
                    frozenset(p.inventories.items()),
                    p.traits,
                    p.aggregates,
                    places.get(p.parent or ""),
                )
                for p in tree.members
            )
            key = own, frozenset(each.uuid for each in tree.sharers)
            members = [replace(each, used={}) for each in tree.members]
            tree = Tree(members[0], members, tree.sharers)
        return self._shapes.setdefault(key, (len(self._shapes), tree))[0]

    def _new_placement_filter(self, query_key: Hashable) -> Filter:
        query = self._queries[query_key]
        verdicts = np.array([_could_serve(tree, query) for _, tree in self._shapes.values()], bool)

        def shape_of(node: Any) -> int:
            return self._shape_of[node.uuid]

        def mask(hosts: Hosts) -> Mask:
            return np.asarray(verdicts[hosts.derived("shape of its tree", shape_of, np.intp)])

        reason = "is disabled, or lacks a resource, a trait or an aggregate in Placement"
        return Limit(PLACEMENT, reason, mask)


def _could_serve(tree: Tree | None, query: Query) -> bool:
    try:
        return bool(tree and first_allocation(query, tree, Amounts()))
    except TooManyCombinations:
        return True  # Nova decides when the move is asked for


def _in_cell(uuid: str) -> Filter:
    return Pick("cells", "is in another cell", lambda hosts: hosts.cells.test(str.__eq__, uuid))


def _node(host: NovaHost, servers: tuple[str, ...]) -> ComputeNode:
    """Gives a node the capacity and the use that its own providers have."""
    found, fields = stocks(host.tree.members if host.tree else ()), dict[str, Any]()
    for name, (_, key, ratio, _) in zip(("MEMORY_MB", "VCPU", "DISK_GB"), RESOURCES, strict=True):
        total, capacity, used = found[name]
        # The half keeps the product of the two from falling below the capacity.
        fields |= {key: total, f"{key}_used": used, ratio: (capacity + 0.5) / max(1, total)}
    fields["vcpus_used"] += sum(len(cell.pinned) for cell in host.topology.cells)
    further = {name: stock for name, stock in found.items() if name not in _IN_FIELDS}
    return replace(
        host.node,
        **fields | {"local_gb": fields["local_gb"] or None},  # a sharing provider has its disk
        resources={name: stock.capacity for name, stock in further.items()},
        resources_used={name: stock.used for name, stock in further.items()},
        disk_available_least=None,
        instances=servers,
        numa=host.topology.cells,
        pci=host.topology.pools,
    )
