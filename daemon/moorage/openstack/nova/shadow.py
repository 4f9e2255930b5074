"""Shadow mode: decides Nova's requests too, and compares. It never claims or replies."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence

from oslo_log import log

from moorage.openstack.nova.agreement import KIND, Recent
from moorage.openstack.nova.ranking import Choice
from moorage.openstack.nova.recorder import Recorder, facts_of, reason_of
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.openstack.nova.spec import NovaSpec, parse_spec
from moorage.records import Json
from moorage_rpc.exceptions import MoorageError

LOG = log.getLogger(__name__)

_CHECK_AFTER_SECONDS = (0.5, 1.5, 4.0, 10.0, 30.0)
_EQUAL_WITHIN = 1e-6


@dataclasses.dataclass
class _Pending:
    """An instance for which Nova's own choice has not appeared in Placement yet."""

    uuid: str
    facts: Json  # about its request
    choice: Choice | None
    refusal: str | None
    source: str | None  # the host that it is leaving, if it moves
    check_times: list[float]
    later: list[str]  # the instances after it in its request


class Shadow:
    """Decides each request in a dry run, and later compares the result with Nova's claim."""

    def __init__(self, scheduler: NovaScheduler, recorder: Recorder, recent: Recent) -> None:
        self._scheduler, self._recorder, self._recent = scheduler, recorder, recent
        self._pending: list[_Pending] = []

    def add_request(self, arguments: Json, request_id: str | None) -> None:
        uuids, state = arguments.get("instance_uuids") or [], self._scheduler.state
        state.refresh()  # Nova reads its hosts anew for each request
        choices: Sequence[Choice | None] = [None] * len(uuids)
        refusal, sources = None, self._hosts_of(uuids)
        spec: NovaSpec | None = None
        try:
            spec = parse_spec(arguments.get("spec_obj"))
            if spec.is_rebuild:
                return  # it leaves no trace in Placement to compare with
            selection = self._scheduler.selection(spec, request_id)
            selection.dry_run(uuids)
            choices = selection.choices
        except Exception as error:  # a serving daemon would refuse the request too
            if not isinstance(error, MoorageError):
                LOG.exception("%s Failed to decide on %s", request_id, ", ".join(uuids))
            refusal = reason_of(error)
        facts = facts_of(spec, request_id)
        for number, (uuid, choice) in enumerate(zip(uuids, choices, strict=True), 1):
            times = [time.monotonic() + seconds for seconds in _CHECK_AFTER_SECONDS]
            source, later = sources.get(uuid), uuids[number:]
            self._pending.append(_Pending(uuid, facts, choice, refusal, source, times, later))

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
        mark = {"shadow": True, "nova": compared["nova"]}
        self._recorder.note(KIND, KIND, case.facts | {"instance_uuid": case.uuid} | compared)
        self._recorder.note_decision(case.uuid, case.facts, why | mark)
        self._recent.add(agrees=not compared["difference"])
        if difference := compared["difference"]:
            LOG.info("%s Differs on %s: %s", case.facts["request_id"], case.uuid, difference)


def _compared(case: _Pending, novas: tuple[str, str] | None) -> Json:
    ours = case.choice
    hosts = {"nova": novas[1] if novas else None, "moorage": ours.node.host if ours else None}
    weigher = None
    if ours is None:
        difference = novas and f"moorage refuses: {case.refusal}"
    elif novas is None:
        difference = "Nova claimed nothing, or the instance was deleted at once"
    elif (shares := ours.rivals and ours.rivals.shares_of(novas[0])) is None:
        count = ours.why["candidates"]
        difference = f"{novas[1]} is not among moorage's {count} candidates"
    elif abs(gap := ours.why["weight"] - sum(shares.values())) > _EQUAL_WITHIN:
        # With `host_subset_size`, moorage's own choice may be the lighter one.
        leads = {name: ours.why["weighers"].get(name, 0) - share for name, share in shares.items()}
        weigher = max(leads, key=lambda name: leads[name] * gap)
        difference = (
            f"moorage weighs {novas[1]} {abs(gap):.6f} {'below' if gap > 0 else 'above'} its "
            f"choice; {weigher} accounts for {abs(leads[weigher]):.6f}"
        )
    else:
        difference = None
    return hosts | {"difference": difference, "weigher": weigher}
