"""Decides each of Nova's requests too, and compares. It claims nothing and answers nobody."""

import dataclasses
import time
from collections.abc import Sequence

from moorage.db.store import Store
from moorage.openstack.nova.agreement import KIND
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.openstack.nova.selection import Choice
from moorage.openstack.nova.spec import read_spec
from moorage.records import Json
from moorage_rpc.exceptions import MoorageError

_LOOK_AFTER_SECONDS = (0.5, 1.5, 4.0, 10.0, 30.0)
_EQUAL_WITHIN = 1e-6


@dataclasses.dataclass
class _Case:
    """An instance for which Nova's own choice has not shown in Placement yet."""

    uuid: str
    request_id: str | None
    choice: Choice | None
    refusal: str | None
    source: str | None  # the host that it is leaving, if it moves
    looks: list[float]


class Shadow:
    def __init__(self, scheduler: NovaScheduler, store: Store) -> None:
        self._scheduler, self._store = scheduler, store
        self._cases: list[_Case] = []

    def see(self, arguments: Json, request_id: str | None) -> None:
        uuids, state = arguments.get("instance_uuids") or [], self._scheduler.state
        state.refresh()  # Nova reads its hosts anew for each request
        choices: Sequence[Choice | None] = [None] * len(uuids)
        refusal, sources = None, state.locate(uuids)
        try:
            spec = read_spec(arguments.get("spec_obj"))
            if spec.is_rebuild:
                return  # it leaves no trace in Placement to compare with
            selection = self._scheduler.selection(spec, request_id)
            selection.dry_run(uuids)
            choices = selection.choices
        except MoorageError as error:
            refusal = str(error)
        for uuid, choice in zip(uuids, choices, strict=True):
            looks = [time.monotonic() + seconds for seconds in _LOOK_AFTER_SECONDS]
            self._cases.append(_Case(uuid, request_id, choice, refusal, sources.get(uuid), looks))

    def look(self) -> None:
        """Settles one case that is due, so that new requests are never kept waiting for long."""
        due = min(self._cases, key=lambda case: case.looks[0], default=None)
        if due is None or due.looks[0] > time.monotonic():
            return
        del due.looks[0]
        self._cases.remove(due)
        held = self._scheduler.api().allocations(due.uuid)["allocations"]
        nodes = [node for uuid in held if (node := self._scheduler.state.nodes.get(uuid))]
        nodes.sort(key=lambda node: node.host_id.partition("\t")[0] == due.source)
        has_moved = nodes and (
            due.source is None or not nodes[0].host_id.startswith(f"{due.source}\t")
        )
        if not has_moved and due.looks:
            self._cases.append(due)
            return
        novas = (nodes[0].uuid, nodes[0].host_id.partition("\t")[0]) if nodes else None
        with self._store.writing() as tx:
            tx.request_id = due.request_id
            tx.note(KIND, KIND, {"instance_uuid": due.uuid, **_compared(due, novas)})
            tx.note("instance", due.uuid, due.choice.why if due.choice else {"reason": due.refusal})


def _compared(case: _Case, novas: tuple[str, str] | None) -> Json:
    ours = case.choice
    hosts = {"nova": novas[1] if novas else None, "moorage": ours.host.host if ours else None}
    if ours is None:
        difference = novas and f"moorage refuses: {case.refusal}"
    elif novas is None:
        difference = "Nova claimed nothing, or the instance was deleted at once"
    elif (weight := ours.weights.get(novas[0])) is None:
        difference = (
            f"{novas[1]} is not among moorage's best of {ours.why['candidates']} candidates"
        )
    elif abs(weight - ours.why["weight"]) > _EQUAL_WITHIN:
        difference = f"moorage weighs {novas[1]} {ours.why['weight'] - weight:.6f} below its choice"
    else:
        difference = None
    return hosts | {"difference": difference}
