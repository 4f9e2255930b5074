"""Makes planned moves through Neutron. Each move is a task, whose state records its progress."""

from collections.abc import Collection, Sequence

from oslo_log import log

from moorage.agents.records import Agent
from moorage.db.transaction import Transaction
from moorage.openstack.neutron.admin_state import AdminStates
from moorage.openstack.neutron.api import Hosting, NeutronApi
from moorage.openstack.neutron.mirror import Mirror
from moorage.openstack.neutron.move_steps import MoveSteps, Progress
from moorage.openstack.neutron.refresh import BindingRefresh, Slow
from moorage.queues.queues import Queues, Run, Steps
from moorage.queues.records import Done, Job, Keep, Outcome, Task, Wait
from moorage.records import Json, parse, plain
from moorage.routers.bindings import DRAIN, FAILOVER
from moorage.routers.records import Move
from moorage_rpc.exceptions import RouterNotFound

LOG = log.getLogger(__name__)

_TASK = "Move"
_MOVES_WAIT = Wait("its moves through Neutron; see the queues move/ROUTER", 2.0, signal=_TASK)
_REST_SECONDS = 10.0
_LONG_REST_SECONDS = 600.0  # after a move that cut the router's traffic for nothing


class NeutronMover:
    """See `routers.movers.Mover`.

    A move that has failed rests: its task stays for a while, takes no slot, and keeps its router
    out of plans.
    """

    def __init__(self, api: NeutronApi, mirror: Mirror, queues: Queues, limit: int) -> None:
        self._api, self._mirror, self._queues, self._limit = api, mirror, queues, limit
        tasks = queues.records
        self._of_router = tasks.index(lambda task: task.target if task.type == _TASK else None)
        self._for_queue = tasks.index(lambda t: t.job.payload["for"] if t.type == _TASK else None)
        self._under_way = tasks.index(
            lambda t: (t.type == _TASK and "is_resting" not in t.state) or None
        )
        self._waiting = tasks.index(lambda t: t.signal if t.waiting_for else None)
        self.bindings = BindingRefresh(api, mirror, queues, self._moving)
        self.admin_states = AdminStates(api, mirror, queues, self.bindings, self._wake)
        # The router may have no agent meanwhile, so the wait stays short.
        queues.register(_TASK, self._move, wait=lambda failures: min(failures, 5.0))
        mirror.agents.on_change(self._end_rests_if_dead)

    def refresh(self, run: Run, hosts: Collection[str]) -> Slow:
        if not run.task.state:
            for host in hosts:
                yield from self.bindings.of_host(run, host)
            if len(hosts) == 1:
                yield from self.bindings.of_replicas(run, *hosts)
            self._save(run, {"has_looked": True})

    def is_free(self, router_id: str) -> bool:
        return not self._of_router[router_id]

    def free_slots(self, run: Run) -> int:
        """Counts free slots. A failing move keeps its slot, so a sick API unbinds no more."""
        if run.task.target in self.admin_states.unsent_hosts():  # Neutron would refuse routers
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
        is_busy = is_touched or self.has_moves(run.task.queue) or not self.free_slots(run)
        return _MOVES_WAIT if is_busy else None

    def finish_drain(self, run: Run, host: str) -> Steps:
        """Disables the empty agent, and reads it again: Neutron may just have given it a router."""
        yield from self.bindings.of_host(run, host)
        if self._mirror.routers.bindings.on_host[host] or self.unfinished(run):
            return Keep()
        if (agent := self._mirror.agent(host)) and agent.enabled_in_neutron:
            self.admin_states.set(run.tx, agent, False)
            return Keep()
        return Done()

    def _moving(self) -> set[str]:
        return {task.target for task in self._under_way[True]}

    def _move(self, run: Run) -> Steps:
        order = run.task.job.payload
        steps = MoveSteps(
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
            move = steps.move_replica if order["ha"] else steps.move_plain_router
            reached = yield from move()
        except RouterNotFound:
            self._mirror.drop_router(run.tx, run.task.target)
            reached = None
        self._wake(run.tx)
        if isinstance(reached, dict):
            return self._end(run.tx, steps, reached)
        return reached or Done()

    def _end(self, tx: Transaction, steps: MoveSteps, hosting: Hosting) -> Outcome:
        (router_id, source, _), before = steps.move, steps.progress.before or ()
        left = source if source in before and source not in hosting else None
        gained = next((host for host in hosting if host not in before), None)
        self._mirror.confirm(tx, router_id, hosting)
        if left or gained:
            self._announce(tx, Move(router_id, left, gained), steps.reason)
        has_moved = left if source else gained
        if has_moved or steps.progress.is_resting or not steps.is_wanted():
            return Done()
        why = "; ".join(steps.refusals) or "Neutron or the agents changed meanwhile"
        LOG.warning("The router %s has not moved: %s", router_id, why)
        tx.note(
            "router", router_id, {"from": source, "to": source, "reason": f"{steps.reason}: {why}"}
        )
        was_harmed = steps.progress.was_cut and self._mirror.runs_routers(source)
        # After the rest it reads the hosts again: a removal that timed out may take effect late.
        return Wait(
            f"the end of its rest after a failed move: {why}",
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
        """Wakes the tasks that wait for moves. Failovers go first, since their routers are down."""
        for task in sorted(self._waiting[_TASK], key=_is_failover, reverse=True):
            self._queues.wake(tx, task.id)

    def _end_rests_if_dead(self, tx: Transaction, old: Agent | None, new: Agent) -> None:
        if old and old.alive and not new.alive:
            for binding in self._mirror.routers.bindings.on_host[new.host]:
                if (task := self._of_router.one(binding.router_id)) and "is_resting" in task.state:
                    self._queues.wake(tx, task.id)


def _is_failover(task: Task) -> bool:
    return task.queue.startswith(f"{FAILOVER}/")
