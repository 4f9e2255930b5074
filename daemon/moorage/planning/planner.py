"""Plans the moves that drain, consolidate or balance hosts, or make room for a flavor.

1. `survey` asks the filters where each instance could go, and builds a model.
2. `solver` or `balancing` solves the model, and proves a bound.
3. `sequencing` makes the moves in a trial, where the filters judge each one.
4. `pruning` finds the moves that have gained nothing.

If the filters refuse part of a solution, the rest of the budget is planned again from there.
"""

import time

import numpy as np

from moorage.placement.cluster import Cluster
from moorage.placement.instance import Instance
from moorage.placement.request import Request, RequestSpec
from moorage.placement.scheduler import Scheduler
from moorage.planning import pruning
from moorage.planning.balancing import balance
from moorage.planning.goals import Goal, Left, PlannedMove, Proposal
from moorage.planning.model import UNLIMITED, Model
from moorage.planning.needs import Needs, NeedsOf, Stay
from moorage.planning.sequencing import Sequencer
from moorage.planning.solver import share_of_time, solve
from moorage.planning.survey import Survey
from moorage.planning.trial import Step, Trial
from moorage_rpc.exceptions import HostNotFound, InvalidRequest

_ROUNDS = 5
_EXPLAINED = 200  # refusals, since each takes milliseconds
_MOST_LEFT = 1000  # listed for a goal other than a drain


def plan(
    scheduler: Scheduler,
    cluster: Cluster,
    goal: Goal,
    needs_of: NeedsOf,
    seconds: float,
    slot: Needs | None = None,
) -> Proposal:
    """Returns the best plan found in about that time. It leaves the cluster as it was.

    `slot` has the needs of the goal's flavor, if its plain request does not say all.
    """
    deadline = time.monotonic() + seconds
    for name in goal.hosts:
        if not cluster.by_host[name]:
            raise HostNotFound(f"No host is called {name}")
    if goal.flavor:
        plain = Request.of(RequestSpec([""], goal.flavor))
        if plain.demand.topology:
            raise InvalidRequest("flavor: no room can be made for NUMA cells or PCI devices")
        slot = slot or Needs(plain)
    moving = {uuid: each for uuid, each in cluster.instances.items() if each.move}

    def needs_unless_moving(instance: Instance) -> Needs | Stay:
        if (found := moving.get(instance.id)) and found.move:
            return Stay(f"It is moving to {found.move.host}.", is_brief=not found.is_in_doubt)
        return needs_of(instance)

    with Trial(scheduler, cluster) as under_way, Trial(scheduler, cluster) as trial:
        for instance in moving.values():
            if instance.host not in goal.hosts:  # a drain is not done before they have left
                under_way.finish(instance)
        survey = Survey(scheduler, cluster, goal, needs_unless_moving, slot)
        return _Planning(goal, survey, trial).run(deadline)


