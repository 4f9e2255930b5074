"""Judges each of Placement's allocations, for devices that Placement tracks too. No I/O."""

from collections.abc import Callable, Sequence

import numpy as np

from moorage import deadlines
from moorage.openstack.nova.candidates import Amounts
from moorage.openstack.nova.nodes import ComputeNode
from moorage.openstack.nova.offers import Offers
from moorage.placement.filters.topology import placed_counts
from moorage.placement.hosts import Hosts, Mask
from moorage.placement.request import Request
from moorage.placement.rules import Filter
from moorage.placement.topology.fitting import Fitting, Sources
from moorage.records import Json


class BoundDevices(Filter):
    """Passes hosts on which the instance fits with the very devices that an allocation names."""

    is_slow = True
    reason = "has no allocation in Placement whose devices are free, and near a cell with room"

    def __init__(self, offers: Offers, suffixes: Sequence[Sequence[str]]) -> None:
        """`suffixes` has, for each request for devices, the groups that ask for them."""
        self.name, self._offers, self._suffixes = "PCI in Placement", offers, suffixes

    def sources(self, allocation: Json) -> Sources:
        providers = allocation["mappings"]
        return tuple(tuple(sorted(providers[s][0] for s in each)) for each in self._suffixes)

    def acceptor(self, fitting: Fitting, row: int, placed: int) -> Callable[[Json], bool]:
        """Returns a test for the allocations of one node."""
        return lambda allocation: bool(fitting.fit_from(row, placed, self.sources(allocation)))

    def __call__(self, hosts: Hosts, request: Request) -> Mask:
        assert request.fitting is not None
        passes = []
        for index, placed in deadlines.in_time(enumerate(placed_counts(hosts).tolist())):
            node, accepts = (
                hosts.record(index),
                self.acceptor(request.fitting, hosts.row(index), placed),
            )
            assert isinstance(node, ComputeNode)
            passes.append(self._offers.allocation(node.uuid, Amounts(), accepts) is not None)
        return np.array(passes, bool)
