"""The task that works through a plan, and plans again when a move has gone wrong."""

import functools

from msgspec.structs import replace
from oslo_config import cfg

from moorage.db.transaction import Transaction
from moorage.plans import pacing
from moorage.plans.backend import Order
from moorage.plans.records import Plan, Step
from moorage.plans.registry import STALLED_SECONDS, TASK_TYPE, Plans
from moorage.plans.steps import Steps
from moorage.queues import queues
from moorage.queues.records import PROGRESS, Done, Keep, Task, Wait

_POLL_SECONDS = 5.0  # not every change that frees a host wakes the task


class Runner:
    """Runs each plan within the limits that all plans share."""

    def __init__(
        self, conf: cfg.ConfigOpts, plans: Plans, steps: Steps, tasks: queues.Queues
    ) -> None:
        self._options, self._plans, self._steps = conf.moves, plans, steps
        tasks.register(TASK_TYPE, self._run, on_skip=self._cancel)
        steps.on_end(self._note_end)

    def _run(self, run: queues.Run) -> queues.Steps:
        plan, steps = self._plans.get(run.task.target), self._steps
        hosts = tuple(host for host in plan.goal.hosts if not steps.backend.is_deleted(host))
        if plan.goal.hosts and not hosts:
            self._plans.cancel(run.tx, plan, "its hosts have been deleted")
            return Done()
        if hosts != plan.goal.hosts:
            plan = run.tx.update(self._plans.records, plan, goal=replace(plan.goal, hosts=hosts))
        if opened := [h for h in plan.goal.hosts if steps.backend.is_open(h, plan.created_at)]:
            self._plans.cancel(run.tx, plan, f"{opened[0]} has been enabled")
            return Done()
        waiting, moving = steps.count(plan.id, "waiting"), steps.count(plan.id, "moving")
        # In a drain, each other move still gains what it would have. Otherwise it might not.
        if (plan.is_stale and not (plan.goal.is_drain and waiting)) or not (waiting or moving):
            return (yield from self._plan_again(run, plan))
        if self._begin_steps(run.tx, plan):
            return Keep()
        moving = steps.count(plan.id, "moving")
        reason = f"{moving} of its moves to end" if moving else "other moves at its hosts to end"
        return Wait(reason, _POLL_SECONDS, signal=PROGRESS)

    def _begin_steps(self, tx: Transaction, plan: Plan) -> bool:
        """Begins what the limits allow, and says whether a step was refused."""
        steps, options = self._steps, self._options
        under_way = list(steps.backend.under_way(steps.moving))
        counted = {move.instance for move in under_way}
        groups = {step.group for step in steps.moving if step.instance in counted}
        limits = options.max_per_host, options.max_total
        for step in pacing.startable(steps.waiting(plan.id), under_way, groups, *limits):
            if not steps.begin(tx, step, f"the plan {plan.id} is to {plan.goal.describe()}"):
                tx.update(self._plans.records, plan, is_stale=True)
                return True
        return False

    def _plan_again(self, run: queues.Run, plan: Plan) -> queues.Steps:
        """Plans the rest. The last time that finds nothing to do, and gives the final score."""
        steps, goal = self._steps, plan.goal
        order = Order(goal, self._options.planning_time, steps.tried(plan.id))
        if not (plan.is_stale or goal.is_drain):
            order = order.with_budget(0)
        elif goal.max_moves is not None:
            spent = steps.count(plan.id, "moving", "done", "failed")
            order = order.with_budget(max(0, goal.max_moves - spent))
        failed, was_moving = (
            steps.count(plan.id, "failed", "refused"),
            steps.count(plan.id, "moving"),
        )
        proposal = yield functools.partial(steps.backend.propose, order)
        plan = self._plans.get(plan.id)
        steps.add(run.tx, plan.id, proposal)
        is_stale = steps.count(plan.id, "failed", "refused") > failed
        active_at = run.tx.now if proposal.moves else plan.active_at
        fields = {"after": proposal.after, "left": proposal.left, "active_at": active_at}
        plan = run.tx.update(self._plans.records, plan, is_stale=is_stale, **fields)
        if proposal.moves or was_moving:
            return Keep()
        is_patient = goal.is_drain and self._plans.idle_seconds(plan) < STALLED_SECONDS
        if is_patient and proposal.may_improve:
            return Wait("busy instances on its hosts", _POLL_SECONDS, signal=PROGRESS)
        self._plans.finish(run.tx, plan, proposal)
        return Done()

    def _note_end(self, tx: Transaction, step: Step) -> None:
        if step.state != "done" and (plan := self._plans.records.get(step.owner)):
            tx.update(self._plans.records, plan, is_stale=True)
        self._plans.wake_all(tx)

    def _cancel(self, tx: Transaction, task: Task) -> None:
        self._plans.cancel(tx, self._plans.get(task.target), "its task was skipped")