class _Planning:
    """One search for a plan. The plan so far is the trial's steps."""

    def __init__(self, goal: Goal, survey: Survey, trial: Trial) -> None:
        self._goal, self._survey, self._trial = goal, survey, trial
        self._budget = UNLIMITED if goal.max_moves is None else goal.max_moves
        self._is_balance = goal.kind == "balance"

    def run(self, deadline: float) -> Proposal:
        survey, start = self._survey, self._state()
        is_direct = self._goal.is_drain and self._drain_directly(share_of_time(deadline, 0.4))
        if not is_direct:
            survey.include_all()
            self._budget = min(self._budget, 2 * len(survey.movers))  # none moves more often
        bound = self._optimise(deadline) if self._budget and not is_direct else None
        end = self._state()
        after = self._score(end)
        names = [self._trial.cluster.table.host(row).host for row in survey.rows]
        moves = [
            PlannedMove(uuid, names[survey.place_of[source]], names[survey.place_of[target]])
            for uuid, source, target in self._trial.steps
        ]
        staying = self._staying(end)
        uses = zip(names, _percent(start), _percent(end), strict=True)
        return Proposal(
            moves,
            self._score(start),
            after,
            after if is_direct or not self._budget else bound,
            [Left(uuid, stay.reason) for uuid, stay in staying.items()],
            [{"host": name, "before": old, "after": new} for name, old, new in uses],
            {m.instance: group for m in moves if (group := survey.movers[m.instance].group)},
            any(stay.is_brief for stay in staying.values()),
        )

    def _state(self) -> Model:
        return self._survey.model(0, with_kinds=False).model

    def _score(self, state: Model) -> float:
        if self._is_balance:
            return self._as_score(state.memory_use().max(initial=0))
        return self._as_score(state.worth(state.room, state.population).sum())

    def _as_score(self, value: float) -> float:
        """Converts a model's peak or worth to the goal's score."""
        return round(100 * float(value), 3) if self._is_balance else abs(int(value))

    def _drain_directly(self, deadline: float) -> bool:
        """Places the instances as the scheduler would, largest first. It is all or nothing.

        No plan is shorter than that, and only this one follows the weighers.
        """
        survey, trial = self._survey, self._trial
        movers = [each for each in survey.movers.values() if survey.drained[each.host]]
        movers.sort(
            key=lambda m: (-len(m.needs.request.demand.size.further), *-survey.size_of(m.needs))
        )
        movers = [each for each in movers if survey.has_possible_host(each)]
        began, wanted = time.monotonic(), min(len(movers), self._budget)
        for done, mover in enumerate(movers):
            is_over = done == self._budget
            # The pace soon shows that a large drain will not end in time.
            is_late = time.monotonic() > began + (deadline - began) * (done / max(wanted, 1) + 0.05)
            if is_over or is_late or not trial.move_to_best(*mover[:2]):
                if not is_over:
                    trial.undo()
                return is_over
        return True

    def _optimise(self, deadline: float) -> float | None:
        """Makes the trial's steps, and returns the bound."""
        survey, trial, bound = self._survey, self._trial, None
        for _ in range(_ROUNDS):
            budget, moved = self._budget - len(trial.steps), {step.uuid for step in trial.steps}
            modelled = survey.model(budget, moved)
            model = modelled.model
            if not model.count.any():
                return self._score(model) if bound is None else bound
            if time.monotonic() > deadline:
                break
            draft, proven = (balance if self._is_balance else solve)(
                model, share_of_time(deadline, 0.65)
            )
            bound = self._as_score(proven) if bound is None else bound
            # Pruning may make the steps a second time, which a drain seldom needs.
            until = share_of_time(deadline, 0.9 if self._goal.is_drain else 0.7)
            is_whole = Sequencer(survey, trial, modelled, draft, until).run()
            self._prune()
            if is_whole or len(trial.steps) == self._budget or time.monotonic() > until:
                break
        return bound

    def _prune(self) -> None:
        """Makes the steps again without the needless ones, unless the filters then refuse one."""
        steps = self._trial.steps
        needless = pruning.needless(self._survey, self._state(), steps, self._is_balance)
        if not needless:
            return
        while refused := self._replay([step for step in steps if step not in needless]):
            if not needless:  # a plug-in has changed its mind
                break
            making_way = {step for step in needless if step.source == refused.target}
            needless = needless - making_way if making_way else set()

    def _replay(self, steps: list[Step]) -> Step | None:
        """Makes the steps from the start. Returns the first that the filters refuse."""
        self._trial.undo()
        for step in steps:
            needs = self._survey.movers[step.uuid].needs
            if self._trial.move(step.uuid, needs, np.array([step.target])) is None:
                return step
        return None

    def _staying(self, end: Model) -> dict[str, Stay]:
        """Returns the instances left on drained hosts or, for another goal, the immovable ones."""
        survey = self._survey
        if not self._goal.is_drain:
            return dict(sorted(survey.staying.items())[:_MOST_LEFT])
        uuids = sorted(
            u for host in np.flatnonzero(end.drained).tolist() for u in survey.residents(host)
        )
        staying, reasons = survey.staying.copy(), dict[object, str]()
        for mover in filter(None, map(survey.movers.get, uuids)):
            if (key := mover.uuid if mover.group else mover.needs) not in reasons:
                is_explained = len(reasons) < _EXPLAINED
                refusal = self._trial.refusal(mover.uuid, mover.needs) if is_explained else None
                reasons[key] = refusal or self._why_stopped(is_explained)
            staying[mover.uuid] = Stay(reasons[key])
        return {uuid: staying[uuid] for uuid in uuids}

    def _why_stopped(self, has_a_host: bool) -> str:
        if len(self._trial.steps) == self._budget:
            return "The plan has used up its moves."
        return "The time for planning ran out." if has_a_host else "No host was found for it."


def _percent(state: Model) -> list[float]:
    return list((100 * state.memory_use()).round(1).tolist())
