"""Passes NumPy arrays to HiGHS, the solver of linear and integer programs."""

import time
from collections.abc import Callable
from typing import Any

import highspy
import numpy as np
from numpy.typing import ArrayLike, NDArray

INFINITY = highspy.kHighsInf
_new_highs: Callable[[], Any] = highspy.Highs  # its own annotations refuse most arrays


class Program:
    """A program to be minimised. Its rows are fixed, and columns may be added between runs."""

    def __init__(self, lowest: ArrayLike, highest: ArrayLike, **options: Any) -> None:
        self._highs = _new_highs()
        # One thread, since the planner shares the machine with the daemon.
        for name, value in ({"output_flag": False, "threads": 1} | options).items():
            self._highs.setOptionValue(name, value)
        nothing = np.zeros(0)
        self._highs.addRows(np.size(lowest), lowest, highest, 0, nothing, nothing, nothing)

    def add(
        self, costs: ArrayLike, most: ArrayLike, columns: NDArray[Any], rows: ArrayLike, values: Any
    ) -> None:
        """Adds variables from 0 to `most`. The last three arrays list their matrix entries."""
        count, order = np.size(costs), np.argsort(columns, kind="stable")
        starts = np.searchsorted(columns[order], np.arange(count))
        entries = len(order), starts, np.asarray(rows)[order], np.asarray(values)[order]
        limits = np.zeros(count), np.broadcast_to(most, count).astype(float)
        self._highs.addCols(count, costs, *limits, *entries)

    def set_costs(self, costs: NDArray[Any]) -> None:
        """Changes the costs of the first variables."""
        self._highs.changeColsCost(len(costs), np.arange(len(costs)), costs)

    def make_integer(self, start: NDArray[Any]) -> None:
        """Allows only whole numbers, and gives the search a solution to begin with."""
        everything = np.arange(len(start))
        self._highs.changeColsIntegrality(len(start), everything, np.ones(len(start), np.uint8))
        self._highs.setSolution(len(start), everything, start.astype(float))

    def run(self, deadline: float) -> NDArray[np.float64] | None:
        """Returns the variables' values, or None if no solution was found in time."""
        seconds = max(0.0, deadline - time.monotonic())
        self._highs.setOptionValue("time_limit", self._highs.getRunTime() + seconds)
        self._highs.run()
        is_feasible = (
            self._highs.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible
        )
        return np.array(self._highs.getSolution().col_value) if is_feasible else None

    @property
    def cost(self) -> float:
        return float(self._highs.getObjectiveValue())

    @property
    def duals(self) -> NDArray[np.float64]:
        """What one more unit on the right side of each row would add to the cost."""
        return np.array(self._highs.getSolution().row_dual)
