"""Finds the lowest peak of memory use that the budget allows, and proves that none is lower.

For one peak, the model asks for the fewest moves. A peak is out of reach if a lower bound on those
is above the budget.
"""

import itertools
import time

import numpy as np

from moorage.planning.draft import Draft
from moorage.planning.greedy import Greedy
from moorage.planning.improvement import improvements
from moorage.planning.model import MEMORY, MOVE_COST, TOLERANCE, Model
from moorage.planning.pricing import Prices, Pricing
from moorage.planning.relaxation import Relaxed, relax
from moorage.planning.solver import Solved, share_of_time

NEAR_ENOUGH = 0.001  # a tenth of a point
_PATIENCE = 5


def peak_of(draft: Draft) -> float:
    return float(draft.model.memory_use(draft.net).max())


def balance(model: Model, deadline: float) -> Solved:
    return _Balancing(model).solve(deadline)


class _Balancing:
    """Raises `_lowest`, below which no peak can be reached, and lowers the peak of `_best`."""

    def __init__(self, model: Model) -> None:
        self._model, self._best = model, Draft(model)
        self._lowest = float(model.memory_use(-model.count).max())
        self._budget = MOVE_COST * model.budget + TOLERANCE
        self._step = max(1, int(np.gcd.reduce(model.sizes[:, MEMORY])))

    def solve(self, deadline: float) -> Solved:
        prices, until = Prices(np.zeros(len(self._model.sizes)), MOVE_COST), deadline
        self._rule_out(prices, share_of_time(deadline, 0.1))
        self._search_greedily(share_of_time(deadline, 0.25))
        peak, step, until = self._lowest, NEAR_ENOUGH / 2, share_of_time(deadline, 0.95)
        while peak < peak_of(self._best) - NEAR_ENOUGH and time.monotonic() < until:
            model = self._model.under(peak)
            start = prices if prices.kinds.any() else None
            relaxed = relax(
                model, Pricing(model), share_of_time(until, 0.5), MOVE_COST, start, self._is_clear
            )
            prices = relaxed.prices
            if relaxed.bound > self._budget:
                self._lowest = self._next_above(peak)
                self._rule_out(prices, until)
                peak = self._lowest
            elif not self._round(model, relaxed, share_of_time(until, 0.5)):
                peak, step = max(self._next_above(peak), peak + step), 2 * step
        return Solved(self._best, min(self._lowest, peak_of(self._best)))

    def _is_clear(self, bound: float, cost: float) -> bool:
        return bound > 1.5 * self._budget

    def _next_above(self, peak: float) -> float:
        """Returns the lowest use above a peak that any host could have."""
        has_memory = self._model.memory_limit > 0
        limit, used = self._model.memory_limit[has_memory], self._model.memory_used[has_memory]
        steps = np.floor((peak * limit + TOLERANCE - used) / self._step) + 1
        return float(((used + steps * self._step) / limit).min())

    def _rule_out(self, prices: Prices, deadline: float) -> None:
        """Bisects for the highest peak that these prices prove to be out of reach."""
        high, step = peak_of(self._best), NEAR_ENOUGH
        while self._lowest < high - TOLERANCE and time.monotonic() < deadline:
            peak = min(self._lowest + step, (self._lowest + high) / 2)
            pricing = Pricing(self._model.under(peak))
            usable = Prices(prices.kinds * ~pricing.unpriced, MOVE_COST)
            if pricing.least_cost(usable) > self._budget:
                self._lowest, step = self._next_above(peak), 8 * step
            elif self._next_above(self._lowest) > peak:
                break
            else:
                high = peak

    def _search_greedily(self, deadline: float) -> None:
        low = peak = self._lowest
        while peak < peak_of(self._best) - NEAR_ENOUGH / 2 and time.monotonic() < deadline:
            if Greedy(draft := Draft(self._model.under(peak)), deadline).reach_peak():
                self._best = draft
            else:
                low = peak
            peak = max(self._next_above(low), (low + peak_of(self._best)) / 2)

    def _round(self, model: Model, relaxed: Relaxed, deadline: float) -> bool:
        rounded = Draft(model, relaxed.net)
        better = improvements(rounded, relaxed.mixed, self._budget, _PATIENCE, deadline)
        for each in itertools.chain([rounded], better):
            Greedy(draft := Draft(model, each.net), deadline).settle()
            if draft.is_valid:
                self._best = draft
                return True
        return False
