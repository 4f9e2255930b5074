"""Tabulates the most that each amount of room can earn when it is filled with priced items."""

import itertools
import math
from typing import NamedTuple, Self

import numpy as np

from moorage.placement.hosts import Floats
from moorage.placement.table import Rows
from moorage.planning.model import TOLERANCE, Ints

_SMALL_AXIS = 33  # steps; a third resource gets an axis only if it is this coarse, as GPUs are
_DIRECTIONS = 6


class Grid(NamedTuple):
    """The resources that a table has an axis for, and the step of each.

    A resource without an axis is not limited, and sizes are rounded down to steps. Either can only
    raise the table's values, so that a bound drawn from it stays true.
    """

    resources: Rows
    steps: Ints
    shape: tuple[int, ...]

    @classmethod
    def of(cls, sizes: Ints, most_room: Ints, tightest: list[int], cells: int) -> Self:
        """Chooses axes among the resources `tightest`, in that order, within a number of cells."""
        exact = np.maximum(np.gcd.reduce(sizes), 1)
        small = [each for each in tightest[2:] if most_room[each] < _SMALL_AXIS * exact[each]]
        resources = np.array([*tightest[:2], *small[:1]], np.intp)
        steps, room = exact[resources], most_room[resources]
        while math.prod(shape := (room // steps + 1).tolist()) > cells:
            steps[np.argmax(shape)] *= 2
        return cls(resources, steps, tuple(shape))

    def place(self, amounts: Ints) -> Ints:
        """Converts amounts of the grid's resources to steps."""
        return np.maximum(amounts, 0) // self.steps


class Knapsack:
    """The table for some items, each of which may be taken any number of times."""

    def __init__(self, grid: Grid, sizes: Ints, prices: Floats) -> None:
        self._grid, self._sizes, self._prices = grid, sizes, prices
        table, shape = np.zeros(grid.shape), np.array(grid.shape, np.int64)
        on_grid, useful = grid.place(sizes[:, grid.resources]), []
        for item in np.lexsort([-prices, (on_grid / shape).sum(1)]).tolist():
            size = on_grid[item]
            # Smaller items come first, so one that they match in worth changes nothing.
            if (size < shape).all() and size.any():
                if table[tuple(size)] < prices[item] - 1e-12:
                    _add(table, size.tolist(), prices[item])
                useful += [item] if prices[item] > TOLERANCE / 100 else []
        self._useful = np.array(useful, np.intp)
        self._values, self._strides = table.ravel(), np.array(table.strides, int) // table.itemsize

    def worth(self, room: Ints) -> Floats:
        """Looks up amounts of room, whose last axis has the grid's resources."""
        return np.asarray(self._values.take(self._grid.place(room) @ self._strides))

    def fill(self, room: Ints) -> Ints:
        """Counts the items that fill each amount of room best. They fit in every resource."""
        taken, room = np.zeros((len(room), len(self._sizes)), np.int64), np.maximum(room, 0)
        sizes, prices = self._sizes[self._useful], self._prices[self._useful]
        unfilled = np.arange(len(room) if len(sizes) else 0)
        while len(unfilled):
            after = room[unfilled, None] - sizes
            worths = self.worth(after[..., self._grid.resources]) + prices
            worths[(after < 0).any(-1)] = 0
            has_room = worths.any(1)
            unfilled, best = unfilled[has_room], worths.argmax(1)[has_room]
            taken[unfilled, self._useful[best]] += 1
            room[unfilled] -= sizes[best]
        return taken

    def ceilings(self) -> Floats:
        """Returns sets of prices by resource, under each of which no item is worth more."""
        grid, axes = self._grid, len(self._grid.resources)
        if not len(self._useful):
            return np.zeros((1, axes))
        mixes = itertools.product(range(_DIRECTIONS + 1), repeat=axes)
        directions = np.array([each for each in mixes if sum(each) == _DIRECTIONS])
        directions = directions / (grid.steps * grid.shape)
        weights = self._sizes[self._useful][:, grid.resources] @ directions.T
        covers_all = (weights > 0).all(0)
        factors = (self._prices[self._useful, None] / weights[:, covers_all]).max(0)
        return np.asarray(directions[covers_all] * factors[:, None])


def _add(table: Floats, size: list[int], price: float) -> None:
    """Lets a table use one more item. Each slab along one axis builds on the slab before it."""
    axis = int(np.argmax(np.array(size) / table.shape))
    with_item = np.moveaxis(table[tuple(slice(n, None) for n in size)], axis, 0)
    shorter = tuple(slice(whole - n) for whole, n in zip(table.shape, size, strict=True))
    without = np.moveaxis(table[shorter], axis, 0)
    for start in range(0, len(with_item), size[axis]):
        slab = slice(start, start + size[axis])
        np.maximum(with_item[slab], without[slab] + price, out=with_item[slab])
