"""Stores the hosts, aggregates and server groups, and the operator's switch for each host."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace
from oslo_config import cfg

from moorage.agents.records import COMPUTE, Agent
from moorage.agents.registry import Agents
from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.placement.cluster import Cluster
from moorage.placement.instance import Instance, KeptRequest
from moorage.placement.policy import Policy
from moorage.placement.records import (
    USE_FIELDS,
    Aggregate,
    Host,
    HostSwitch,
    ServerGroup,
    stated_use,
    zone_conflicts,
)
from moorage.placement.scheduler import Scheduler
from moorage.placement.size import MAX_CLASSES
from moorage.placement.topology.records import Fit, Parts
from moorage.placement.topology.use import Topology
from moorage.records import Json, Name, Record, joined, parse, plain
from moorage_rpc.exceptions import (
    AggregateNotFound,
    HostInUse,
    HostNotFound,
    InvalidRequest,
    ServerGroupConflict,
    ServerGroupNotFound,
)


class _NodeName(Record, frozen=True):
    host: Name
    hypervisor_hostname: Name | None = None


class Placement:
    """Declares the records that `cluster` follows, and changes all but the instances."""

    def __init__(self, store: Store, conf: cfg.ConfigOpts, agents: Agents) -> None:
        self.scheduler = Scheduler(Policy(conf))
        self.cluster = cluster = Cluster(conf)
        self.aggregates = store.records(tables.aggregates, Aggregate)
        self.groups = store.records(tables.server_groups, ServerGroup)
        self.requests = store.records(tables.requests, KeptRequest)
        # Instances load before hosts, so that each host is then summed only once.
        self.instances = store.records(tables.instances, Instance)
        self.hosts = store.records(tables.hosts, Host)
        self._switches = store.records(tables.host_switches, HostSwitch)
        self.aggregates.observe(cluster.set_aggregate)
        self.groups.observe(cluster.set_group)
        self.requests.observe(cluster.set_request)
        self.instances.observe(cluster.set_instance)
        self.hosts.observe(cluster.set_host)
        self._switches.observe(cluster.set_switch)
        agents.records.observe(self._follow_agent)
        agents.on_change(self._open_for_new_agent)
        self._group_checks: list[Callable[[list[ServerGroup]], None]] = []

    def on_stricter_groups(self, check: Callable[[list[ServerGroup]], None]) -> None:
        """Registers a check that may refuse a group's new policy, rules or members."""
        self._group_checks.append(check)

    def store_aggregates(self, tx: Transaction, aggregates: Iterable[Aggregate]) -> None:
        """Stores aggregates. It checks only hosts that join a zone, so old data blocks nothing."""
        joining: set[str] = set()
        for aggregate in aggregates:
            old = self.aggregates.get(aggregate.name)
            if aggregate.zones:
                staying = old.hosts if old and aggregate.zones <= old.zones else ()
                joining |= set(aggregate.hosts).difference(staying)
            tx.put(self.aggregates, aggregate)
        for conflict in zone_conflicts(self.aggregates.all(), joining) if joining else ():
            raise InvalidRequest(f"aggregates: {conflict}")

    def delete_aggregates(self, tx: Transaction, names: Iterable[str]) -> None:
        for name in dict.fromkeys(names):
            if not self.aggregates.get(name):
                raise AggregateNotFound(f"No aggregate is called {name}")
            tx.delete(self.aggregates, name)

    def store_groups(self, tx: Transaction, groups: Sequence[ServerGroup]) -> None:
        stricter = [group for group in groups if group.may_be_stricter(self.groups.get(group.id))]
        for group in groups:
            tx.put(self.groups, group)
        for check in self._group_checks if stricter else ():
            check(stricter)

    def delete_groups(self, tx: Transaction, uuids: Iterable[str]) -> None:
        for uuid in dict.fromkeys(uuids):
            if not (group := self.groups.get(uuid)):
                raise ServerGroupNotFound(f"No server group has the uuid {uuid}")
            if members := self.cluster.members(group):
                raise ServerGroupConflict(
                    f"The server group {uuid} has {len(members)} members, such as {min(members)}"
                )
            tx.delete(self.groups, uuid)

    def store_report(self, tx: Transaction, host: Host) -> None:
        if host.pci:
            old, held = self.hosts.get(host.id), self._listed(host)
            listed = sum((each.parts_on(host.id) for each in held), Parts())
            host = host.with_topology(
                host.topology.with_totals(old.topology if old else Topology(), listed)
            )
        self._store_host(tx, host)

    def _listed(self, host: Host) -> list[Instance]:
        return list(filter(None, map(self.cluster.instances_on(host.id).get, set(host.instances))))

    def _with_kept_use(self, new: Host, old: Host) -> Host:
        """Gives new cells and pools what was taken of the old ones."""
        topology = new.topology.with_use_of(old.topology)
        known = (each.size for each in self._listed(old) if not (each.size.fit or Fit()).is_assumed)
        if old.vcpus_used > sum(size.all_vcpus for size in known):
            # Others' instances may hold devices that no report has ever shown as free.
            topology = topology.with_no_more_free_than(old.topology)
        return new.with_topology(topology)

    def _store_host(self, tx: Transaction, host: Host) -> None:
        known = self.cluster.table.classes.keys()
        if host.resources and len(known | host.resources.keys()) > MAX_CLASSES:
            raise InvalidRequest(
                f"{host.host}: resources: a cloud may have at most {MAX_CLASSES} classes"
            )
        tx.put(self.hosts, host)

    def update_hardware(self, tx: Transaction, records: Sequence[Json]) -> None:
        """Adds hosts, or changes the fields that are given and keeps the rest."""
        seen: dict[str, Json] = {}
        for number, fields in enumerate(records):
            where = f"hosts[{number}]"
            if stated := stated_use(fields):
                raise InvalidRequest(f"{where}: {stated} belongs in a report: update_inventory")
            fields = {name: value for name, value in fields.items() if name not in USE_FIELDS}
            old = self._find_node(parse(fields, _NodeName, where), where)
            bare = old and old.with_topology(old.topology.minus(old.topology.taken))
            merged = (plain(bare) if bare else {}) | fields
            if old:
                merged["hypervisor_hostname"] = old.nodename
                if isinstance(totals := merged["resources"], dict):
                    # A class that is still in use stays, with a total of 0, so that its use does.
                    in_use = dict(self.cluster.used(self.cluster.table.row_of[old.id]).resources)
                    merged["resources"] = dict.fromkeys(in_use, 0) | totals
            host = parse(merged, Host, where)
            if seen.setdefault(host.id, fields) != fields:
                raise InvalidRequest(f"hosts has two different records for {host.host}")
            self._store_host(
                tx, self._with_kept_use(host, old) if old and any(old.topology) else host
            )

    def update_host(self, tx: Transaction, name: str, disabled: bool, reason: str | None) -> None:
        """Sets the operator's switch. Enabling also clears `disabled` in the host's records."""
        nodes = self.nodes(name)
        old = self._switches.get(name)
        if disabled:
            reason = reason or (old.reason if old else None)
            if self.set_switch(tx, name, is_disabled=True, reason=reason) != old:
                tx.notify("host.disabled", {"host": name, "reason": reason})
        elif old or any(node.disabled for node in nodes):
            off = dict.fromkeys(["is_disabled", "has_lost_agent", "is_fenced"], False)
            self.set_switch(tx, name, reason=None, **off)
            for node in nodes:
                tx.update(self.hosts, node, disabled=False, disabled_reason=None)
            tx.notify("host.enabled", {"host": name, "reason": reason})

    def keep_closed(self, tx: Transaction, agent: Agent) -> None:
        """Keeps a host down although its dead compute agent is being deleted."""
        if not agent.alive and self.cluster.by_host[agent.host]:
            self.set_switch(tx, agent.host, has_lost_agent=True)

    def set_switch(self, tx: Transaction, name: str, **fields: Any) -> HostSwitch:
        """Changes a host's switch, which is stored only while it closes the host."""
        switch = replace(self._switches.get(name) or HostSwitch(name), **fields)
        if switch.closes:
            tx.put(self._switches, switch)
        else:
            tx.delete(self._switches, name)
        return switch

    def nodes(self, name: str) -> list[Host]:
        if nodes := self.cluster.nodes(name):
            return nodes
        raise HostNotFound(f"No host is called {name}")

    def delete_hosts(self, tx: Transaction, names: Iterable[str]) -> None:
        for name in dict.fromkeys(names):
            for node in self.nodes(name):
                self.delete_node(tx, node.id)

    def delete_node(self, tx: Transaction, host_id: str) -> None:
        name = self.hosts.by_id[host_id].host
        if held := self.cluster.instances_on(host_id):
            raise HostInUse(f"{name} still has {len(held)} instances, such as {min(held)}")
        tx.delete(self.hosts, host_id)
        if not self.cluster.by_host[name]:
            tx.delete(self._switches, name)

    def _find_node(self, name: _NodeName, where: str) -> Host | None:
        """Finds a record's node. One that names none means the host's only node."""
        nodes = self.cluster.nodes(name.host)
        wanted = name.hypervisor_hostname or (nodes[0].nodename if len(nodes) == 1 else name.host)
        found = self.hosts.get(joined(name.host, wanted))
        if nodes and not (found or name.hypervisor_hostname):
            raise InvalidRequest(
                f"{where}: hypervisor_hostname is needed, since {name.host} has several nodes"
            )
        return found

    def _follow_agent(self, old: Agent | None, new: Agent | None) -> None:
        if (agent := new or old) and agent.agent_type == COMPUTE:
            is_open = new is None or (new.alive and new.admin_state_up)
            reason = f"has a {'closed' if agent.alive else 'dead'} compute agent"
            self.cluster.set_closed(agent.host, None if is_open else reason)

    def _open_for_new_agent(self, tx: Transaction, old: Agent | None, new: Agent) -> None:
        switch = self._switches.get(new.host)
        if switch and switch.has_lost_agent and new.agent_type == COMPUTE:
            self.set_switch(tx, new.host, has_lost_agent=False)
