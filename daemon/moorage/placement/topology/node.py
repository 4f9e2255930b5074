"""One node's topology with its use, in the form that a fit reads."""

from typing import NamedTuple, Self

from moorage.placement.topology.rooms import Room, room_of
from moorage.placement.topology.use import Topology


class Node(NamedTuple):
    """A topology, and the room in each of its cells under the node's allocation ratios."""

    topology: Topology
    ratios: tuple[float, float]  # for CPUs and for RAM
    rooms: tuple[Room, ...]

    @classmethod
    def of(cls, topology: Topology, ratios: tuple[float, float], old: "Node | None" = None) -> Self:
        """Makes a node. It takes the rooms of unchanged cells from `old`."""
        has_smt, known = topology.has_smt, {}
        if old and (old.ratios, old.topology.has_smt) == (ratios, has_smt):
            known = dict(zip(old.topology.cells, old.rooms, strict=True))
        rooms = (known.get(cell) or room_of(cell, *ratios, has_smt) for cell in topology.cells)
        return cls(topology, ratios, tuple(rooms))

    def changed(self, topology: Topology) -> "Node":
        return Node.of(topology, self.ratios, self)


BARE = Node(Topology(), (1.0, 1.0), ())  # a node that reports no cells and no devices
