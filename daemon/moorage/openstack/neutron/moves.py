"""Makes planned moves through Neutron. Each is a task, and that task is its journal."""

from collections.abc import Collection, Generator, Sequence
from typing import Any

from oslo_log import log

from moorage.agents.records import L3
from moorage.db.transaction import Transaction
from moorage.openstack.neutron.api import Hosting, NeutronApi
from moorage.openstack.neutron.mirror import Mirror
from moorage.openstack.neutron.survey import Slow, Survey
from moorage.openstack.neutron.switch import Switch
from moorage.openstack.neutron.trip import Trip
from moorage.queues.records import Done, Job, Keep, Outcome, Task, Wait
from moorage.queues.room import Queues, Run, Steps, Work
from moorage.routers.bindings import DRAIN, FAILOVER
from moorage.routers.records import Move
from moorage_rpc.exceptions import RouterNotFound

LOG = log.getLogger(__name__)

_TASK = "Move"
_BUSY = Wait("the calls to Neutron that are under way", 2.0)
_REST_SECONDS = 10.0
_LONG_REST_SECONDS = 600.0  # after a move that cut the router's traffic for nothing


class NeutronMover:
    """See `routers.movers.Mover`."""

    def __init__(self, api: NeutronApi, mirror: Mirror, queues: Queues, limit: int) -> None:
        self._api, self._mirror, self._queues, self._limit = api, mirror, queues, limit
        tasks = queues.records
        self._of_router = tasks.index(lambda task: task.target if task.type == _TASK else None)
        self._under_way = tasks.index(lambda t: (t.type == _TASK and not _is_resting(t)) or None)
        self._waiting = tasks.index(lambda task: task.waiting_for == _BUSY.reason or None)
        self.survey = Survey(api, mirror, queues, self._moving)
        self.switch = Switch(api, mirror, queues, self._wake)
        # The router may have no agent meanwhile, so the wait stays short.
        queues.register(_TASK, self._move, wait=lambda failures: min(failures, 5.0))

    def look(self, run: Run, hosts: Collection[str]) -> Slow:
        if not run.task.state:
            for host in hosts:
                yield from self.survey.of_host(run, host)
            if len(hosts) == 1:
                yield from self.survey.of_replicas(run, *hosts)
            self._remember(run, has_looked=True)

    def is_free(self, router_id: str) -> bool:
        return not self._of_router[router_id]

    def room(self, run: Run) -> int:
        """A move that keeps failing keeps its place, so that a sick API unbinds no more routers."""
        if run.task.target in self.switch.untold():  # it would refuse what a restore brings
            return 0
        return max(0, self._limit - len(self._under_way[True]))

    def start(self, run: Run, moves: Sequence[Move], reason: str) -> None:
        for router_id, source, target in moves:
            if not self.is_free(router_id):  # the plan has it twice; the next one will follow up
                continue
            order = {"from": source, "to": target, "reason": reason, "for": run.task.queue}
            self._queues.add_last(run.tx, f"move/{router_id}", Job(_TASK, router_id, order))
            hosting = self._mirror.hosting(router_id) | ({target: None} if target else {})
            hosting.pop(source or "", None)
            self._mirror.bind(run.tx, router_id, hosting)

    def unfinished(self, run: Run) -> Wait | None:
        has_own = any(each.job.payload["for"] == run.task.queue for each in self._under_way[True])
        return _BUSY if has_own or not self.room(run) else None

    def retire(self, run: Run, host: str) -> Steps:
        """Neutron may have given it routers up to the moment at which it was disabled."""
        yield from self.survey.of_host(run, host)
        if self._mirror.routers.bindings.on_host[host]:
            return Keep()
        if (agent := self._mirror.agent(host)) and agent.enabled_in_neutron:
            self.switch.set(run.tx, agent, False)
            return Keep()
        return Done()

    def _moving(self) -> set[str]:
        return {task.target for task in self._under_way[True]}

    def _move(self, run: Run) -> Steps:
        order = run.task.job.payload
        move = Move(run.task.target, order["from"], order["to"])
        trip = Trip(self._api.about(run.task.request_id), self._mirror, move, order["reason"])
        try:
            if self._mirror.routers.get(move.router_id).ha:
                reached = yield from self._move_replica(run, trip, move)
            else:
                # After a rest it only looks: a removal that timed out may have landed late.
                reached = yield from trip.rescue() if _is_resting(run.task) else trip.shift()
        except RouterNotFound:
            self._mirror.drop_router(run.tx, move.router_id)
            self._wake(run.tx)
            return Done()
        return reached if isinstance(reached, Wait) else self._end(run, trip, move, reached)

    def _move_replica(
        self, run: Run, trip: Trip, move: Move
    ) -> Generator[Work, Any, Hosting | Wait]:
        """Adds first. The old replica goes only while another one is live."""
        hosting = yield from trip.read()
        if "before" not in run.task.state:
            self._remember(run, before=list(hosting))
        before = set(run.task.state["before"])
        is_gone = move.source is not None and move.source not in hosting
        if _is_resting(run.task) or is_gone:
            return hosting
        if move.target and move.target not in before and not hosting.keys() - before:
            if trip.is_wanted():
                hosting = yield from trip.add_replica(hosting)
            if not hosting.keys() - before:
                return hosting
        live = {host for host in hosting if self._mirror.runs_routers(host)}
        if move.source is None or not live - {move.source}:
            return hosting
        if live & before == {move.source} and not run.task.state.get("has_settled"):
            # Neutron does not say when a replica runs, so its agent gets time, and must stay heard.
            seconds = self._mirror.agents.down_time[L3] / 2
            state = run.task.state | {"has_settled": True}
            return Wait(
                "the new replica to start, since the old is the last live one", seconds, state
            )
        return (yield from trip.remove_replica())

    def _end(self, run: Run, trip: Trip, move: Move, hosting: Hosting) -> Outcome:
        tx, (router_id, source, target) = run.tx, move
        self._mirror.confirm(tx, router_id, hosting)
        self._wake(tx)
        before = run.task.state.get("before", [source])
        reason = run.task.job.payload["reason"]
        gained = [host for host in hosting if host not in before]
        has_left = source in before and source is not None and source not in hosting
        if has_left or gained:
            actual = Move(router_id, source if has_left else None, next(iter(gained), None))
            self._announce(tx, actual, reason)
        if _is_resting(run.task) or (source not in hosting if source else target in hosting):
            return Done()
        if not trip.is_wanted():
            return Done()
        why = "; ".join(trip.refusals) or "Neutron or the agents changed meanwhile"
        LOG.warning("The router %s has not moved: %s", router_id, why)
        tx.note("router", router_id, {"from": source, "to": source, "reason": f"{reason}: {why}"})
        seconds = _LONG_REST_SECONDS if trip.was_put_back else _REST_SECONDS
        state = {"is_resting": True, "before": list(hosting)}
        return Wait(f"the end of a rest, since it did not move: {why}", seconds, state)

    def _announce(self, tx: Transaction, move: Move, reason: str) -> None:
        router_id, source, target = move
        for event, host in (("router.unbound", source), ("router.bound", target)):
            if host:
                tx.notify(event, {"router_id": router_id, "host": host, "reason": reason})
        if source and reason in (FAILOVER, DRAIN):
            self._mirror.note_departure(tx, router_id, source, target)
        tx.note("router", router_id, {"from": source, "to": target, "reason": reason})

    def _remember(self, run: Run, **facts: Any) -> None:
        run.task = run.tx.update(self._queues.records, run.task, state=run.task.state | facts)

    def _wake(self, tx: Transaction) -> None:
        """Failovers first, since their routers are down."""
        for task in sorted(self._waiting[True], key=lambda t: not t.queue.startswith(FAILOVER)):
            self._queues.wake(tx, task.id)


def _is_resting(task: Task) -> bool:
    """A move that came to nothing stays listed for a while, and keeps its router out of plans."""
    return "is_resting" in task.state
