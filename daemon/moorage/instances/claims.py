"""Applies the scheduler's plans as claims, and releases instances."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from moorage.db.transaction import Transaction
from moorage.instances.decisions import EVENT, record_refusal
from moorage.instances.moves import Moves
from moorage.instances.registry import Instances
from moorage.placement.instance import Instance, KeptRequest
from moorage.placement.request import Request
from moorage.placement.scheduler import Scheduler
from moorage.records import Json
from moorage_rpc.exceptions import MoorageError, NoValidHost


class Claims:
    """Claims hosts for instances. A caller is trusted to leave the servers' instances alone."""

    def __init__(self, instances: Instances, scheduler: Scheduler, moves: Moves) -> None:
        self._instances, self._scheduler, self._moves = instances, scheduler, moves
        self._cluster = instances.cluster

    def select_destinations(self, tx: Transaction, request: Request) -> list[Json]:
        uuids = request.spec.instance_uuids
        found: dict[str, Json] = {}
        for part in self._by_groups(request):
            found |= zip(part.spec.instance_uuids, self._claim(tx, part, uuids), strict=True)
        destinations = [found[uuid] for uuid in uuids]
        tx.notify(f"{EVENT}.end", {"instance_uuids": uuids, "destinations": destinations})
        return destinations

    def refuse_moving_servers(self, request: Request) -> None:
        """Refuses a caller's request that would give a server's instance another host."""
        for instance in filter(None, map(self._cluster.instances.get, request.spec.instance_uuids)):
            is_excluded = request.properties.excludes(instance.host, instance.nodename)
            if is_excluded or instance.state == "missing":
                self._instances.refuse_if_owned(instance.id, "placed again")

    def release(self, tx: Transaction, uuids: Sequence[str]) -> None:
        for instance in filter(None, map(self._instances.records.get, dict.fromkeys(uuids))):
            if instance.move:
                self._moves.abandon(tx, instance)
            tx.notify("instance.released", {"instance_uuid": instance.id, "host": instance.host})
        self._instances.forget(tx, uuids)

    def _by_groups(self, request: Request) -> list[Request]:
        """Splits a request whose instances are already members of different groups."""
        if len(request.spec.instance_uuids) == 1 or not self._cluster.groups:
            return [request]
        parts, named = defaultdict[tuple[str, ...], list[str]](list), request.hint("group")
        for uuid in request.spec.instance_uuids:
            ids = {group.id for group in self._cluster.groups_of(uuid)} | (
                {named} if named else set()
            )
            # A search follows one group from instance to instance, so one in several goes alone.
            parts[(uuid, *ids) if len(ids) > 1 else tuple(ids)].append(uuid)
        return [
            replace(request, spec=replace(request.spec, instance_uuids=each), instance_uuid=each[0])
            for each in parts.values()
        ]

    def _claim(self, tx: Transaction, request: Request, all_uuids: Sequence[str]) -> list[Json]:
        try:
            plan = self._scheduler.plan(self._cluster, request)
        except MoorageError as error:
            record_refusal(tx, all_uuids, {"reason": str(error)})
            raise
        why: Json = {"filters": plan.steps}
        if ignored := self._scheduler.requirements.ignored(self._cluster, request):
            why["ignored"] = ignored
        if refusal := plan.refusal:
            record_refusal(
                tx, all_uuids, {"reason": refusal.reason, "filter": refusal.filter} | why
            )
            raise NoValidHost(refusal.reason)
        for claim in plan.claims:
            if choice := plan.choices.get(claim.id):
                self._instances.put(tx, self._begun(tx, claim), plan.request)
                place = {"host": claim.host, "nodename": claim.nodename}
                tx.note("instance", claim.id, place | why | choice)
            elif self._instances.request_of(claim).is_partial:
                kept = KeptRequest.of(request)
                self._instances.put(tx, replace(claim, request_id=kept.id), kept)
        return self._scheduler.destinations(self._cluster, request, plan)

    def _begun(self, tx: Transaction, claim: Instance) -> Instance:
        old = self._instances.records.get(claim.id)
        left = (*old.former_nodes, *old.held_nodes) if old else ()
        return replace(
            claim,
            state="running" if self._instances.is_listed(claim.id, claim.host_id) else "claimed",
            since=tx.now,
            former_nodes=tuple(node for node in dict.fromkeys(left) if node != claim.host_id),
        )
