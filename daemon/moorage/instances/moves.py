"""Begins and ends the move or resize of one instance."""

import uuid as uuids
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from moorage.agents.records import COMPUTE
from moorage.agents.registry import Agents
from moorage.db.transaction import Transaction
from moorage.instances.decisions import record_refusal
from moorage.instances.registry import Instances
from moorage.placement.filters.named import Limit
from moorage.placement.hosts import Hosts, Mask
from moorage.placement.instance import EndedMove, Instance, KeptRequest, Move
from moorage.placement.refusal import Refusal
from moorage.placement.relocation import plan_move
from moorage.placement.request import Flavor
from moorage.placement.rules import Filter
from moorage.placement.scheduler import Scheduler
from moorage.placement.size import BASIC_CLASSES
from moorage.queues.queues import Queues
from moorage.queues.records import Job
from moorage.records import Json, parse, plain
from moorage_rpc.exceptions import HostNotFound, InvalidRequest, MoveConflict, NoValidHost

TASK_TYPE = "InstanceMove"
RELEASED = "the instance was released"

# It gets the instance as it was while moving, and why the move failed or else None.
Reaction = Callable[[Transaction, Instance, str | None], None]


class Moves:
    """Holds both ends of a move until it is confirmed or reverted."""

    def __init__(
        self, instances: Instances, scheduler: Scheduler, agents: Agents, queues: Queues
    ) -> None:
        self._instances, self._scheduler = instances, scheduler
        self._agents, self._queues = agents, queues
        self._reactions: list[Reaction] = []

    def on_end(self, reaction: Reaction) -> None:
        """Registers a callback for the end of each move. It runs in that transaction."""
        self._reactions.append(reaction)

    def request(self, tx: Transaction, uuid: str, host: str | None, changes: Json | None) -> Move:
        """Begins a move for a caller, or gives the one under way if that is what is asked for."""
        instance = self._instances.get(uuid)
        flavor = self._instances.request_of(instance).flavor
        new = None if changes is None else _changed(flavor, changes)
        if move := instance.move:
            if host not in (None, move.host) or new not in (None, move.flavor):
                raise MoveConflict(f"{uuid} is in another move, to {move.host}; end that first")
            return move
        if self._instances.owner.is_busy(uuid):
            raise MoveConflict(f"The server {self._instances.owner.name_of(uuid)} is being changed")
        return self.begin(tx, instance, host, new, "it was requested")

    def begin(
        self, tx: Transaction, instance: Instance, host: str | None, flavor: Flavor | None, why: str
    ) -> Move:
        """Claims the target, and has the source's agent do the work if it offers to."""
        is_by_agent = self._check(instance, host, is_resize=flavor is not None)
        return self._begin(tx, instance, host, flavor, why, (), is_by_agent=is_by_agent)

    def begin_evacuation(
        self,
        tx: Transaction,
        instance: Instance,
        host: str | None,
        why: str,
        fenced_at: float = 0.0,
        limits: Sequence[Filter] = (),
    ) -> Move:
        """Claims the target, and has its agent rebuild the instance."""
        limits = [*limits, self.able_to_evacuate()]
        fields = {"is_by_agent": True, "is_evacuation": True, "fenced_at": fenced_at}
        return self._begin(tx, instance, host, None, why, limits, **fields)

    def _begin(
        self,
        tx: Transaction,
        instance: Instance,
        host: str | None,
        flavor: Flavor | None,
        why: str,
        limits: Sequence[Filter],
        **fields: Any,
    ) -> Move:
        """Chooses the target, and stores a move to it that has the given fields."""
        cluster, old = self._instances.cluster, self._instances.request_of(instance)
        kept = old.changed(flavor=flavor) if flavor else old
        if flavor:
            _refuse_smaller_disk(instance.id, old, kept)
        target, size, reasons = plan_move(
            self._scheduler, cluster, instance, kept, host, flavor is not None, limits
        )
        reasons |= {"from": instance.host, "cause": why}
        if isinstance(target, Refusal):
            cause = {"reason": target.reason, "filter": target.filter}
            record_refusal(tx, [instance.id], cause | reasons)
            raise NoValidHost(target.reason)
        move = Move(str(uuids.uuid4()), target.host, target.nodename, size, flavor, **fields)
        moving = replace(instance, request_id=old.id, state="moving", since=tx.now, move=move)
        self._instances.put(tx, moving, old)
        tx.note("instance", instance.id, {"host": move.host, "nodename": move.nodename} | reasons)
        _notify(tx, "start", moving, why)
        if move.is_by_agent:
            job = Job(TASK_TYPE, instance.id, {"move_id": move.id}, scope=_queue(instance))
            self._queues.add_last(tx, _queue(instance), job)
        return move

    def able_to_evacuate(self) -> Filter:
        """Returns a filter for the hosts whose agents can rebuild an instance."""

        def mask(hosts: Hosts) -> Mask:
            agents = self._agents.of_type(COMPUTE)
            return hosts.among(hosts.cluster.by_host.of(a.host for a in agents if a.can_evacuate))

        return Limit("evacuating agents", "has no compute agent that evacuates", mask)

    def end_by_hand(self, tx: Transaction, uuid: str, move_id: str | None, confirm: bool) -> None:
        """Confirms or reverts for a caller. A repeat is no error."""
        instance = self._instances.get(uuid)
        if (newest := instance.move or instance.last_move) is None:
            raise MoveConflict(f"{uuid} has had no move")
        if move_id not in (None, newest.id):
            raise MoveConflict(f"The newest move of {uuid} is {newest.id}, not {move_id}")
        if isinstance(newest, Move):
            self.end(tx, instance, confirm, f"it was {'confirmed' if confirm else 'reverted'}")
        elif confirm != (newest.failure is None):
            outcome = f"reverted: {newest.failure}" if confirm else "confirmed"
            raise MoveConflict(f"The move {newest.id} of {uuid} has already been {outcome}")

    def end(
        self, tx: Transaction, instance: Instance, confirm: bool, why: str, by_task: bool = False
    ) -> None:
        """Frees the source or, without `confirm`, the target."""
        move, kept = instance.move, self._instances.request_of(instance)
        assert move is not None
        failure = None if confirm else why
        ended = replace(instance, move=None, last_move=EndedMove(move.id, failure, tx.now))
        if confirm:
            kept = kept.changed(flavor=move.flavor) if move.flavor else kept
            ended = replace(ended, size=move.size, request_id=kept.id)
        if not instance.is_resizing_in_place:
            freed = instance.host_id if confirm else move.host_id
            self._instances.take_out_of_report(tx, instance, freed)
            held = move.host_id if confirm else instance.host_id
            left = dict.fromkeys([*instance.former_nodes, freed])
            ended = replace(ended, former_nodes=tuple(node for node in left if node != held))
            if confirm:
                place = {"host": move.host, "nodename": move.nodename, "alternates": ()}
                ended = replace(ended, **place, forced=False, building=False, reported_size=None)
                ended = replace(ended, needs_rebuild=False)
        elif confirm:
            ended = replace(ended, reported_size=instance.reported_size or instance.size)
        is_listed = self._instances.is_listed(ended.id, ended.host_id)
        ended = replace(ended, state="running" if is_listed else "claimed", since=tx.now)
        self._instances.put(tx, ended, kept)
        _notify(tx, "end" if confirm else "error", instance, why)
        if not by_task:
            self._queues.cancel(tx, _queue(instance))
        self._instances.owner.follow(tx, ended, move.flavor if confirm else None)
        for reaction in self._reactions:
            reaction(tx, instance, failure)

    def abandon(self, tx: Transaction, instance: Instance) -> None:
        """Ends the move of an instance that is about to be forgotten."""
        _notify(tx, "error", instance, RELEASED)
        self._queues.cancel(tx, _queue(instance))
        for reaction in self._reactions:
            reaction(tx, instance, RELEASED)

    def _check(self, instance: Instance, host: str | None, is_resize: bool) -> bool:
        """Refuses a move that cannot begin. Returns whether the source's agent will make it."""
        if instance.state == "missing":
            raise MoveConflict(f"{instance.id} is missing, so it cannot move until a host lists it")
        if host is not None and not self._instances.cluster.by_host[host]:
            raise HostNotFound(f"No host is called {host}")
        if host == instance.host and not is_resize:
            raise MoveConflict(f"{instance.id} is on {host} already")
        agent = self._agents.find(COMPUTE, instance.host)
        is_by_agent = agent is not None and agent.configurations.moves
        if agent and is_by_agent and not agent.alive:
            raise MoveConflict(
                f"The compute agent on {instance.host}, which would move it, is dead"
            )
        return is_by_agent


