"""Makes planned moves through Neutron. Each is a task, and that task is its journal."""

from collections.abc import Collection, Sequence

from oslo_log import log

from moorage.agents.records import Agent
from moorage.db.transaction import Transaction
from moorage.openstack.neutron.admin_state import Switch
from moorage.openstack.neutron.api import Hosting, NeutronApi
from moorage.openstack.neutron.mirror import Mirror
from moorage.openstack.neutron.move_steps import Progress, Trip
from moorage.openstack.neutron.refresh import Slow, Survey
from moorage.queues.records import Done, Job, Keep, Outcome, Task, Wait
from moorage.queues.room import Queues, Run, Steps
from moorage.records import Json, parse, plain
from moorage.routers.bindings import DRAIN, FAILOVER
from moorage.routers.records import Move
from moorage_rpc.exceptions import RouterNotFound

LOG = log.getLogger(__name__)

_TASK = "Move"
_BUSY = Wait("its moves through Neutron; see the queues move/ROUTER", 2.0)
_REST_SECONDS = 10.0
_LONG_REST_SECONDS = 600.0  # after a move that cut the router's traffic for nothing


class NeutronMover:
    """See `routers.movers.Mover`.

    A move that came to nothing rests: it stays listed for a while, takes no place, and keeps its
    router out of plans.
    """

    def __init__(self, api: NeutronApi, mirror: Mirror, queues: Queues, limit: int) -> None:
        self._api, self._mirror, self._queues, self._limit = api, mirror, queues, limit
        tasks = queues.records
        self._of_router = tasks.index(lambda task: task.target if task.type == _TASK else None)
        self._for_queue = tasks.index(lambda t: t.job.payload["for"] if t.type == _TASK else None)
        self._under_way = tasks.index(
            lambda t: (t.type == _TASK and "is_resting" not in t.state) or None
        )
        self._waiting = tasks.index(lambda task: task.waiting_for == _BUSY.reason or None)
        self.survey = Survey(api, mirror, queues, self._moving)
        self.switch = Switch(api, mirror, queues, self.survey, self._wake)
        # The router may have no agent meanwhile, so the wait stays short.
        queues.register(_TASK, self._move, wait=lambda failures: min(failures, 5.0))
        mirror.agents.on_change(self._end_rests_if_dead)

    def refresh(self, run: Run, hosts: Collection[str]) -> Slow:
        if not run.task.state:
            for host in hosts:
                yield from self.survey.of_host(run, host)
            if len(hosts) == 1:
                yield from self.survey.of_replicas(run, *hosts)
            self._save(run, {"has_looked": True})

    def is_free(self, router_id: str) -> bool:
        return not self._of_router[router_id]

    def free_slots(self, run: Run) -> int:
        """A move that keeps failing keeps its place, so that a sick API unbinds no more routers."""
        if run.task.target in self.switch.untold():  # it would refuse what a restore brings
            return 0
        taken = list(self._under_way[True])
        if _is_failover(run.task):  # a stuck replica is no reason to leave other routers down
            taken = [
                t for t in taken if not (t.job.payload["ha"] and (t.failures or t.waiting_for))
            ]
        return max(0, self._limit - len(taken))

    def start(self, run: Run, moves: Sequence[Move], reason: str) -> None:
        for router_id, source, target in moves:
            if not self.is_free(router_id):  # the plan has it twice; the next one will follow up
                continue
            order: Json = {"from": source, "to": target, "reason": reason, "for": run.task.queue}
            order["ha"] = self._mirror.routers.get(router_id).ha
            self._queues.add_last(run.tx, f"move/{router_id}", Job(_TASK, router_id, order))
            hosting = self._mirror.hosting(router_id) | ({target: None} if target else {})
            hosting.pop(source or "", None)
            self._mirror.bind(run.tx, router_id, hosting)

    def has_moves(self, queue: str) -> bool:
        return bool(self._for_queue[queue])

    def unfinished(self, run: Run) -> Wait | None:
        # Another task's move may yet end on this one's host.
        orders = [task.job.payload for task in self._under_way[True]]
        is_touched = any(run.task.target in (order["from"], order["to"]) for order in orders)
        return (
            _BUSY
            if is_touched or self.has_moves(run.task.queue) or not self.free_slots(run)
            else None
        )

    def finish_drain(self, run: Run, host: str) -> Steps:
        """Neutron may have given it routers up to the moment at which it was disabled."""
        yield from self.survey.of_host(run, host)
        if self._mirror.routers.bindings.on_host[host] or self.unfinished(run):
            return Keep()
        if (agent := self._mirror.agent(host)) and agent.enabled_in_neutron:
            self.switch.set(run.tx, agent, False)
            return Keep()
        return Done()

    def _moving(self) -> set[str]:
        return {task.target for task in self._under_way[True]}

    def _move(self, run: Run) -> Steps:
        order = run.task.job.payload
        trip = Trip(
            self._api,
            self._mirror,
            Move(run.task.target, order["from"], order["to"]),
            order["reason"],
            parse(run.task.state, Progress),
            lambda progress: self._save(run, plain(progress)),
        )
        reached: Hosting | Wait | None
        try:
            self._mirror.routers.get(run.task.target)
            reached = yield from (trip.of_replica() if order["ha"] else trip.of_plain_router())
        except RouterNotFound:
            self._mirror.drop_router(run.tx, run.task.target)
            reached = None
        self._wake(run.tx)
        if isinstance(reached, dict):
            return self._end(run.tx, trip, reached)
        return reached or Done()

    def _end(self, tx: Transaction, trip: Trip, hosting: Hosting) -> Outcome:
        (router_id, source, _), before = trip.move, trip.progress.before or ()
        left = source if source in before and source not in hosting else None
        gained = next((host for host in hosting if host not in before), None)
        self._mirror.confirm(tx, router_id, hosting)
        if left or gained:
            self._announce(tx, Move(router_id, left, gained), trip.reason)
        has_moved = left if source else gained
        if has_moved or trip.progress.is_resting or not trip.is_wanted():
            return Done()
        why = "; ".join(trip.refusals) or "Neutron or the agents changed meanwhile"
        LOG.warning("The router %s has not moved: %s", router_id, why)
        tx.note(
            "router", router_id, {"from": source, "to": source, "reason": f"{trip.reason}: {why}"}
        )
        was_harmed = trip.progress.was_cut and self._mirror.runs_routers(source)
        # After its rest it looks once more, since a removal that timed out may have landed late.
        return Wait(
            f"the end of a rest, since it did not move: {why}",
            _LONG_REST_SECONDS if was_harmed else _REST_SECONDS,
            plain(Progress(tuple(hosting), is_resting=True)),
        )

    def _announce(self, tx: Transaction, move: Move, reason: str) -> None:
        router_id, source, target = move
        for event, host in (("router.unbound", source), ("router.bound", target)):
            if host:
                tx.notify(event, {"router_id": router_id, "host": host, "reason": reason})
        if target:
            self._mirror.note_arrival(tx, router_id, target)
        if source and reason in (FAILOVER, DRAIN):
            self._mirror.note_departure(tx, router_id, source, target)
        tx.note("router", router_id, {"from": source, "to": target, "reason": reason})

    def _save(self, run: Run, state: Json) -> None:
        run.task = run.tx.update(self._queues.records, run.task, state=state)

    def _wake(self, tx: Transaction) -> None:
        """Failovers first, since their routers are down."""
        for task in sorted(self._waiting[True], key=_is_failover, reverse=True):
            self._queues.wake(tx, task.id)

    def _end_rests_if_dead(self, tx: Transaction, old: Agent | None, new: Agent) -> None:
        if old and old.alive and not new.alive:
            for binding in self._mirror.routers.bindings.on_host[new.host]:
                if (task := self._of_router.one(binding.router_id)) and "is_resting" in task.state:
                    self._queues.wake(tx, task.id)


def _is_failover(task: Task) -> bool:
    return task.queue.startswith(f"{FAILOVER}/")
