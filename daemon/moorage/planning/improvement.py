"""Improves a draft by solving an integer program for a few hosts at a time."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from moorage.placement.table import Rows
from moorage.planning.draft import FAULT_COST, Draft
from moorage.planning.highs import INFINITY, Program
from moorage.planning.model import MEMORY, MOVE_COST, TOLERANCE, UNLIMITED, Net, moves_in

_MOST_VARIABLES = 1200
_RANDOM_HOSTS = 16
# Many short searches find more than a few thorough ones.
_OPTIONS = {
    "mip_max_nodes": 300,  # unlike a time limit, this gives the same plan each time
    "mip_rel_gap": 0,
    "mip_abs_gap": MOVE_COST / 2,
    "mip_allow_restart": False,
    "mip_pscost_minreliable": 0,
    **{f"mip_heuristic_run_{name}": False for name in ("rins", "rens", "root_reduced_cost")},
}


def improvements(
    draft: Draft, mixed: Rows, wanted_cost: float, patience: int, deadline: float
) -> Iterator[Draft]:
    """Yields ever cheaper drafts, until `patience` programs in a row have found none.

    `mixed` are the hosts that were rounded, where a better solution is most likely.
    """
    model, random = draft.model, np.random.default_rng(0)
    is_overfull = (
        np.delete(model.room, [] if model.peak is None else MEMORY, axis=1).min(1, initial=0) < 0
    )
    usable = np.flatnonzero((model.allowed.any(1) | model.count.any(1)) & ~is_overfull)
    mixed, failures = np.intersect1d(mixed, usable), 0
    while len(usable) and failures < patience and time.monotonic() < deadline:
        hosts = _neighbourhood(draft, mixed, usable, random, failures)
        found = Draft(model, _solve(draft, hosts, wanted_cost, deadline))
        failures = 0 if found.cost < draft.cost - TOLERANCE else failures + 1
        if found.cost < draft.cost + TOLERANCE:
            draft = found
        if not failures:
            yield draft


def _neighbourhood(
    draft: Draft, mixed: Rows, usable: Rows, random: np.random.Generator, failures: int
) -> Rows:
    """Chooses the hosts of one program: where something is amiss, and some others."""
    model = draft.model
    stranded = usable[model.drained[usable]]
    stranded = stranded[draft.held(stranded).any(1)]
    wanting = (draft.unplaced > 0) | draft.held(stranded).any(0)
    related = usable
    if wanting.any():
        kind = random.choice(np.flatnonzero(wanting))
        related = usable[model.allowed[usable, kind] | (model.count[usable, kind] > 0)]
        mixed, stranded = np.intersect1d(mixed, related), np.intersect1d(stranded, related)
    changed = related[draft.net[related].any(1) & ~model.drained[related]]
    parts = [
        random.permutation(stranded)[:4],
        random.permutation(mixed)[: max(4, len(mixed) >> min(failures, 2))],
        random.permutation(changed)[: _RANDOM_HOSTS // 2],
        random.permutation(related[~model.drained[related]])[: _RANDOM_HOSTS // 2],
    ]
    hosts = np.unique(np.concatenate(parts))
    while len(hosts) > 2 and _variables(draft, hosts)[1].sum() > _MOST_VARIABLES:
        hosts = random.permutation(hosts)[: len(hosts) * 3 // 4]
    return hosts


def _variables(draft: Draft, hosts: Rows) -> tuple[Any, Any]:
    """Marks, by host and kind, what may be given and what may be taken."""
    gives = draft.model.count[hosts] > 0
    is_around = gives.any(0) | draft.net[hosts].any(0) | (draft.unplaced > 0)
    return gives, draft.model.allowed[hosts] & is_around


class _Columns:
    """Collects a program's variables with their present values."""

    def __init__(self) -> None:
        self.costs, self.most, self.start = np.zeros((3, 0))
        self.entries: list[Any] = []

    def add(self, cost: Any, most: Any, start: Any, *entries: tuple[Any, Any]) -> Rows:
        """Adds a variable for each start. An entry has a row and a coefficient for each."""
        numbers = len(self.start) + np.arange(len(start))
        self.costs = np.r_[self.costs, np.broadcast_to(cost, len(start))]
        self.most = np.r_[self.most, np.broadcast_to(most, len(start))]
        self.start = np.r_[self.start, start]
        for rows, values in entries:
            self.enter(numbers, rows, values)
        return numbers

    def enter(self, numbers: Rows, rows: Any, values: Any) -> None:
        entries = np.array(np.broadcast_arrays(numbers, rows, values), float)
        self.entries.append(entries[:, entries[2] != 0])


