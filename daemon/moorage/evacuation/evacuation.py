"""Rebuilds the instances of a dead host, unless there is any reason to doubt that it should."""

import functools
from collections.abc import Collection

from oslo_config import cfg

from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.evacuation.watch import Watch, braked_hosts
from moorage.failover.fence import BEFORE_EVACUATION, Fence
from moorage.failover.holds import Announcer, Cause, Hold
from moorage.failover.pause import PAUSED, SKIPPED, Pause
from moorage.planning.goals import Goal, Proposal
from moorage.plans.backend import Order
from moorage.plans.records import Step
from moorage.plans.steps import Steps
from moorage.queues import queues
from moorage.queues.records import PROGRESS, Done, Job, Outcome, Task, Wait

_TASK = "Evacuation"
_PREFIX = "evacuation/"
_PLANNING_SECONDS = 5.0  # at most, since the instances are down meanwhile
_RETRY_SECONDS = 30.0  # at most, and no longer than the down time
_REFUSED_SECONDS = 1.0

_OBSERVING = Hold(Cause.OBSERVE, "mode = act; it only observes, and would fence the host now")
_NO_HOOK = Hold(Cause.FENCE, "a global hook with beforeEvacuation, to switch the host off")
_OFF = Hold(Cause.OFF, "an operator, since [evacuation] mode = off")


