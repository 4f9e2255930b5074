"""Solves a model with fractions allowed, by column generation.

A column is one whole change of a host. A linear program mixes the columns known so far, so that
all that is given is taken, within the budget. Its dual values are prices, under which `pricing`
finds better columns. Few hosts end with a mix, so the result is nearly a solution.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from moorage.placement.hosts import Floats
from moorage.placement.table import Rows
from moorage.planning.highs import INFINITY, Program
from moorage.planning.model import MOVE_COST, TOLERANCE, Model, Net, moves_in
from moorage.planning.pricing import Prices, Pricing

_MOST_BLOCKS = 1000  # more hosts share their columns, which keeps the linear program small
_CAP_GROWTH = 4


class Relaxed(NamedTuple):
    """A lower bound on the cost with the prices that prove it, and a rounded solution."""

    bound: float
    prices: Prices
    net: Net  # it may give more than it takes, or pass the budget
    mixed: Rows  # the hosts whose change was rounded
    moves: float  # before the rounding
    is_solved: bool  # False if it was stopped early


def relax(
    model: Model,
    pricing: Pricing,
    deadline: float,
    move_cost: float = MOVE_COST,
    start: Prices | None = None,
    is_enough: Callable[[float, float], bool] = lambda bound, cost: False,
) -> Relaxed:
    """Minimises the cost of the moves less the hosts' worth. Under a peak it ignores the budget.

    `is_enough` sees the bound and the cost of the best mix, and may end the search.
    """
    master = _Master(model, pricing, move_cost, start)
    best = prices = start or Prices(master.caps / 100, move_cost)
    bound, duals, is_solved = -np.inf, None, False
    while True:
        least, net = pricing.best_changes(prices)
        if (proven := least - (prices.move - move_cost) * model.budget) > bound:
            bound, best = proven, prices
        is_improved = master.add(net)
        if not master.solve(deadline) or is_enough(bound, master.honest_cost):
            break
        gap = master.cost - bound
        if gap < master.allowed_gap or not (is_improved or prices is not duals):
            if not master.raise_caps():
                is_solved = True
                break
            master.solve(deadline)
        if time.monotonic() > deadline:
            break
        prices = duals = master.prices
        if is_improved:  # halfway to the best prices so far, which damps their swings
            prices = Prices((best.kinds + duals.kinds) / 2, (best.move + duals.move) / 2)
    return Relaxed(bound, best, *master.rounded(), master.moves, is_solved)


class _Master:
    """The linear program. Its rows are the kinds, the budget, and the blocks of hosts.

    An instance may be left without a host, at a cost that thereby caps the price of its kind.
    The caps start low, since wild prices give useless columns, and rise only while they matter.
    """

    def __init__(
        self, model: Model, pricing: Pricing, move_cost: float, start: Prices | None
    ) -> None:
        self._model, self._move_cost = model, move_cost
        hosts, kinds = model.count.shape
        self._width = -(-hosts // _MOST_BLOCKS)
        self._starts = np.arange(0, hosts, self._width)
        budget, ones = model.budget if model.peak is None else INFINITY, np.ones(len(self._starts))
        self._program = Program(
            np.r_[np.zeros(kinds), -INFINITY, ones],
            np.r_[np.full(kinds, INFINITY), budget, ones],
            simplex_strategy=4,  # primal, which can go on from its last solution
        )
        scale = 1.0 if model.values_empty_hosts else 8 * MOVE_COST
        if model.slot.any():
            scale = 1 / float(model.slot @ model.scarcity)
        highest = np.maximum(3 * scale * model.bulk, 3 if model.peak is None else 3 * model.budget)
        self._highest_caps = highest * ~pricing.unpriced
        caps = np.maximum(scale * model.bulk, 2 * start.kinds if start else MOVE_COST / 100)
        self.caps: Floats = np.minimum(caps, self._highest_caps)
        self._program.add(self.caps, INFINITY, np.arange(kinds), np.arange(kinds), np.ones(kinds))
        self._columns: list[tuple[Rows, Net]] = []  # for each batch: its blocks, and their hosts
        self._values, self._duals = np.zeros(kinds), np.r_[np.zeros(kinds + 1), ones * np.inf]
        self.cost, self._moves = np.inf, np.zeros(0)
        if model.peak is None:
            self.add(np.zeros_like(model.count))

    @property
    def prices(self) -> Prices:
        kinds = len(self.caps)
        move = self._move_cost + max(0.0, -self._duals[kinds])
        return Prices(self._duals[:kinds].clip(0, self.caps), move)

    @property
    def honest_cost(self) -> float:
        """The cost of the mix, or infinity if it leaves an instance without a host."""
        return np.inf if self._unplaced.any() else self.cost

    @property
    def allowed_gap(self) -> float:
        """The distance from the bound at which further columns are not worth their time."""
        if self._model.values_empty_hosts or self._model.slot.any():
            return max(0.02, 0.0005 * abs(self.cost))
        return MOVE_COST * max(0.05, 0.0005 * self.moves)

    @property
    def moves(self) -> float:
        shares = self._values[len(self.caps) :]
        return float(shares @ self._moves[: len(shares)])

    @property
    def _unplaced(self) -> Floats:
        return np.asarray((self._values[: len(self.caps)] > TOLERANCE) & (self.caps > 0))

    def add(self, net: Net) -> bool:
        """Adds the blocks' changes that would lower the cost, and says whether there were any."""
        model, kinds = self._model, len(self.caps)
        sums = np.add.reduceat(np.column_stack([net, moves_in(net)]), self._starts)
        worth = np.add.reduceat(model.worth_after(net), self._starts)
        costs = self._move_cost * sums[:, -1] - worth
        reduced = costs - sums @ self._duals[: kinds + 1] - self._duals[kinds + 1 :]
        if not len(blocks := np.flatnonzero(reduced < -TOLERANCE)):
            return False
        columns, rows = np.nonzero(sums := sums[blocks])
        self._program.add(
            costs[blocks],
            INFINITY,
            np.r_[columns, np.arange(len(blocks))],
            np.r_[rows, kinds + 1 + blocks],
            np.r_[sums[columns, rows], np.ones(len(blocks))],
        )
        self._columns.append((blocks, net[self._hosts_of(blocks)]))
        self._moves = np.r_[self._moves, sums[:, -1]]
        return True

    def solve(self, deadline: float) -> bool:
        if (values := self._program.run(deadline)) is not None:
            self._values, self._duals, self.cost = values, self._program.duals, self._program.cost
        return values is not None

    def raise_caps(self) -> bool:
        """Raises the caps if any of them holds a price down, and says whether it did."""
        if not (self._unplaced * (self.caps < self._highest_caps)).any():
            return False
        self.caps = np.minimum(_CAP_GROWTH * self.caps, self._highest_caps)
        self._program.set_costs(self.caps)
        return True

    def rounded(self) -> tuple[Net, Rows]:
        """Gives each block the change with the largest share. Also returns the mixed hosts."""
        net, largest = np.zeros_like(self._model.count), np.full(len(self._starts), -1.0)
        values = np.r_[self._values[len(self.caps) :], np.zeros(len(self._moves))]
        for blocks, changes in self._columns:
            shares, values = values[: len(blocks)], values[len(blocks) :]
            wins = np.zeros(len(largest), bool)
            wins[blocks] = shares > largest[blocks]
            largest[blocks] = np.maximum(shares, largest[blocks])
            hosts = self._hosts_of(blocks)
            chosen = wins[hosts // self._width]
            net[hosts[chosen]] = changes[chosen]
        return net, self._hosts_of(np.flatnonzero(largest < 1 - TOLERANCE))

    def _hosts_of(self, blocks: Rows) -> Rows:
        hosts = (self._starts[blocks, None] + np.arange(self._width)).ravel()
        return np.asarray(hosts[hosts < len(self._model.count)])
