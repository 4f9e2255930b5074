"""A solution that is being built, an instance at a time."""

import contextlib
from collections.abc import Iterator

import numpy as np

from moorage.placement.hosts import Mask
from moorage.placement.table import Rows
from moorage.planning.model import MOVE_COST, Ints, Model, Net, moves_in

FAULT_COST = 3.0  # of an instance that one host gives and none takes, or a move too many


class Abandoned(Exception):
    """Ends an attempt, which is then undone."""


class Draft:
    """The matrix `net`, with the sums that follow from it."""

    def __init__(self, model: Model, net: Net | None = None) -> None:
        self.model, self.net = model, np.zeros_like(model.count) if net is None else net.copy()
        self.room = model.room_after(self.net)
        self.population = model.population + self.net.sum(1)
        self.moves = int(moves_in(self.net).sum())
        self._has_slots = bool(model.slot.any())
        # By resource and host, the room that can be filled without harm to the goal.
        self.spare = np.ascontiguousarray(self._spare(slice(None)).T)
        self._log: list[tuple[int, int, int]] = []

    @property
    def unplaced(self) -> Ints:
        """By kind, how many more are given than taken. A negative number is room to spare."""
        return np.asarray(-self.net.sum(0))

    @property
    def worth(self) -> int:
        return int(self.model.worth(self.room, self.population).sum())

    @property
    def cost(self) -> float:
        faults = int(self.unplaced.clip(0).sum()) + self.excess
        return MOVE_COST * self.moves - self.worth + FAULT_COST * faults

    @property
    def excess(self) -> int:
        """The moves beyond the budget. Under a peak the fewest moves are sought, so none is."""
        return max(0, self.moves - self.model.budget) if self.model.peak is None else 0

    @property
    def is_valid(self) -> bool:
        return self.moves <= self.model.budget and not (self.unplaced > 0).any()

    def held(self, host: int | Rows) -> Net:
        """Counts by kind what a host ends with, apart from the instances that cannot move."""
        return np.asarray(self.model.count[host] + self.net[host])

    def takers(self, kind: int) -> Mask:
        """Marks the hosts that could take one more of a kind without harm to the goal."""
        mask = self.model.allowed[:, kind].copy()
        for spare, amount in zip(self.spare, self.model.sizes[kind].tolist(), strict=True):
            if amount:
                mask &= spare >= amount
        return mask

    def shift(self, host: int, kind: int, number: int) -> None:
        """Has a host take so many more of a kind or, if the number is negative, give them."""
        self._log.append((host, kind, number))
        self._apply(host, kind, number)

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Undoes the block's shifts if it raises `Abandoned`, and goes on after the block."""
        length = len(self._log)
        try:
            yield
        except Abandoned:
            while len(self._log) > length:
                host, kind, number = self._log.pop()
                self._apply(host, kind, -number)

    def _apply(self, host: int, kind: int, number: int) -> None:
        before = self.net.item(host, kind)
        self.net[host, kind] = before + number
        self.moves += min(before, 0) - min(before + number, 0)
        self.room[host] -= number * self.model.sizes[kind]
        self.population[host] += number
        self.spare[:, host] = self._spare(host)

    def _spare(self, hosts: int | slice) -> Ints:
        model, room = self.model, self.room[hosts]
        if self._has_slots:
            return np.asarray(room - np.multiply.outer(model.slots(room, hosts), model.slot))
        if model.values_empty_hosts:
            return np.asarray((room.T * (self.population[hosts] > 0)).T)
        return np.asarray(room)
