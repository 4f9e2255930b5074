"""A cloud and a goal as arrays, which is all that the solver sees.

Instances of one size that the same hosts could take are one *kind*. A solution is a matrix `net`:
for each host and kind, how many the host takes or, if negative, gives. The model knows neither the
order of moves, nor anti-affinity, nor single NUMA cells. So every valid plan is a solution, and a
bound on the solutions is a bound on the plans.
"""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from moorage.placement.hosts import Floats, Mask

Ints = NDArray[np.int64]
Net = NDArray[np.int32]

MEMORY = 0  # its place among the resources
UNLIMITED = 2**50  # the room that a host has of a resource which no filter counts
MOVE_COST = 0.01  # an instance drained, a host emptied or a slot made is worth 1
TOLERANCE = 1e-6
ALL = slice(None)


@dataclasses.dataclass(frozen=True)
class Model:
    """The hosts, the kinds of the instances that may move, and what is worth achieving."""

    room: Ints  # by host and resource
    sizes: Ints  # by kind and resource
    count: Net  # by host and kind
    allowed: Mask  # by host and kind: whether the host may take it
    is_last: Mask  # by host and kind: whether the host has a class that the kind does not use
    population: Ints  # by host, with the instances that cannot move
    memory_limit: Floats  # by host
    memory_used: Floats
    budget: int  # of moves
    drained: Mask  # by host
    values_empty_hosts: bool
    slot: Ints  # the size to make room for, on the hosts that are marked in `has_slots`
    has_slots: Mask
    peak: float | None = None  # the share of its memory that each host must get down to

    def under(self, peak: float) -> Self:
        """Returns the model in which no host may end above this use of its memory."""
        room, free = self.room.copy(), self.room[:, MEMORY]
        below = np.floor(peak * self.memory_limit + TOLERANCE) - self.memory_used
        below = np.where(self.memory_limit > 0, below, free.clip(0))
        room[:, MEMORY] = np.where(free >= 0, np.minimum(free, below), below)
        return dataclasses.replace(self, room=room, peak=peak)

    def room_after(self, net: Net, hosts: Any = ALL) -> Ints:
        # In floating point, since NumPy multiplies matrices of integers slowly.
        return np.asarray(self.room[hosts] - (net @ self.sizes.astype(float)).astype(np.int64))

    def slots(self, room: Ints, hosts: Any = ALL) -> Ints:
        """Counts how many instances of the size `slot` fit in each host's room."""
        if not (needed := self.slot > 0).any():
            return np.zeros(room.shape[:-1], np.int64)
        fitting = (room[..., needed] // self.slot[needed]).min(-1)
        return np.asarray(np.maximum(fitting, 0) * self.has_slots[hosts])

    def worth(self, room: Ints, population: Ints, hosts: Any = ALL) -> Ints:
        """Returns what each host adds to the goal with that room and that many instances."""
        emptied = (population == 0) * self.values_empty_hosts
        return np.asarray(self.slots(room, hosts) + emptied - population * self.drained[hosts])

    def worth_after(self, net: Net, hosts: Any = ALL) -> Ints:
        return self.worth(self.room_after(net, hosts), self.population[hosts] + net.sum(-1), hosts)

    def memory_use(self, net: Net | None = None) -> Floats:
        """Returns the share of each host's memory that is in use."""
        used = self.memory_used + (0 if net is None else net @ self.sizes[:, MEMORY])
        return np.asarray(used / np.where(self.memory_limit > 0, self.memory_limit, np.inf))

    @functools.cached_property
    def capacity(self) -> Ints:
        """The room that each host would have if it gave all that it can."""
        return np.maximum(self.room_after(-self.count), 0)

    @functools.cached_property
    def scarcity(self) -> Floats:
        """A weight for one unit of each resource. A typical host weighs about 1 in all."""
        counted = (self.capacity > 0) & (self.capacity < UNLIMITED // 2)
        supply = np.maximum((self.capacity * counted).sum(0, float), 1)
        demand = self.count.sum(0) @ self.sizes.astype(float)
        shares = np.minimum(demand / supply, 1) ** 2 * counted.any(0) + TOLERANCE
        return np.asarray(shares / shares.sum() * np.maximum(counted.sum(0), 1) / supply)

    @functools.cached_property
    def bulk(self) -> Floats:
        """The size of each kind as one number."""
        return np.asarray(self.sizes @ self.scarcity)


def moves_in(net: Net) -> Ints:
    """Counts the instances that each host gives."""
    return np.asarray(-np.minimum(net, 0).sum(-1, np.int64))
