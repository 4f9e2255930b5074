"""Shadow mode: decides Nova's requests too, and compares. It never claims or replies."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence

from moorage.db.store import Store
from moorage.openstack.nova.agreement import KIND
from moorage.openstack.nova.ranking import Choice
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.openstack.nova.spec import read_spec
from moorage.records import Json
from moorage_rpc.exceptions import MoorageError

_CHECK_AFTER_SECONDS = (0.5, 1.5, 4.0, 10.0, 30.0)
_EQUAL_WITHIN = 1e-6


@dataclasses.dataclass
class _Pending:
    """An instance for which Nova's own choice has not appeared in Placement yet."""

    uuid: str
    request_id: str | None
    choice: Choice | None
    refusal: str | None
    source: str | None  # the host that it is leaving, if it moves
    check_times: list[float]
    later: list[str]  # the instances after it in its request


class Shadow:
    """Decides each request in a dry run, and later compares the result with Nova's claim."""

    def __init__(self, scheduler: NovaScheduler, store: Store) -> None:
        self._scheduler, self._store = scheduler, store
        self._pending: list[_Pending] = []

    def add_request(self, arguments: Json, request_id: str | None) -> None:
        uuids, state = arguments.get("instance_uuids") or [], self._scheduler.state
        state.refresh()  # Nova reads its hosts anew for each request
        choices: Sequence[Choice | None] = [None] * len(uuids)
        refusal, sources = None, self._hosts_of(uuids)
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
            times = [time.monotonic() + seconds for seconds in _CHECK_AFTER_SECONDS]
            source, later = sources.get(uuid), uuids[number:]
            self._pending.append(_Pending(uuid, request_id, choice, refusal, source, times, later))

    def _hosts_of(self, uuids: list[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for cell in self._scheduler.state.cells.values():
            with contextlib.suppress(MoorageError):
                rows = () if cell.problem else cell.database.instances(uuids)
                found |= {row.uuid: row.host for row in rows}
        return found

    def compare_next(self) -> None:
        """Compares at most one instance that is due, so that new requests never wait long."""
        due = min(self._pending, key=lambda case: case.check_times[0], default=None)
        if due is None or due.check_times[0] > time.monotonic():
            return
        del due.check_times[0]
        self._pending.remove(due)
        novas = self._novas_choice(due)
        has_moved = novas is not None and novas[1] != due.source
        if has_moved or not due.check_times:
            # A move that both refuse leaves the instance's allocation where it was.
            self._record(due, novas if has_moved or due.choice else None)
        else:
            self._pending.append(due)

    def _novas_choice(self, case: _Pending) -> tuple[str, str] | None:
        """Returns the node uuid and host that Nova claimed, preferring one it is not leaving."""
        allocated = self._scheduler.api().allocations(case.uuid)["allocations"]
        nodes = filter(None, map(self._scheduler.state.nodes.get, allocated))
        places = [(node.uuid, node.host) for node in nodes]
        return min(places, key=lambda place: place[1] == case.source, default=None)

    def _record(self, case: _Pending, novas: tuple[str, str] | None) -> None:
        compared = _compared(case, novas)
        if case.choice and novas and novas[0] != case.choice.node.uuid:
            # From here on the two were deciding on different clouds, even after a mere tie.
            self._pending = [each for each in self._pending if each.uuid not in case.later]
        why = case.choice.why if case.choice else {"reason": case.refusal}
        with self._store.writing(must_win=True) as tx:
            tx.request_id = case.request_id
            tx.note(KIND, KIND, {"instance_uuid": case.uuid, **compared})
            tx.note("instance", case.uuid, why)


def _compared(case: _Pending, novas: tuple[str, str] | None) -> Json:
    ours = case.choice
    hosts = {"nova": novas[1] if novas else None, "moorage": ours.node.host if ours else None}
    if ours is None:
        difference = novas and f"moorage refuses: {case.refusal}"
    elif novas is None:
        difference = "Nova claimed nothing, or the instance was deleted at once"
    elif (shares := ours.rivals and ours.rivals.shares_of(novas[0])) is None:
        count = ours.why["candidates"]
        difference = f"{novas[1]} is not among moorage's {count} candidates"
    elif abs((weight := sum(shares.values())) - ours.why["weight"]) > _EQUAL_WITHIN:
        difference = f"moorage weighs {novas[1]} {ours.why['weight'] - weight:.6f} below its choice"
    else:
        difference = None
    return hosts | {"difference": difference}
