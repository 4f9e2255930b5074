"""Solves a model for the most worth in the fewest moves, and proves how much is possible."""

import math
import time
from typing import NamedTuple

from moorage.planning.draft import Draft
from moorage.planning.greedy import Greedy
from moorage.planning.improvement import improvements
from moorage.planning.model import MOVE_COST, TOLERANCE, Model
from moorage.planning.pricing import Pricing
from moorage.planning.relaxation import relax

_NEAR_ENOUGH = 0.005  # of the bound; the rest is not worth an operator's wait
_PATIENCE = 12


class Solved(NamedTuple):
    """A valid draft, and what no plan can beat: a worth or, for balance, a peak."""

    draft: Draft
    bound: float


def share_of_time(deadline: float, share: float) -> float:
    """Returns the moment at which that share of the time left will have passed."""
    now = time.monotonic()
    return now + share * (deadline - now)


def is_near(worth: float, bound: float, model: Model) -> bool:
    """Says whether a worth is close enough to the bound. A drain must meet it."""
    return worth >= bound - (0 if model.drained.any() else int(_NEAR_ENOUGH * bound))


def solve(model: Model, deadline: float) -> Solved:
    """Rounds the relaxation, mends what that breaks, and improves the result."""
    pricing = Pricing(model)
    relaxed = relax(model, pricing, share_of_time(deadline, 0.5))
    bound = _whole(MOVE_COST * model.budget - relaxed.bound)
    if model.values_empty_hosts:  # the relaxation may leave only a fraction of a host in use
        bound = min(bound, len(model.count) - 1)
    if model.drained.any():
        bound = min(bound, int(model.worth_after(-model.count).sum()))
        fewest = math.ceil(relaxed.bound / MOVE_COST - TOLERANCE)
    start = Draft(model, relaxed.net)
    draft = _mended(start, share_of_time(deadline, 0.4))

    # With moves to spare, the relaxation's worth is all that is likely, whatever the bound.
    likely = min(bound, _whole(MOVE_COST * max(draft.moves, relaxed.moves) - relaxed.bound))
    if model.drained.any():
        wanted_cost = MOVE_COST * (fewest + int(_NEAR_ENOUGH * draft.moves) + 0.5)
    else:
        wanted_cost = MOVE_COST * draft.moves + 0.5 - likely + int(_NEAR_ENOUGH * likely)

    def is_good(draft: Draft) -> bool:
        if model.drained.any():
            return draft.is_valid and draft.cost <= wanted_cost
        return draft.is_valid and is_near(draft.worth, likely, model)

    if not (relaxed.is_solved or is_good(draft)):
        plain = Draft(model)
        Greedy(plain, share_of_time(deadline, 0.5)).advance()
        start = draft = min(draft, plain, key=lambda each: each.cost)
    if not is_good(draft):
        until = share_of_time(deadline, 0.7)
        for better in improvements(start, relaxed.mixed, wanted_cost, _PATIENCE, until):
            draft = min(draft, _mended(better, deadline), key=lambda each: each.cost)
            if is_good(draft):
                break
    if relaxed.is_solved and likely < bound and not is_near(draft.worth, bound, model):
        # The cost of a move has loosened the bound, so it is proven once more without that.
        enough = lambda proven, cost: _whole(-proven) <= max(draft.worth, -cost)  # noqa: E731
        free = relax(model, pricing, deadline, 0.0, relaxed.prices, enough)
        bound = min(bound, _whole(-free.bound))
    return Solved(draft, bound)


def _mended(draft: Draft, deadline: float) -> Draft:
    """Returns a valid copy, with what further gains are easy."""
    greedy = Greedy(copy := Draft(draft.model, draft.net), deadline)
    greedy.settle()
    greedy.retreat()
    greedy.advance()
    return copy


def _whole(worth: float) -> int:
    return math.floor(worth + 1e-4)
