"""Stores the steps of plans and evacuations, and follows each from its start to its end."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from msgspec.structs import replace
from sortedcontainers import SortedList

from moorage.db import tables
from moorage.db.store import Store
from moorage.db.transaction import Transaction
from moorage.deadlines import DeadlinePassed
from moorage.planning.goals import Proposal
from moorage.plans.backend import Backend
from moorage.plans.records import STEP_STATES, Step, StepState
from moorage.records import joined
from moorage_rpc.exceptions import Conflict, InvalidRequest, NotFound


class Steps:
    """The steps, with the back end that makes them. A mode may replace `backend`."""

    backend: Backend

    def __init__(self, store: Store) -> None:
        self.records = store.records(tables.plan_steps, Step)
        self._by_state = self.records.index(lambda step: (step.owner, step.state))
        self._moving = self.records.multi_index(
            lambda step: (step.instance, ()) if step.state == "moving" else ()
        )
        self._waiting = SortedList[str]()
        self.records.observe(self._index)
        self._reactions: list[Callable[[Transaction, Step], None]] = []

    def on_end(self, reaction: Callable[[Transaction, Step], None]) -> None:
        self._reactions.append(reaction)

    @property
    def moving(self) -> Collection[Step]:
        return self._moving[()]

    def owners(self) -> set[str]:
        return {owner for owner, _ in self._by_state.keys()}  # noqa: SIM118 (it is no dict)

    def of(self, owner: str, *states: StepState) -> list[Step]:
        """Lists an owner's steps in these states, or else all, in order."""
        found = (step for state in states or STEP_STATES for step in self._by_state[owner, state])
        return sorted(found, key=lambda step: step.id)

    def count(self, owner: str, *states: StepState) -> int:
        return sum(len(self._by_state[owner, state]) for state in states)

    def waiting(self, owner: str) -> Iterator[Step]:
        """Yields the steps that have not begun, in order. No step may change meanwhile."""
        ids = self._waiting.irange(joined(owner, ""), joined(owner, "~"))
        return (self.records.by_id[each] for each in ids)

    def tried(self, owner: str) -> dict[str, list[Step]]:
        """Returns the steps that have ended, by instance."""
        by_instance = defaultdict[str, list[Step]](list)
        for step in self.of(owner, "done", "failed", "refused"):
            by_instance[step.instance].append(step)
        return dict(by_instance)

    def add(
        self, tx: Transaction, owner: str, proposal: Proposal, fenced_at: float | None = None
    ) -> None:
        """Stores a proposal's moves in place of the owner's steps that have not begun.

        With `fenced_at`, they are an evacuation's.
        """
        self.delete(tx, owner, "waiting")
        batch = tx.next_sequence()
        for number, move in enumerate(proposal.moves):
            key, group = (
                joined(owner, f"{batch:015}.{number:07}"),
                proposal.groups.get(move.instance),
            )
            step = Step(key, owner, move.instance, move.source, move.target, group)
            if fenced_at is not None:
                step = replace(step, is_evacuation=True, fenced_at=fenced_at)
            tx.put(self.records, step)

    def delete(self, tx: Transaction, owner: str, *states: StepState) -> None:
        for step in self.of(owner, *states):
            tx.delete(self.records, step.id)

    def begin(self, tx: Transaction, step: Step, why: str) -> bool:
        """Begins a step, or records why it was refused. Says which."""
        try:
            if self._moving[step.instance]:
                raise Conflict("Another plan is moving it")
            with tx.savepoint():
                self.backend.begin(tx, step, why)
        except (Conflict, NotFound, InvalidRequest) as error:
            if isinstance(error, DeadlinePassed):
                raise
            tx.update(self.records, step, state="refused", at=tx.now, reason=str(error))
            return False
        tx.update(self.records, step, state="moving", at=tx.now)
        return True

    def end(self, tx: Transaction, uuid: str, state: StepState, reason: str | None = None) -> None:
        """Ends the step that moves an instance, if there is one."""
        if step := self._moving.one(uuid):
            step = tx.update(self.records, step, state=state, at=tx.now, reason=reason)
            for reaction in self._reactions:
                reaction(tx, step)

    def _index(self, old: Step | None, new: Step | None) -> None:
        if old and old.state == "waiting":
            self._waiting.remove(old.id)
        if new and new.state == "waiting":
            self._waiting.add(new.id)
