"""Judges most hosts with arrays, and leaves only the doubtful ones for a fit.

A host is `possible` if it meets conditions that every fit needs, and `sure` if it meets conditions
under which a fit always exists. For most requests the two are the same.
"""

import operator
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.placement.topology.columns import MOST, NO_CELL, Columns
from moorage.placement.topology.devices import Match, match, merged
from moorage.placement.topology.rooms import NOT_USED_UP, Need, needs_of
from moorage.placement.topology.wants import DeviceRequest, Guest, Wants

Mask = NDArray[np.bool_]
Pick = Callable[[NDArray[Any]], NDArray[Any]]  # selects some hosts from an array's last axis

_NO_CELLS = 1e6  # farther from a fit than any host that has cells


class Verdicts(NamedTuple):
    possible: Mask
    sure: Mask


class _Offer(NamedTuple):
    """What each host's pools have for one request."""

    request: DeviceRequest
    free: NDArray[Any]  # by pool and host
    has_held_back: Mask


class _Supply(NamedTuple):
    """What a guest could reach of one network, or of the devices for one request."""

    near: NDArray[Any]  # by cell and host: what that cell adds
    others: NDArray[Any]  # by host: what may be in reach whichever cells are chosen
    wanted: int
    is_sure: Mask | bool  # by cell and host: whether a guest there is served if the sum is enough


