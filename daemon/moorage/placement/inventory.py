"""Stores the inventory, and applies the scheduler's plans."""

import bisect
from collections.abc import Callable, Iterable, Sequence

from oslo_config import cfg

from moorage.agents.records import COMPUTE, Agent
from moorage.agents.registry import Agents
from moorage.db import history, tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.placement.cluster import Cluster
from moorage.placement.policy import Policy
from moorage.placement.records import Aggregate, Claim, Host, Inventory, ServerGroup
from moorage.placement.request import Request
from moorage.placement.scheduler import Scheduler
from moorage.records import Json, joined, plain
from moorage_rpc.exceptions import (
    DecisionNotFound,
    HostInUse,
    HostNotFound,
    MoorageError,
    NoValidHost,
)

EVENT = "scheduler.select_destinations"


class Placement:
    """Changes the stored hosts, aggregates, groups and claims, which `cluster` follows."""

    def __init__(self, store: Store, conf: cfg.ConfigOpts, agents: Agents) -> None:
        self._store = store
        self.scheduler = Scheduler(Policy(conf))
        self.cluster = Cluster(conf)
        self.aggregates = store.records(tables.aggregates, Aggregate)
        self.groups = store.records(tables.server_groups, ServerGroup)
        self.hosts = store.records(tables.hosts, Host)
        self.claims = store.records(tables.claims, Claim)
        self.aggregates.observe(self.cluster.set_aggregate)
        self.groups.observe(self.cluster.set_group)
        self.hosts.observe(self.cluster.set_host)
        self.claims.observe(self.cluster.set_claim)
        self._groups_of = self.groups.multi_index(lambda group: set(group.members))
        agents.records.observe(self._follow_agent)
        self._group_checks: list[Callable[[list[ServerGroup]], None]] = []

    def on_stricter_groups(self, check: Callable[[list[ServerGroup]], None]) -> None:
        """Registers a check that may refuse a group's new policy, rules or members."""
        self._group_checks.append(check)

    def update_inventory(self, tx: Transaction, inventory: Inventory) -> None:
        for aggregate in inventory.aggregates:
            tx.put(self.aggregates, aggregate)
        stricter = [g for g in inventory.server_groups if g.may_be_stricter(self.groups.get(g.id))]
        for group in inventory.server_groups:
            tx.put(self.groups, group)
        for check in self._group_checks if stricter else ():
            check(stricter)
        dropped = [claim for host in inventory.hosts for claim in self._store_host(tx, host)]
        for claim in dropped:
            if rows := self.cluster.listing[claim.id]:  # it has migrated, and stays in its group
                host = self.cluster.table.host(rows[0])
                place = {"host": host.host, "nodename": host.nodename}
                tx.update(self.claims, claim, **place, building=False, forced=True)
            else:
                tx.delete(self.claims, claim.id)

    def _store_host(self, tx: Transaction, host: Host) -> list[Claim]:
        """Stores a host's report, and returns the claims of the instances that have left it."""
        old = self.hosts.get(host.id)
        tx.put(self.hosts, host)
        claims = list(self.cluster.claims_on(host.id))
        for claim in claims:
            if claim.building:
                tx.update(self.claims, claim, building=False)
        gone = set(old.instances).difference(host.instances) if old and claims else ()
        return [claim for claim in claims if claim.id in gone]

    def list_hosts(self, limit: int | None, marker: tuple[str, str] | None) -> list[Json]:
        ids, rows = self.cluster.table.by_name()
        start = bisect.bisect_right(ids, joined(*marker)) if marker else 0
        page = rows[start:][:limit].tolist()
        return [plain(self.cluster.table.host(row)) | self.cluster.use(row) for row in page]

    def delete_hosts(self, tx: Transaction, names: Iterable[str]) -> None:
        for name in dict.fromkeys(names):
            if not (rows := self.cluster.by_host[name]):
                raise HostNotFound(f"No host is called {name}")
            for row in rows:
                self.delete_node(tx, self.cluster.table.ids[row])

    def delete_node(self, tx: Transaction, host_id: str) -> None:
        if claims := self.cluster.claims_on(host_id):
            first = min(claims, key=lambda claim: claim.id)
            raise HostInUse(f"{first.host} still has {len(claims)} claims, such as {first.id}")
        tx.delete(self.hosts, host_id)

    def select_destinations(self, tx: Transaction, request: Request) -> list[Json]:
        uuids = request.spec.instance_uuids
        try:
            plan = self.scheduler.plan(self.cluster, request)
        except MoorageError as error:
            self._record_refusal(tx, uuids, {"reason": str(error)})
            raise
        steps = plan.steps
        if refusal := plan.refusal:
            why = {"reason": refusal.reason, "filter": refusal.filter, "filters": steps}
            self._record_refusal(tx, uuids, why)
            raise NoValidHost(refusal.reason)
        for claim in plan.claims:
            if choice := plan.choices.get(claim.id):
                tx.put(self.claims, claim)
                place = {"host": claim.host, "nodename": claim.nodename, "filters": steps}
                tx.note("instance", claim.id, place | choice)
        destinations = self.scheduler.destinations(self.cluster, request, plan)
        tx.notify(f"{EVENT}.end", {"instance_uuids": uuids, "destinations": destinations})
        return destinations

    def release_instances(self, tx: Transaction, uuids: Sequence[str]) -> None:
        released = set(uuids)
        for uuid in released:
            tx.delete(self.claims, uuid)
        for group in {g.id: g for uuid in released for g in self._groups_of[uuid]}.values():
            members = tuple(member for member in group.members if member not in released)
            tx.update(self.groups, group, members=members)

    def decisions(self, uuid: str) -> list[Json]:
        if notes := history.notes(self._store.database.connection, "instance", uuid):
            return notes
        kept = history.DECISIONS_KEPT
        raise DecisionNotFound(f"None of the last {kept:,} decisions is about {uuid}")

    def _record_refusal(self, tx: Transaction, uuids: Sequence[str], why: Json) -> None:
        def record() -> None:
            cause = {"reason": why["reason"], "filter": why.get("filter")}
            tx.notify(f"{EVENT}.error", {"instance_uuids": uuids, **cause})
            for uuid in uuids:
                tx.note("instance", uuid, why)

        tx.even_if_refused(record)

    def _follow_agent(self, old: Agent | None, new: Agent | None) -> None:
        if (agent := new or old) and agent.agent_type == COMPUTE:
            is_closed = new is not None and not (new.alive and new.admin_state_up)
            self.cluster.set_closed(agent.host, is_closed)
