"""Improves a draft by best fit and by short chains of moves. It is quick at any size."""

import itertools
import time
from collections.abc import Iterator

import numpy as np

from moorage.placement.hosts import Floats, Mask
from moorage.placement.table import Rows
from moorage.planning.draft import Abandoned, Draft
from moorage.planning.model import MEMORY, UNLIMITED, Ints, moves_in

_HOSTS_CONSIDERED = 200  # for one chain
_HOSTS_TRIED = 4
_FAILURES = 200  # in a row, after which the further wishes are taken to be hopeless too
_MOST_MOVES_PER_SLOT = 12


class Greedy:
    """Changes one draft in place."""

    def __init__(self, draft: Draft, deadline: float) -> None:
        self._draft, self._model, self._deadline = draft, draft.model, deadline
        self._is_busy = np.zeros(len(draft.net), bool)  # these hosts are being cleared
        self._homeless = np.zeros(len(draft.model.sizes), bool)  # no chain was found for these
        self._most_sent = UNLIMITED  # from one host, for the present wish
        self._by_bulk: list[int] = np.argsort(-draft.model.bulk, kind="stable").tolist()

    def settle(self) -> None:
        """Frees the room that no instance needs, and finds hosts for those that have none."""
        draft = self._draft
        unplaced = draft.unplaced
        for kind in np.flatnonzero(unplaced < 0).tolist():
            takers, surplus = np.flatnonzero(draft.net[:, kind] > 0), -int(unplaced[kind])
            for host in takers[np.argsort(~self._model.is_last[takers, kind], kind="stable")]:
                if number := min(surplus, draft.net.item(host, kind)):
                    draft.shift(host, kind, -number)
                    surplus -= number
        for kind in self._by_bulk:
            for _ in range(unplaced[kind]):
                if self._is_late() or not self._place(kind, may_chain=True):
                    break

    def retreat(self) -> None:
        """Gives up gains until the draft is valid. It is not for a model with a peak."""
        draft, model = self._draft, self._model
        while not draft.is_valid:
            short = np.flatnonzero(draft.unplaced > 0)
            givers = np.flatnonzero((draft.net[:, short] if len(short) else draft.net).min(1) < 0)
            net = draft.net[givers]
            gains = model.worth_after(net, givers) - model.worth_after(0 * net, givers)
            host = int(givers[np.lexsort([gains / moves_in(net), (net > 0).any(1)])[0]])
            if model.drained[host]:  # each instance that leaves it is a gain of its own
                kinds = short if len(short) else np.arange(net.shape[1])
                draft.shift(host, int(kinds[draft.net[host, kinds].argmin()]), 1)
            else:
                for kind in np.flatnonzero(draft.net[host]).tolist():
                    draft.shift(host, kind, -draft.net.item(host, kind))
        self.settle()

    def advance(self) -> None:
        """Makes what further gains the budget allows, the cheapest first."""
        draft, failures = self._draft, 0
        self._homeless[:] = False
        for host, room in self._wishes():
            if self._is_late() or draft.moves >= self._model.budget or failures > _FAILURES:
                return
            failures += not self._model.slot.any()  # those wishes end by themselves
            with draft.attempt():
                if isinstance(room, int):
                    self._send_or_abandon(host, room)
                else:
                    self._clear(host, room, may_chain=True)
                if draft.moves > self._model.budget:
                    raise Abandoned
                failures = 0

    def reach_peak(self) -> bool:
        """Brings every host down to the model's peak, and says whether that worked."""
        self.advance()
        return self._draft.is_valid and bool((self._draft.room[:, MEMORY] >= 0).all())

    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def _wishes(self) -> Iterator[tuple[int, Ints | int | None]]:
        """Yields a host with the room that it needs, a kind to give, or None to give everything."""
        draft, model = self._draft, self._model
        if model.peak is not None:
            for host in np.argsort(draft.room[:, MEMORY], kind="stable").tolist():
                if draft.room[host, MEMORY] < 0:
                    yield host, np.where(np.arange(len(model.slot)) == MEMORY, 0, draft.room[host])
        elif model.values_empty_hosts:
            staying = model.population - model.count.sum(1)
            weights = draft.population + (model.capacity - draft.room) @ model.scarcity
            for host in np.argsort(weights, kind="stable").tolist():
                moves = int(np.minimum(draft.held(host), model.count[host]).sum())
                if draft.population[host] and not staying[host]:
                    yield from [(host, None)] if draft.moves + moves <= model.budget else ()
        elif model.slot.any():
            yield from self._wishes_for_slots()
        else:
            drained = np.flatnonzero(model.drained)
            for kind in self._by_bulk:
                hosts = np.repeat(drained, model.count[drained, kind] + draft.net[drained, kind])
                wishes = ((host, kind) for host in hosts.tolist())
                yield from itertools.takewhile(lambda wish: not self._homeless[wish[1]], wishes)

    def _wishes_for_slots(self) -> Iterator[tuple[int, Ints]]:
        """Yields the slots that one move gains, then those that two gain, and so on."""
        draft, model = self._draft, self._model
        for most in range(1, _MOST_MOVES_PER_SLOT + 1):
            hosts = np.flatnonzero(model.has_slots)
            while len(hosts):
                lacks = model.slot - draft.spare[:, hosts].T
                moves = self._fewest_moves(hosts, lacks, ~self._homeless)
                order = np.lexsort([lacks.clip(0) @ model.scarcity, moves])
                gaining, failures = [], 0
                for host in hosts[order[moves[order] <= most]].tolist():
                    if draft.moves + most > model.budget:
                        return
                    self._most_sent, slots = most, model.slots(draft.room[host], host)
                    yield host, (slots + 1) * model.slot
                    if model.slots(draft.room[host], host) > slots:
                        gaining.append(host)
                    elif (failures := failures + 1) > _FAILURES + len(gaining):
                        break
                hosts = np.array(gaining, np.intp)

    def _fewest_moves(self, hosts: Rows, lacks: Ints, kinds: Mask) -> Floats:
        """Returns a lower bound on how many of these kinds each host must give for more room."""
        held, fewest = self._draft.held(hosts)[:, kinds], np.zeros(len(hosts))
        for sizes, lack in zip(self._model.sizes[kinds].T, lacks.T, strict=True):
            if (lack > 0).any():
                order = np.argsort(-sizes)[: np.count_nonzero(sizes)]
                counts, sizes = held[:, order], sizes[order]
                before = np.cumsum(counts * sizes, axis=1) - counts * sizes
                needed = (-((before - lack[:, None]) // sizes)).clip(0, counts)
                moves = np.where(needed @ sizes >= lack, needed.sum(1), np.inf)
                fewest = np.maximum(fewest, moves)
        return fewest

    def _clear(self, host: int, room: Ints | None, may_chain: bool) -> None:
        """Sends instances away until a host has that room or, without one, is empty."""
        draft, model, sent = self._draft, self._model, 0
        self._is_busy[host] = True
        try:
            while draft.population[host] if room is None else (draft.room[host] < room).any():
                if (sent := sent + 1) > self._most_sent:
                    raise Abandoned
                kinds = np.flatnonzero(draft.held(host))
                if room is None:
                    self._send_or_abandon(host, int(kinds[model.bulk[kinds].argmax()]))
                    continue
                # First the kind that covers most of the lack, and among equals the smallest.
                lack = (room - draft.room[host]).clip(0)
                covered = (np.minimum(model.sizes[kinds], lack) / lack.clip(1)).sum(1)
                order = np.lexsort([model.bulk[kinds], -covered])
                useful = kinds[order[covered[order] > 0]].tolist()
                tries = [(each, False) for each in useful] + [(e, True) for e in useful[:may_chain]]
                if not any(self._send(host, *each) for each in tries):
                    raise Abandoned
        finally:
            self._is_busy[host] = False

    def _send_or_abandon(self, host: int, kind: int) -> None:
        if not self._send(host, kind, may_chain=True):
            raise Abandoned

    def _send(self, host: int, kind: int, may_chain: bool) -> bool:
        if is_placed := self._place(kind, may_chain):
            self._draft.shift(host, kind, -1)
        return is_placed

    def _place(self, kind: int, may_chain: bool) -> bool:
        """Has the host with the tightest room take an instance, or one that can make room."""
        draft, model = self._draft, self._model
        if len(hosts := np.flatnonzero(draft.takers(kind) & ~self._is_busy)):
            looseness = model.scarcity @ draft.spare[:, hosts] + 1e6 * model.is_last[hosts, kind]
            draft.shift(int(hosts[looseness.argmin()]), kind, 1)
            return True
        if may_chain and not self._homeless[kind]:
            for host in self._hosts_that_could_make_room(kind):
                with draft.attempt():
                    kept = draft.room[host] - draft.spare[:, host]
                    needed = np.where(model.sizes[kind], kept + model.sizes[kind], draft.room[host])
                    self._clear(host, needed, may_chain=False)
                    draft.shift(host, kind, 1)
                    return True
            self._homeless[kind] = True
        return False

    def _hosts_that_could_make_room(self, kind: int) -> list[int]:
        draft, model = self._draft, self._model
        is_in_use = (draft.population > 0) | (not model.values_empty_hosts)
        hosts = np.flatnonzero(model.allowed[:, kind] & is_in_use & ~self._is_busy)
        lacks = (model.sizes[kind] - draft.spare[:, hosts].T).clip(0) * (model.sizes[kind] > 0)
        nearest = np.argsort(lacks @ model.scarcity, kind="stable")[:_HOSTS_CONSIDERED]
        hosts, lacks = hosts[nearest], lacks[nearest]
        can_leave = draft.held(hosts).any(0) & ~(model.sizes >= model.sizes[kind]).all(1)
        kinds = np.flatnonzero(can_leave)
        can_leave[kinds] = self._fit_somewhere(kinds)
        moves = self._fewest_moves(hosts, lacks, can_leave)
        best = np.argsort(moves, kind="stable")[:_HOSTS_TRIED]
        return list(hosts[best[np.isfinite(moves[best])]].tolist())

    def _fit_somewhere(self, kinds: Rows) -> Mask:
        fits = self._model.allowed[:, kinds] & ~self._is_busy[:, None]
        for spare, sizes in zip(self._draft.spare, self._model.sizes[kinds].T, strict=True):
            fits &= spare.clip(0)[:, None] >= sizes
        return np.asarray(fits.any(0))