class Screen:
    """The arrays of some hosts."""

    def __init__(self, columns: Columns, pick: Pick) -> None:
        self._columns, self._pick = columns, pick
        self._shape = pick(columns.networks).shape

    def devices(self, requests: Sequence[DeviceRequest]) -> Verdicts:
        """Judges the devices of an instance that has no cells."""
        offers, is_simple = self._offers(requests)
        enough = [each.free.sum(0) >= each.request.count_wanted for each in offers]
        possible = np.logical_and.reduce(enough)
        return Verdicts(possible, possible & is_simple)

    def cells(self, wants: Wants) -> Verdicts:
        assert wants.guest is not None
        usable, seats = np.zeros(self._shape, bool), 0
        possible, sure = np.ones((2, self._shape[1]), bool)
        # The largest guest cells choose first. They are sure of a place if enough cells suit them.
        for needs, alike in self._shapes(wants.guest):
            fits, seats = self._meeting(needs), seats + alike
            usable |= fits
            possible &= usable.sum(0, np.int8) >= seats
            sure &= fits.sum(0, np.int8) >= seats
        if not (wants.networks or wants.devices):
            return Verdicts(possible, sure)

        # Any usable cell can be part of the guest's, so one that has everything near is enough.
        offers, is_simple = self._offers(wants.devices)
        may_serve, serves = usable.copy(), usable.copy()
        for near, others, wanted, is_sure in (*self._networks(wants), *map(self._supply, offers)):
            possible &= (near * usable).sum(0) + others >= wanted
            may_serve &= (is_enough := near + others >= wanted)
            serves &= is_enough & is_sure
        if seats == 1:
            possible &= may_serve.any(0)
        return Verdicts(possible, sure & is_simple & serves.any(0))

    def counts(self, wants: Wants) -> NDArray[np.int64] | None:
        """Counts the instances that each host takes, if no choice of theirs can change that."""
        guest = wants.guest
        is_alone = guest and len(guest.cells) == 1 and not (wants.devices or wants.networks)
        if not (guest and is_alone) or guest.thread_policy == "require":
            return None
        [(needs, _)] = self._shapes(guest)
        counts = np.where(self._meeting(needs), MOST, 0)
        for need in needs:
            if need.amount and need.measure not in NOT_USED_UP:
                amount = min(need.amount, MOST)
                counts = np.minimum(counts, sum(r.clip(0) // amount for r in self._rooms(need)))
        return np.asarray(counts.sum(0))

    def shortfall(self, guest: Guest) -> NDArray[np.float64]:
        """Returns how far each host's best cell is from the largest guest cell, in thousandths."""
        lacks = np.zeros(self._shape)
        for need in self._shapes(guest)[0][0]:
            best = np.max([np.zeros(self._shape), *self._rooms(need)], axis=0)
            lacks += (1 - best / max(1, need.amount)).clip(0)
        has_cells = self._meeting([Need("free CPUs", (("free CPUs", 0),), 0)]).any(0)
        return np.where(has_cells, 1000 * lacks.min(0), _NO_CELLS)

    def missing_devices(self, requests: Sequence[DeviceRequest]) -> NDArray[np.float64]:
        """Returns how many devices each host lacks. One that has no such pool is farthest."""
        kinds, lacks = self._pick(self._columns.pools)[0], np.zeros(self._shape[1])
        for request, free, _ in self._offers(requests)[0]:
            lacks += (request.count_wanted - free.sum(0)).clip(0)
            lacks += request.count_wanted * ~(self._matches(request, kinds) == Match.YES).any(0)
        return lacks

    def _shapes(self, guest: Guest) -> list[tuple[tuple[Need, ...], int]]:
        """Returns the guest cells' distinct needs, the largest first, and how many have each."""
        all_needs = (needs_of(guest, n, self._columns.rooms) for n in range(len(guest.cells)))
        shapes = Counter(all_needs).items()
        return sorted(shapes, key=lambda shape: [-need.amount for need in shape[0]])

    def _rooms(self, need: Need) -> list[NDArray[Any]]:
        rooms = self._columns.rooms
        return [self._pick(rooms[key]) for key in need.keys if key in rooms]

    def _meeting(self, needs: Sequence[Need]) -> Mask:
        fits = np.ones(self._shape, bool)
        for need in needs:
            meets = np.zeros(self._shape, bool)
            for room in self._rooms(need):
                meets |= room >= need.amount
            fits &= meets
        return fits

    def _matches(self, request: DeviceRequest, kinds: NDArray[Any]) -> NDArray[Any]:
        return self._columns.pool_kinds.answers(np.int8, _match, request.specs).take(kinds)

    def _offers(self, requests: Sequence[DeviceRequest]) -> tuple[list[_Offer], Mask]:
        """Also marks the hosts on which no two requests compete for a pool."""
        kinds, _, counts = self._pick(self._columns.pools)
        offers, users = [], np.zeros(kinds.shape, np.uint8)
        for request in merged(requests):
            matches = np.where(counts > 0, self._matches(request, kinds), Match.NO)
            users += matches != Match.NO
            has_held_back = (matches == Match.HELD_BACK).any(0)
            offers.append(_Offer(request, counts * (matches == Match.YES), has_held_back))
        is_bound = any(each.providers for each in requests)
        return offers, np.asarray((users < 2).all(0) & (not is_bound))

    def _networks(self, wants: Wants) -> Iterator[_Supply]:
        codes = self._pick(self._columns.networks)
        for name in wants.networks:
            near = self._columns.network_sets.answers(bool, operator.contains, name).take(codes)
            # A network that no cell of a host has is near them all.
            yield _Supply(near, np.asarray(~near.any(0)), 1, True)

    def _supply(self, offer: _Offer) -> _Supply:
        request, free, has_held_back = offer
        places, wanted = self._pick(self._columns.pools)[1], request.count_wanted
        near = np.array([(free * (places == n)).sum(0) for n in range(self._shape[0])])
        if request.policy in ("required", "legacy"):
            others = (free * (places == NO_CELL)).sum(0) * (request.policy == "legacy")
            return _Supply(near, others, wanted, ~has_held_back | (near >= wanted))
        is_sure = (near >= wanted) | (~has_held_back & (request.policy == "preferred"))
        return _Supply(np.zeros_like(near), free.sum(0), wanted, is_sure)


def _match(facts: Any, specs: Any) -> Match:
    return match(facts, specs) if facts else Match.NO
