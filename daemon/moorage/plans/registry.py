"""Starts, shows, ends and forgets plans."""

import uuid
from collections.abc import Iterator

from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.planning.goals import Goal, Proposal
from moorage.plans.records import STEP_STATES, Plan
from moorage.plans.steps import Steps
from moorage.queues.queues import Queues
from moorage.queues.records import Job
from moorage.records import Json, plain
from moorage_rpc.exceptions import PlanNotFound

TASK_TYPE = "Plan"
STALLED_SECONDS = 3600

_KEPT_SECONDS = 7 * 24 * 3600
_KEPT = 100


class Plans:
    """The stored plans. Each that is running has one task."""

    def __init__(self, store: Store, steps: Steps, queues: Queues) -> None:
        self._store, self._steps, self._queues = store, steps, queues
        self.records = store.records(tables.plans, Plan)

    def get(self, plan_id: str) -> Plan:
        if plan := self.records.get(plan_id):
            return plan
        raise PlanNotFound(f"No plan has the id {plan_id}")

    def by_age(self) -> list[Plan]:
        return sorted(
            self.records.all(), key=lambda plan: (plan.created_at, plan.state == "running")
        )

    def running(self) -> list[Plan]:
        return [plan for plan in self.by_age() if plan.state == "running"]

    def start(self, tx: Transaction, goal: Goal, proposal: Proposal) -> Json:
        """Stores a plan. It replaces one that drains the same hosts, or any other rebalancing."""
        plan_id = str(uuid.uuid4())
        for other in self.running():
            if set(other.goal.hosts) == set(goal.hosts):
                self.cancel(tx, other, f"the plan {plan_id} has replaced it")
        scores = proposal.before, proposal.after, proposal.bound
        tx.put(self.records, Plan(plan_id, goal, tx.now, *scores, proposal.left, active_at=tx.now))
        self._steps.add(tx, plan_id, proposal)
        self._queues.add_last(tx, queue_of(plan_id), Job(TASK_TYPE, plan_id))
        return proposal.view(plan_id)

    def cancel(self, tx: Transaction, plan: Plan, reason: str) -> None:
        """Begins no further move. Those under way go on."""
        if plan.state == "running":
            self._steps.delete(tx, plan.id, "waiting")
            self._queues.remove(tx, self._queues.order.tasks(queue_of(plan.id)))
            self._end(tx, plan, state="cancelled", after=None, reason=reason)

    def finish(self, tx: Transaction, plan: Plan, last: Proposal) -> None:
        """Ends a plan, with the score that a last look at the cloud has found."""
        self._end(tx, plan, state="done", after=last.before, left=last.left)

    def wake_all(self, tx: Transaction) -> None:
        for plan in self.running():
            for task in self._queues.order.tasks(queue_of(plan.id)):
                self._queues.wake(tx, task.id)

    def prune(self, tx: Transaction) -> None:
        """Forgets one old plan, but no drain that `unfinished_drains` may still need."""
        needed = {plan.id for plan in self._short_drains().values()}
        ended = [p for p in self.by_age() if p.state != "running" and p.id not in needed]
        for number, plan in enumerate(ended):
            is_old = number < len(ended) - _KEPT or plan.active_at < tx.now - _KEPT_SECONDS
            if is_old and not self._steps.count(plan.id, "moving"):
                self._steps.delete(tx, plan.id)
                tx.delete(self.records, plan.id)
                return  # one may have many steps

    def summary(self, plan: Plan) -> Json:
        task = next(iter(self._queues.order.tasks(queue_of(plan.id))), None)
        return {
            "plan_id": plan.id,
            "goal": plan.goal.kind,
            "hosts": list(plan.goal.hosts),
            "state": plan.state,
            "reason": (task.waiting_for or task.awaited_retry) if task else plan.reason,
            "created_at": plan.created_at + self._store.skew,
            "before": plan.before,
            "after": plan.after,
            "bound": plan.bound,
            "counts": {state: self._steps.count(plan.id, state) for state in STEP_STATES},
        }

    def show(self, plan: Plan) -> Json:
        moves = [step.view() for step in self._steps.of(plan.id)]
        return self.summary(plan) | {"moves": moves, "left": plain(plan.left)}

    def stalled(self) -> list[Plan]:
        """Lists the running plans in which no move has begun or ended for an hour."""
        return [plan for plan in self.running() if self.idle_seconds(plan) > STALLED_SECONDS]

    def idle_seconds(self, plan: Plan) -> float:
        begun = self._steps.of(plan.id, "moving", "done", "failed")
        return self._store.now - max([plan.active_at, *(step.at for step in begun)])

    def unfinished_drains(self) -> dict[str, Plan]:
        """Returns, by host, a drain that has ended and left it disabled with instances."""
        is_in_use = self._steps.backend.is_in_use
        return {host: plan for host, plan in self._short_drains().items() if is_in_use(host)}

    def _short_drains(self) -> dict[str, Plan]:
        """Returns each disabled host's last drain, if that left instances when it ended."""
        latest = {host: plan for plan in self.by_age() for host in plan.goal.hosts}
        backend = self._steps.backend
        return {
            host: plan
            for host, plan in latest.items()
            if plan.state == "done" and plan.left and not backend.is_deleted(host)
            if not backend.is_open(host, plan.created_at)
        }

    def stuck(self) -> Iterator[tuple[str, str]]:
        for plan in self.stalled():
            reason = self.summary(plan)["reason"] or "the planner"
            waits = f"it waits for {reason}; see `moorage plan show {plan.id}`"
            yield f"the plan to {plan.goal.describe()}", f"nothing has moved for an hour: {waits}"
        for host, plan in self.unfinished_drains().items():
            yield f"the drain of {host}", f"instances are left; see `moorage plan show {plan.id}`"

    def _end(self, tx: Transaction, plan: Plan, **fields: object) -> None:
        plan = tx.update(self.records, plan, active_at=tx.now, **fields)
        tx.notify(
            "plan.end", self.summary(plan) | {"left": plain(plan.left), "reason": plan.reason}
        )


def queue_of(plan_id: str) -> str:
    return f"plan/{plan_id}"
