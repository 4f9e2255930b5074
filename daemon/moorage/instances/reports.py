"""Stores an inventory, and works out from hosts' reports where each instance is."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace
from oslo_config import cfg

from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.instances.moves import Moves
from moorage.instances.registry import Instances
from moorage.placement.described import describe, with_assumed_fit
from moorage.placement.instance import Instance, KeptRequest, Move
from moorage.placement.inventory import Placement
from moorage.placement.records import Host, Inventory
from moorage.placement.topology.records import Parts
from moorage_rpc.exceptions import MoveConflict

# Two daemons can apply two reports that are this close together in the wrong order.
_SWAP_SECONDS = 5.0


class Reports:
    """Applies `update_inventory`. `has_peers` says whether other daemons take reports too."""

    def __init__(
        self,
        store: Store,
        conf: cfg.ConfigOpts,
        placement: Placement,
        instances: Instances,
        moves: Moves,
    ) -> None:
        self._store, self._placement, self._cluster = store, placement, placement.cluster
        self._instances, self._moves = instances, moves
        self._expiry: float = conf.scheduler.claim_expiry or float("inf")
        self.has_peers: Callable[[], bool] = lambda: False
        self._seen_at: dict[str, float] = {}  # when this daemon last saw each node's record change
        placement.hosts.observe(self._note_time)

    def update_inventory(self, tx: Transaction, inventory: Inventory) -> None:
        self._placement.store_aggregates(tx, inventory.aggregates)
        self._placement.store_groups(tx, inventory.server_groups)
        described = describe(self._cluster, inventory)
        reports = {host.id: host for host in inventory.hosts}
        # An instance that the last report listed, moments ago, waits for the next one to omit it.
        spared = self._just_listed(tx, reports) if self.has_peers() else set()
        for instance, _ in described.instances:
            self._leave_old_node(tx, instance)
        # Once more, since that may have changed the stored record of a node.
        described = describe(self._cluster, inventory) if described.instances else described
        for host in (reports | described.nodes).values():
            self._placement.store_report(tx, host)
        for instance, request in described.instances:
            self._store_described(tx, instance, request)
        for host in reports.values():  # only now, since one call may have both ends of a move
            for instance in self._affected(host):
                self._judge(tx, self._instances.get(instance.id), host, instance.id in spared)
            if any(host.topology):
                self._doubt_replaced_fits(tx, host)

    def _doubt_replaced_fits(self, tx: Transaction, report: Host) -> None:
        """Marks the fits that the host has not followed, since others may now get their parts."""
        cluster = self._cluster
        if not (replaced := cluster.topologies.replaced(cluster.table.row_of[report.id])):
            return
        fits = [
            (each, each.size.fit)
            for each in cluster.instances_on(report.id).values()
            if each.size.fit and each.host_id == report.id and each.id in report.instances
        ]
        replaced -= sum((fit.parts for _, fit in fits if fit.is_assumed), Parts())
        for instance, fit in fits:
            if not fit.is_assumed and fit.parts & replaced:
                self._instances.put(tx, instance.with_fit(replace(fit, is_assumed=True)))

    def _just_listed(self, tx: Transaction, host_ids: Iterable[str]) -> set[str]:
        recent = (key for key in host_ids if self._seen_at.get(key, 0) > tx.now - _SWAP_SECONDS)
        return {uuid for key in recent for uuid in self._placement.hosts.by_id[key].instances}

    def _leave_old_node(self, tx: Transaction, new: Instance) -> None:
        if old := self._instances.records.get(new.id):
            self._instances.refuse_if_owned(new.id, "described")
            if old.move:
                raise MoveConflict(f"{old.id} is moving to {old.move.host}; end that move first")
            if old.host_id != new.host_id:
                self._instances.take_out_of_report(tx, old, old.host_id)

    def _store_described(self, tx: Transaction, new: Instance, request: KeptRequest) -> None:
        old = self._instances.records.get(new.id) or replace(new, since=tx.now)
        since = old.since if (old.state, old.host_id) == (new.state, new.host_id) else tx.now
        new = replace(new, since=since, group=old.group, last_move=old.last_move)
        if old.size.fit and (old.host_id, old.request_id) == (new.host_id, new.request_id):
            self._instances.put(tx, new.with_fit(old.size.fit), request)
            return
        self._instances.put(tx, new, request)
        if self._cluster.topologies.nodes:
            self._instances.put(tx, with_assumed_fit(self._cluster, new, request))

    def _affected(self, report: Host) -> list[Instance]:
        """Returns the instances whose records the report might change."""
        held, listed = self._cluster.instances_on(report.id), set(report.instances)
        unsettled = [
            each
            for each in held.values()
            if each.state != "running"
            or each.building
            or each.reported_size
            or each.id not in listed
        ]
        others = map(self._cluster.instances.get, sorted(listed.difference(held)))
        return [*unsettled, *filter(None, others)]

    def _judge(self, tx: Transaction, instance: Instance, report: Host, is_spared: bool) -> None:
        is_own = report.id == instance.host_id
        if is_own and (instance.building or instance.reported_size):
            instance = replace(instance, building=False, reported_size=None)
            self._instances.put(tx, instance)
        if instance.move:
            self._judge_move(tx, instance, instance.move, report)
        elif self._instances.is_listed(instance.id, instance.host_id):
            if instance.state != "running":
                self._set_running(tx, instance)
        elif not is_spared:
            self._judge_unlisted(tx, instance, report)

    def _judge_unlisted(self, tx: Transaction, instance: Instance, report: Host) -> None:
        """Handles an instance that its own node does not list."""
        is_own, is_claim = report.id == instance.host_id, instance.state == "claimed"
        is_overdue = is_claim and tx.now - instance.since > self._expiry
        is_overdue = is_overdue and is_own and report.sends_instances
        is_overdue = is_overdue and not self._instances.owner.name_of(instance.id)
        ignored = instance.former_nodes if is_claim and not is_overdue else ()
        listing = map(self._cluster.table.host, self._cluster.listing[instance.id])
        if nodes := [node for node in listing if node.id not in ignored]:
            if not self._instances.owner.is_building(instance.id):
                self._relocate(tx, instance, max(nodes, key=lambda node: node.id == report.id))
        elif instance.needs_rebuild:  # a missing instance could not be evacuated, and would expire
            if instance.state == "running":
                self._instances.put(tx, replace(instance, state="claimed", since=tx.now))
        elif is_overdue:
            self._set_missing(tx, instance, f"{instance.host} has never listed it")
        elif is_own and instance.state == "running":
            self._set_missing(tx, instance, f"{instance.host} has stopped listing it")

    def _judge_move(self, tx: Transaction, instance: Instance, move: Move, report: Host) -> None:
        on_target = self._instances.is_listed(instance.id, move.host_id)
        if move.is_evacuation:  # the source's report is from before its death, or before it forgot
            on_source = not on_target
            is_news = report.id == move.host_id and report.sends_instances
        else:
            on_source = self._instances.is_listed(instance.id, instance.host_id)
            is_news = report.id == instance.host_id
        if move.error and on_source and is_news:
            self._moves.end(tx, instance, False, move.error)
        # While its first call lasts, an agent may still undo the move, so only its answer counts.
        elif on_target and not on_source and not (move.is_by_agent and move.calls <= 1):
            self._moves.end(tx, instance, True, f"only {move.host} lists it")

    def _set_running(self, tx: Transaction, instance: Instance) -> None:
        # Its room was free while it was missing, so it may now break a limit or a policy.
        forced = instance.forced or instance.state == "missing"
        running = replace(instance, state="running", since=tx.now, former_nodes=(), forced=forced)
        self._instances.put(tx, running)

    def _relocate(self, tx: Transaction, instance: Instance, node: Host) -> None:
        place = {"host": node.host, "nodename": node.nodename, "from": instance.host}
        tx.note("instance", instance.id, place | {"reason": f"Only {node.host} lists it."})
        moved = replace(instance, host=node.host, nodename=node.nodename, alternates=())
        moved = replace(moved, needs_rebuild=False)
        moved = with_assumed_fit(self._cluster, moved, self._instances.request_of(moved))
        self._set_running(tx, replace(moved, forced=True, building=False, reported_size=None))
        self._instances.owner.follow(tx, self._instances.get(instance.id))

    def _set_missing(self, tx: Transaction, instance: Instance, reason: str) -> None:
        self._instances.put(tx, replace(instance, state="missing", since=tx.now, former_nodes=()))
        payload = {"instance_uuid": instance.id, "host": instance.host, "reason": reason}
        tx.notify("instance.missing", payload)

    def _note_time(self, old: Host | None, new: Host | None) -> None:
        if new is not None:
            self._seen_at[new.id] = self._store.clock()
        elif old is not None:
            del self._seen_at[old.id]
