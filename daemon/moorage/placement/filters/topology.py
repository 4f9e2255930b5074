"""Filters for NUMA cells and PCI devices."""

import abc

import numpy as np
from numpy.typing import NDArray

from moorage import deadlines
from moorage.placement.hosts import Floats, Hosts, Mask
from moorage.placement.request import Request
from moorage.placement.rules import Filter
from moorage.placement.topology import reasons
from moorage.placement.topology.devices import Assigner
from moorage.placement.topology.fitting import Fitting
from moorage.placement.topology.screening import Screen, Verdicts
from moorage.placement.topology.wants import DeviceRequest, Wants


class _TopologyFilter(Filter, abc.ABC):
    """Screens all hosts with arrays, and looks at single nodes only where that leaves a doubt."""

    @abc.abstractmethod
    def is_needed(self, wants: Wants) -> bool: ...

    @abc.abstractmethod
    def screen(self, screen: Screen, wants: Wants) -> Verdicts: ...

    @abc.abstractmethod
    def takes(self, fitting: Fitting, row: int, placed: int) -> bool: ...

    def __call__(self, hosts: Hosts, request: Request) -> Mask | None:
        fitting = request.fitting
        if fitting is None or not self.is_needed(fitting.wants):
            return None
        placed = placed_counts(hosts)
        if len(hosts) == 1:
            return np.array([self.takes(fitting, hosts.row(0), placed.item())])
        screen = _screen(hosts)
        if placed.min(initial=0) == 0 < placed.max(initial=0):
            counts = screen.counts(fitting.wants)
            if counts is not None:
                return np.asarray(counts > placed)
        possible, passes = self.screen(screen, fitting.wants)
        is_doubtful = (possible & (~passes | (placed > 0))) | (placed < 0)
        for index in deadlines.in_time(is_doubtful.nonzero()[0].tolist()):
            passes[index] = self.takes(fitting, hosts.row(index), placed.item(index))
        return passes


class NUMATopologyFilter(_TopologyFilter):
    """Passes hosts that have a cell for each of the instance's, near its devices and networks."""

    def is_needed(self, wants: Wants) -> bool:
        return wants.guest is not None

    def screen(self, screen: Screen, wants: Wants) -> Verdicts:
        return screen.cells(wants)

    def takes(self, fitting: Fitting, row: int, placed: int) -> bool:
        return fitting.fit(row, placed) is not None

    def shortfall(self, hosts: Hosts, request: Request) -> Floats:
        screen, wants = _screen(hosts), _fitting(request).wants
        assert wants.guest is not None
        return screen.shortfall(wants.guest) + 10_000 * screen.missing_devices(wants.devices)

    def explain(self, host: Hosts, request: Request) -> str:
        fitting = _fitting(request)
        return reasons.why_no_fit(
            fitting.node(host.row(0), placed_counts(host).item()), fitting.wants
        )


class PciPassthroughFilter(_TopologyFilter):
    """Passes hosts that have the instance's PCI devices, on whichever cells."""

    def is_needed(self, wants: Wants) -> bool:
        return bool(wants.devices)

    def screen(self, screen: Screen, wants: Wants) -> Verdicts:
        return screen.devices(wants.devices)

    def takes(self, fitting: Fitting, row: int, placed: int) -> bool:
        assigner = Assigner(fitting.node(row, placed).topology, fitting.wants.devices)
        return not isinstance(assigner.assign(None), DeviceRequest)

    def shortfall(self, hosts: Hosts, request: Request) -> Floats:
        return _screen(hosts).missing_devices(_fitting(request).wants.devices)

    def explain(self, host: Hosts, request: Request) -> str:
        fitting = _fitting(request)
        node = fitting.node(host.row(0), placed_counts(host).item())
        return reasons.why_no_devices(node, fitting.wants.devices) or self.reason


def _fitting(request: Request) -> Fitting:
    assert request.fitting is not None
    return request.fitting


def _screen(hosts: Hosts) -> Screen:
    return Screen(hosts.cluster.topologies.columns, hosts.pick)


def placed_counts(hosts: Hosts) -> NDArray[np.intp]:
    """Returns how many of the request's instances each host has been given so far."""
    return (
        np.zeros(len(hosts), np.intp) if hosts.placed is None else hosts.placed[0].astype(np.intp)
    )