class Evacuation:
    """Runs one task for each dead host that has instances. A mode may replace `watch`."""

    def __init__(
        self,
        store: Store,
        conf: cfg.ConfigOpts,
        watch: Watch,
        steps: Steps,
        tasks: queues.Queues,
        pause: Pause,
        fence: Fence,
    ) -> None:
        self.watch, self._store, self._steps, self._queues = watch, store, steps, tasks
        self._pause, self._fence, self._announcer = pause, fence, Announcer("evacuation")
        self.mode: str = conf.evacuation.mode
        self._max_down_fraction: float = conf.evacuation.max_down_fraction
        self._seconds = min(conf.moves.planning_time, _PLANNING_SECONDS)
        self._tasks = tasks.records.index(lambda task: task.type == _TASK or None)
        tasks.register(_TASK, self._evacuate, on_skip=lambda tx, task: pause.skip(tx, task.queue))
        steps.on_end(self._note_end)

    def check(self, tx: Transaction) -> None:
        """Keeps one task for each dead host, and wakes those whose hold has ended."""
        dead = set() if self.mode == "off" else set(self.watch.dead_hosts())
        self._queues.remove(tx, [task for task in self._tasks[True] if task.target not in dead])
        self._clean_up(tx, dead)
        due = sorted(host for host in dead if not self._pause.is_skipped(_PREFIX + host))
        held: dict[Hold, list[str]] = {}
        for host, hold in self._holds(tx, due, dead).items():
            task = self._task_of(host) or self._queues.add_last(
                tx, _PREFIX + host, Job(_TASK, host)
            )
            last = Hold.of(task)
            if not hold and last and last.cause == Cause.NO_TARGET:  # it tries again by itself
                hold = last
            if hold != last:
                self._queues.wake(tx, task.id)
            if hold := hold or _hold_of_failure(task):
                held.setdefault(hold, []).append(host)
        if skipped := sorted(dead.difference(due)):
            held[SKIPPED] = skipped
        self._announcer.announce(tx, held)

    def holds(self) -> dict[str, Hold | None]:
        """Returns each dead host that has instances, with why they stay. Any daemon may call it."""
        return {host: self._stored_hold(host) for host in sorted(self.watch.dead_hosts())}

    def _stored_hold(self, host: str) -> Hold | None:
        if self.mode == "off":
            return _OFF
        if self._pause.is_skipped(_PREFIX + host):
            return SKIPPED
        task = self._task_of(host)
        return (_hold_of_failure(task) or Hold.of(task)) if task else None

    def _task_of(self, host: str) -> Task | None:
        return self._queues.find(_PREFIX + host, Job(_TASK, host))

    def _clean_up(self, tx: Transaction, dead: Collection[str]) -> None:
        """Forgets the steps and the skips of the hosts that are back, or empty."""
        for owner in self._steps.owners() | self._pause.skipped():
            if owner.startswith(_PREFIX) and owner.removeprefix(_PREFIX) not in dead:
                self._steps.delete(tx, owner, "waiting", "done", "failed", "refused")
                if self._pause.is_skipped(owner):
                    self._pause.end_skip(tx, owner)

    def _holds(
        self, tx: Transaction, hosts: list[str], dead: Collection[str]
    ) -> dict[str, Hold | None]:
        if not hosts:
            return {}
        braked = braked_hosts(self.watch.standings(), dead, self._max_down_fraction)

        def brake(host: str) -> Hold | None:
            if host not in braked:
                return None
            many = f"more than {self._max_down_fraction:.0%} of the open hosts in {braked[host]}"
            return Hold(Cause.BRAKE, f"the brake: {many} look dead, or are fenced")

        paused, last = PAUSED if self._pause.current() else None, self._hold_of_mode_or_fence()
        return {
            host: self.watch.doubt(host, tx.now) or paused or brake(host) or last for host in hosts
        }

    def _hold_of_mode_or_fence(self) -> Hold | None:
        if self.mode == "observe":
            return _OBSERVING
        if obstacle := self._fence.obstacle(BEFORE_EVACUATION):
            return Hold(Cause.FENCE, obstacle)
        return None if self._fence.has_hook(BEFORE_EVACUATION) else _NO_HOOK

    def _evacuate(self, run: queues.Run) -> queues.Steps:
        """Finds targets, fences the host, and begins the moves. It checks the holds before each."""
        host = run.task.target
        fence = {key: run.task.state.get(key, 0.0) for key in ("fenced_at", "heard_at")}
        proposal, is_inspected = None, False
        while self.mode != "off" and host in (dead := self.watch.dead_hosts()):
            if hold := self._holds(run.tx, [host], dead)[host]:
                return hold.wait(fence)
            heard_at = self.watch.last_heard(host)
            is_recent = run.tx.now - fence["fenced_at"] < self.watch.down_time
            if proposal is None:
                proposal = yield functools.partial(self._steps.backend.propose, self._order(run))
            elif not proposal.moves:  # so the host is not fenced: its instances may still run
                return self._wait_for_targets(run, proposal, fence)
            elif is_recent and heard_at == fence["heard_at"]:
                return self._begin(run, proposal, fence)
            elif not is_inspected:
                yield from self._fence.inspect(run)
                is_inspected = True
            else:
                yield from self._fence.fence(run, BEFORE_EVACUATION, self.watch.describe(host))
                fence = {"fenced_at": run.tx.now, "heard_at": heard_at}
                run.tx.notify("host.fenced", {"host": host})
                yield from self.watch.mark_fenced(run, host)
        return Done()

    def _order(self, run: queues.Run) -> Order:
        goal, tried = Goal("drain", hosts=(run.task.target,)), self._steps.tried(run.task.queue)
        return Order(goal, self._seconds, tried, True, run.tx.now - self._retry_seconds)

    def _begin(self, run: queues.Run, proposal: Proposal, state: dict[str, float]) -> Outcome:
        steps, queue = self._steps, run.task.queue
        steps.add(run.tx, queue, proposal, fenced_at=state["fenced_at"])
        why = f"{run.task.target} is dead, and has been fenced"
        # A list, so that a refusal stops none of the others.
        if all([steps.begin(run.tx, step, why) for step in steps.of(queue, "waiting")]):  # noqa: C419
            return self._wait_for_rebuilds(state)
        return Wait("another target for a refused instance", _REFUSED_SECONDS, state)

    def _wait_for_rebuilds(self, state: dict[str, float]) -> Wait:
        return Wait("its instances to be rebuilt", self._retry_seconds, state, PROGRESS)

    def _wait_for_targets(
        self, run: queues.Run, proposal: Proposal, state: dict[str, float]
    ) -> Outcome:
        steps, queue = self._steps, run.task.queue
        rebuilding = {step.instance for step in steps.of(queue, "moving")}
        if not (left := [each for each in proposal.left if each.instance not in rebuilding]):
            return self._wait_for_rebuilds(state)
        order = self._order(run)
        for uuid in {each.instance for each in left if not order.has_used_tries(each.instance)}:
            for step in order.tried.get(uuid, ()):  # no other target is left, so try these again
                run.tx.delete(steps.records, step.id)
        first = f"{left[0].instance}: {left[0].reason}"
        hold = Hold(Cause.NO_TARGET, f"a way to rebuild {len(left)} instances, such as {first}")
        return hold.wait(state, self._retry_seconds)

    @property
    def _retry_seconds(self) -> float:
        return min(self.watch.down_time, _RETRY_SECONDS)

    def _note_end(self, tx: Transaction, step: Step) -> None:
        is_last = not self._steps.count(step.owner, "moving")
        task = self._task_of(step.source) if step.is_evacuation else None
        if task and (is_last or step.state != "done"):
            self._queues.wake(tx, task.id)


def _hold_of_failure(task: Task) -> Hold | None:
    reason = task.awaited_retry
    return Hold(Cause.FAILING, reason) if reason else None
