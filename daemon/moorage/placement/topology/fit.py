"""Fits one instance to one node, and chooses the same cells as Nova.

Nova tries every ordered choice of host cells, and takes the first that works. This search finds
the same choice, but follows only those that a matching of guest cells to host cells can complete.
"""

import functools
import heapq
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from moorage import deadlines
from moorage.placement.topology import pinning
from moorage.placement.topology.devices import Assigner, merged, on_same_sockets
from moorage.placement.topology.node import Node
from moorage.placement.topology.records import CellFit, Fit
from moorage.placement.topology.rooms import needs_of
from moorage.placement.topology.wants import DeviceRequest, Guest, Wants


def fit(node: Node, wants: Wants, packs: bool) -> Fit | None:
    """Returns what the instance would hold. With `packs`, fuller cells are tried first."""
    if wants.guest:
        return CellSearch(node, wants, packs).first()
    devices = Assigner(node.topology, wants.devices).assign(None)
    return None if isinstance(devices, DeviceRequest) else Fit((), devices)


class _Supply(NamedTuple):
    """Something of which the chosen cells must have enough between them."""

    by_cell: Sequence[int]
    wanted: int


class CellSearch:
    """The search for a guest's host cells. A cell is known by its index in the node."""

    def __init__(self, node: Node, wants: Wants, packs: bool) -> None:
        assert wants.guest is not None
        self._node, self._cells, self._wants = node, node.topology.cells, wants
        self._guest: Guest = wants.guest
        self.assigner = Assigner(node.topology, wants.devices)
        known = dict.fromkeys(key for room in node.rooms for key in room)
        self.needs = [needs_of(self._guest, n, known) for n in range(len(self._guest.cells))]
        order = self._by_preference(packs)
        fitting = {
            needs: [i for i in order if all(need.met_by(node.rooms[i]) for need in needs)]
            for needs in set(self.needs)
        }
        self.options = [fitting[needs] for needs in self.needs]  # for each guest cell
        self._supplies = [*self._of_networks(), *self._of_devices()]
        self._hopeless: set[Hashable] = set()

    def first(self) -> Fit | None:
        return self._extend([]) if self._is_promising([]) else None

    def can_complete(self, chosen: Sequence[int]) -> bool:
        """Says whether each of the remaining guest cells can have a host cell of its own."""
        holder: dict[int, int] = {}  # the guest cell on each host cell

        def seat(guest_cell: int, tried: set[int]) -> bool:
            options = [i for i in self.options[guest_cell] if i not in tried]
            for index in sorted(options, key=holder.__contains__):  # free ones first
                if index not in tried:
                    tried.add(index)
                    if index not in holder or seat(holder[index], tried):
                        holder[index] = guest_cell
                        return True
            return False

        return all(seat(n, set(chosen)) for n in range(len(chosen), len(self.options)))

    def _by_preference(self, packs: bool) -> list[int]:
        indexes = range(len(self._cells))
        if len(self._cells) <= len(self._guest.cells):
            return list(indexes)
        sign, pools = 1 if packs else -1, self._node.topology.pools

        def key(index: int) -> tuple[int, int, int]:
            cell = self._cells[index]
            devices = sum(pool.count for pool in pools if pool.numa_node == cell.id)
            is_shared = self._guest.cpu_policy == "shared"
            cpus = -cell.cpu_usage if is_shared else self._node.rooms[index]["free CPUs", 0]
            free_mb = cell.memory_mb - cell.memory_usage
            return -devices if self._wants.devices else devices, sign * cpus, sign * free_mb

        return sorted(indexes, key=key)

    def _of_networks(self) -> list[_Supply]:
        found = ([name in c.networks for c in self._cells] for name in self._wants.networks)
        return [_Supply(by_cell, 1) for by_cell in found if any(by_cell)]

    def _of_devices(self) -> list[_Supply]:
        """Gives what each cell brings within reach. It may overstate, but never understates."""
        supplies = []
        for request in merged(self._wants.devices):
            free, policy = Counter[int | None](), request.policy
            for pool in self.assigner.usable(request):
                free[pool.numa_node] += pool.count
            reach = (
                on_same_sockets(self._cells, [c.id]) if policy == "socket" else {c.id}
                for c in self._cells
            )
            by_cell = [sum(free[each] for each in cells) for cells in reach]
            anywhere = {"preferred": free.total(), "legacy": free[None]}.get(policy, 0)
            supplies.append(_Supply(by_cell, request.count_wanted - anywhere))
        return supplies

    def _is_promising(self, chosen: Sequence[int]) -> bool:
        later = self.options[len(chosen) :]
        rest = set[int]().union(*later).difference(chosen) if self._supplies else ()
        return self.can_complete(chosen) and all(
            sum(by_cell[i] for i in chosen)
            + sum(heapq.nlargest(len(later), (by_cell[i] for i in rest)))
            >= wanted
            for by_cell, wanted in self._supplies
        )

    def _extend(self, chosen: list[int]) -> Fit | None:
        if len(chosen) == len(self.options):
            return self._finish(chosen)
        for index in self.options[len(chosen)]:
            trial = [*chosen, index]
            if index in chosen or (self._hopeless and self._key(trial) in self._hopeless):
                continue
            if self._is_promising(trial) and (found := self._extend(trial)):
                return found
            deadlines.check()
            self._hopeless.add(self._key(trial))
        return None

    def _key(self, chosen: Sequence[int]) -> Hashable:
        """Is equal for choices that differ only in their order, or in cells that are alike."""
        return tuple(sorted(self._kinds[index] for index in chosen))

    @functools.cached_property
    def _kinds(self) -> list[int]:
        matching = zip(self.assigner.pools, *self.assigner.matches.values(), strict=True)
        with_devices = {pool.numa_node for pool, *matches in matching if any(matches)}
        likeness = [
            (
                cell.id if cell.id in with_devices else None,
                cell.socket,
                cell.networks & self._wants.networks,
                [index in each for each in self.options],
            )
            for index, cell in enumerate(self._cells)
        ]
        return [likeness.index(each) for each in likeness]

    def _finish(self, chosen: Sequence[int]) -> Fit | None:
        devices = self.assigner.assign([self._cells[index].id for index in chosen])
        if isinstance(devices, DeviceRequest):
            return None
        return Fit(tuple(self._place(*each) for each in enumerate(chosen)), devices)

    def _place(self, number: int, index: int) -> CellFit:
        guest, cell = self._guest, self._cells[index]
        wanted, pages = guest.cells[number], self.needs[number][0].met_by(self._node.rooms[index])
        assert pages is not None
        place = cell.id, wanted.memory_mb, pages[1] or None, wanted.shared
        if not wanted.dedicated:
            return CellFit(*place)
        has_emulator = guest.isolates_emulator and number == 0
        cpus, emulator, idle = pinning.pin(
            cell, len(wanted.dedicated), guest.thread_policy, has_emulator
        )
        return CellFit(*place, tuple(zip(wanted.dedicated, cpus, strict=True)), emulator, (*idle,))
