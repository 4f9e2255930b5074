"""Keeps every node's cells and pools as arrays, with a row for each cell and a column by node."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moorage.placement.facts import Distinct
from moorage.placement.topology.devices import PROVIDER_TAG
from moorage.placement.topology.node import Node
from moorage.placement.topology.rooms import NONE, Key

Ints = NDArray[np.int32]

NO_CELL = -1  # the place of a pool that has no affinity
OTHER_CELL = -2  # that of a pool on a cell which its node does not report
MOST = 2**31 - 1


class Columns:
    """The arrays. A node's column has the number of its row in the host table."""

    def __init__(self) -> None:
        self.rooms: dict[Key, Ints] = {}
        self.network_sets, self.pool_kinds = Distinct(), Distinct()
        for each in (self.network_sets, self.pool_kinds):
            each.code(frozenset())  # so that 0 stands for none
        self.networks: Ints = np.zeros((1, 0), np.int32)  # the code of each cell's
        self.pools: Ints = np.zeros((3, 1, 0), np.int32)  # each pool's kind, cell and free count
        self.free_devices = np.zeros(0)
        self.dedicated_cpus = np.zeros((2, 0))  # all of each node's, and the free ones

    @property
    def has_had_pools(self) -> bool:
        return len(self.pool_kinds.values) > 1

    def grow(self, nodes: int = 0, cells: int = 0, pools: int = 0) -> None:
        """Makes room for so many nodes, and for a node with so many cells and pools."""
        if nodes > len(self.free_devices) or cells > len(self.networks):
            self.rooms = {key: _grown(a, (cells, nodes), NONE) for key, a in self.rooms.items()}
            self.networks = _grown(self.networks, (cells, nodes), 0)
        if nodes > len(self.free_devices) or pools > self.pools.shape[1]:
            self.pools = _grown(self.pools, (0, pools, nodes), 0)
            self.free_devices = _grown(self.free_devices, (nodes,), 0)
            self.dedicated_cpus = _grown(self.dedicated_cpus, (0, nodes), 0)

    def put(self, row: int, old: Node, new: Node) -> None:
        cells = new.topology.cells
        self.grow(cells=len(cells))
        for index in range(max(len(old.rooms), len(cells))):
            before, after = (n.rooms[index] if index < len(n.rooms) else {} for n in (old, new))
            if before is after:
                continue
            for key in before.keys() - after.keys():
                self.rooms[key][index, row] = NONE
            for key, amount in after.items():
                if key not in self.rooms:
                    self.rooms[key] = np.full(self.networks.shape, NONE, np.int32)
                self.rooms[key][index, row] = max(NONE, min(amount, MOST))
            names = cells[index].networks if after else frozenset()
            self.networks[index, row] = self.network_sets.code(names)
        free = sum(room["free CPUs", 0] for room in new.rooms)
        self.dedicated_cpus[:, row] = sum(len(cell.dedicated) for cell in cells), free
        if old.topology.pools or new.topology.pools:
            self._put_pools(row, new)

    def _put_pools(self, row: int, node: Node) -> None:
        places = {None: NO_CELL} | {cell.id: n for n, cell in enumerate(node.topology.cells)}
        free = Counter[tuple[int, int]]()
        for pool in node.topology.pools:
            # Each provider has its own tag, and no spec can name it.
            facts = frozenset(fact for fact in pool.facts if fact[0] != PROVIDER_TAG)
            free[self.pool_kinds.code(facts), places.get(pool.numa_node, OTHER_CELL)] += pool.count
        self.grow(pools=len(free))
        self.pools[:, :, row] = 0
        for number, (where, count) in enumerate(free.items()):
            self.pools[:, number, row] = (*where, min(count, MOST))
        self.free_devices[row] = free.total()


def _grown(array: NDArray[Any], least: tuple[int, ...], filler: int) -> NDArray[Any]:
    more = [(0, max(0, wanted - has)) for wanted, has in zip(least, array.shape, strict=True)]
    return np.pad(array, more, constant_values=filler)
