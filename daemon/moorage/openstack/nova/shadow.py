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
    later: list[str]  # the instances after it in its request


class Shadow:
    def __init__(self, scheduler: NovaScheduler, store: Store) -> None:
        self._scheduler, self._store = scheduler, store
        self._cases: list[_Case] = []

    def add_request(self, arguments: Json, request_id: str | None) -> None:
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
        for number, (uuid, choice) in enumerate(zip(uuids, choices, strict=True), 1):
            looks = [time.monotonic() + seconds for seconds in _LOOK_AFTER_SECONDS]
            source, later = sources.get(uuid), uuids[number:]
            self._cases.append(_Case(uuid, request_id, choice, refusal, source, looks, later))

    def compare_next(self) -> None:
        """Settles one case that is due, so that new requests are never kept waiting for long."""
        due = min(self._cases, key=lambda case: case.looks[0], default=None)
        if due is None or due.looks[0] > time.monotonic():
            return
        del due.looks[0]
        self._cases.remove(due)
        novas = self._novas_choice(due)
        has_moved = novas is not None and novas[1] != due.source
        if has_moved or not due.looks:
            # A move that both refuse leaves the instance's allocation where it was.
            self._settle(due, novas if has_moved or due.choice else None)
        else:
            self._cases.append(due)

    def _novas_choice(self, case: _Case) -> tuple[str, str] | None:
        """The node's uuid and its host. An evacuated instance holds its old host too."""
        held = self._scheduler.api().allocations(case.uuid)["allocations"]
        nodes = filter(None, map(self._scheduler.state.nodes.get, held))
        places = [(node.uuid, node.host_id.partition("\t")[0]) for node in nodes]
        return min(places, key=lambda place: place[1] == case.source, default=None)

    def _settle(self, case: _Case, novas: tuple[str, str] | None) -> None:
        compared = _compared(case, novas)
        if case.choice and novas and novas[0] != case.choice.node.uuid:
            # From here on the two were deciding on different clouds, even after a mere tie.
            self._cases = [each for each in self._cases if each.uuid not in case.later]
        why = case.choice.why if case.choice else {"reason": case.refusal}
        with self._store.writing() as tx:
            tx.request_id = case.request_id
            tx.note(KIND, KIND, {"instance_uuid": case.uuid, **compared})
            tx.note("instance", case.uuid, why)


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
