"""Fits the instances of one request, each beside those that went to the same node before it."""

from moorage import deadlines
from moorage.placement.topology.fit import fit
from moorage.placement.topology.node import BARE, Node
from moorage.placement.topology.records import Fit
from moorage.placement.topology.topologies import Topologies
from moorage.placement.topology.wants import Wants

Sources = tuple[tuple[str, ...], ...]  # for each request for devices, the provider of each device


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
        self._fits_from: dict[tuple[int, int, Sources], Fit | None] = {}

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

    def fit_from(self, row: int, placed: int, sources: Sources) -> Fit | None:
        """Returns what the next instance would hold, if its devices come from these providers."""
        if (key := (row, placed, sources)) not in self._fits_from:
            pairs = zip(self.wants.devices, sources, strict=True)
            wants = self.wants._replace(devices=tuple(d._replace(providers=p) for d, p in pairs))
            self._fits_from[key] = fit(self.node(row, placed), wants, self._topologies.packs)
        return self._fits_from[key]

    def settle(self, row: int, placed: int, taken: Fit | None) -> None:
        """Gives the next instance on a node this fit, in place of its own first choice."""
        self._fits.setdefault(row, [])[placed:] = [taken]
        del self._nodes.get(row, [])[placed + 1 :]
