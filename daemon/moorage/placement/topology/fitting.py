"""Fits the instances of one request, each beside those that went to the same node before it."""

from moorage import deadlines
from moorage.placement.topology.fit import fit
from moorage.placement.topology.node import BARE, Node
from moorage.placement.topology.records import Fit
from moorage.placement.topology.topologies import Topologies
from moorage.placement.topology.wants import Wants


class Fitting:
    """Remembers the fits of one search, during which the nodes do not change.

    `placed` is the number of the request's instances that a node has been given. If it is
    negative, the node has lost `vacated` instead, as for a resize.
    """

    def __init__(self, topologies: Topologies, wants: Wants, vacated: Fit | None = None) -> None:
        self._topologies, self.wants = topologies, topologies.aliases.resolve(wants)
        # An assumed fit may name CPUs that are really another instance's.
        self._vacated = vacated if vacated and not vacated.is_assumed else Fit()
        self._fits: dict[int, list[Fit | None]] = {}  # by row; it ends with None once it is full
        self._nodes: dict[int, list[Node]] = {}

    def node(self, row: int, placed: int = 0) -> Node:
        """Returns a node with these instances on it, or with as many as fit."""
        first = self._topologies.nodes.get(row, BARE)
        if placed <= 0:
            return first.changed(first.topology.minus(self._vacated.parts)) if placed else first
        nodes = self._nodes.setdefault(row, [first])
        while len(nodes) <= placed and (last := self.fit(row, len(nodes) - 1)):
            deadlines.check()
            nodes.append(nodes[-1].changed(nodes[-1].topology.plus(last.parts)))
        return nodes[min(placed, len(nodes) - 1)]

    def fit(self, row: int, placed: int = 0) -> Fit | None:
        """Returns what the next instance would hold on a node."""
        if placed < 0:
            return fit(self.node(row, placed), self.wants, self._topologies.packs)
        fits = self._fits.setdefault(row, [])
        while len(fits) <= placed and (not fits or fits[-1]):
            fits.append(fit(self.node(row, len(fits)), self.wants, self._topologies.packs))
        return fits[min(placed, len(fits) - 1)]