def _changed(flavor: Flavor, changes: Json) -> Flavor:
    """Applies a caller's fields. Extra specs that are not given stay, and a null removes one."""
    fields = Flavor.__struct_fields__
    if not changes:
        raise InvalidRequest(f"flavor needs one of {', '.join(fields)}")
    # A whole flavor may have Nova's other fields. In a part of one, they are likely misspellings.
    is_whole = changes.keys() >= {"vcpus", "memory_mb", "root_gb"}
    if not is_whole and (unknown := changes.keys() - set(fields)):
        raise InvalidRequest(f"flavor.{min(unknown)[:300]} is unknown; use {', '.join(fields)}")
    given = changes.get("extra_specs")
    specs = flavor.extra_specs | parse({} if given is None else given, Json, "flavor.extra_specs")
    kept = {key: value for key, value in specs.items() if value is not None}
    for field, name in zip(("vcpus", "memory_mb", "root_gb"), BASIC_CLASSES, strict=True):
        key, old = f"resources:{name}", getattr(flavor, field)
        is_overridden = key in kept and kept[key] == flavor.extra_specs.get(key)
        if is_overridden and changes.get(field, old) != old:
            raise InvalidRequest(f"flavor.{field} has no effect beside {key}; change that too")
    new = parse(plain(flavor) | changes | {"extra_specs": kept}, Flavor, "flavor")
    return new if "name" in changes or new == flavor else replace(new, name=None)


def _refuse_smaller_disk(uuid: str, old: KeptRequest, new: KeptRequest) -> None:
    if field := new.flavor.shrinks(old.flavor, old.boots_from_volume):
        before, after = getattr(old.flavor, field), getattr(new.flavor, field)
    else:
        field = "extra_specs.resources:DISK_GB"
        before, after = (each.request(uuid).demand.size.disk_gb for each in (old, new))
    if after < before:
        raise InvalidRequest(f"flavor.{field}: a disk cannot shrink from {before} to {after} GB")


def _queue(instance: Instance) -> str:
    return f"move/{instance.id}"


def _notify(tx: Transaction, stage: str, instance: Instance, why: str) -> None:
    assert instance.move is not None
    ends = {"from": instance.host, "to": instance.move.host, "reason": why}
    ids = {"instance_uuid": instance.id, "move_id": instance.move.id}
    tx.notify(f"instance.move.{stage}", ids | ends)