def _solve(draft: Draft, hosts: Rows, wanted_cost: float, deadline: float) -> Net:
    """Changes these hosts only. Every row of the program is an upper limit."""
    model, net = draft.model, draft.net[hosts]
    kinds, resources = model.sizes.shape
    units = np.maximum(np.gcd.reduce(np.vstack([model.sizes, model.slot])), 1)
    sizes, room = model.sizes // units, model.room[hosts] // units
    budget_row, first_room_row = kinds, kinds + 1
    first_empty_row = first_room_row + room.size

    def filling(host: Rows, amounts: Any) -> list[tuple[Any, Any]]:
        amounts = np.broadcast_to(amounts, (len(host), resources))
        return [(first_room_row + host * resources + r, amounts[:, r]) for r in range(resources)]

    columns, (gives, takes) = _Columns(), _variables(draft, hosts)
    giver, given = np.nonzero(gives)
    give_columns = columns.add(
        MOVE_COST - model.drained[hosts[giver]],
        model.count[hosts[giver], given],
        (-net[giver, given]).clip(0),
        *[(given, 1), (budget_row, 1), *filling(giver, -sizes[given])],
    )
    taker, taken = np.nonzero(takes)
    fitting = model.capacity[hosts[taker]] // model.sizes[taken].clip(1)
    most = np.where(model.sizes[taken] > 0, fitting, UNLIMITED).min(1).clip(0, model.count.sum())
    start = net[taker, taken].clip(0)
    take_columns = columns.add(
        0, np.maximum(most, start), start, (taken, -1), *filling(taker, sizes[taken])
    )
    columns.add(FAULT_COST, INFINITY, draft.unplaced.clip(0), (np.arange(kinds), -1))
    columns.add(FAULT_COST, INFINITY, [draft.excess], (budget_row, -1))
    if len(slotted := np.flatnonzero(model.has_slots[hosts])):
        slots = model.slots(draft.room[hosts[slotted]], hosts[slotted])
        columns.add(-1, INFINITY, slots, *filling(slotted, model.slot // units))
    if model.values_empty_hosts:
        # An empty host gives all of each kind, and its room is then taken up by being empty.
        can_empty = model.count[hosts].sum(1) == model.population[hosts]
        whole = room + model.count[hosts] @ sizes
        everyone = np.arange(len(hosts))
        filled = filling(everyone, whole * (whole < UNLIMITED // units // 2))
        empty = columns.add(-1, can_empty, draft.population[hosts] == 0, *filled)
        rows = first_empty_row + np.arange(len(giver))
        columns.enter(give_columns, rows, -1)
        columns.enter(empty[giver], rows, model.count[hosts[giver], given])

    budget = model.budget - draft.moves + moves_in(net).sum() if model.peak is None else INFINITY
    limits = np.r_[-draft.unplaced - net.sum(0), budget, room.ravel(), np.zeros(len(giver))]
    limits[first_room_row:first_empty_row][model.room[hosts].ravel() > UNLIMITED // 2] = INFINITY
    target = columns.costs @ columns.start - (draft.cost - wanted_cost)
    lowest = np.full(len(limits), -INFINITY)
    program = Program(lowest, limits, objective_target=target, **_OPTIONS)
    numbers, rows, values = np.hstack(columns.entries)
    program.add(columns.costs, columns.most, numbers, rows, values)
    program.make_integer(columns.start)
    if (solution := program.run(deadline)) is None:
        return draft.net
    solved, result = np.rint(solution).astype(np.int32), draft.net.copy()
    result[hosts] = 0
    result[hosts[giver], given] -= solved[give_columns]
    result[hosts[taker], taken] += solved[take_columns]
    return result
