"""Finds each host's cheapest change, once every kind and every move has a price.

A host pays for each instance that it gives, and earns the price of each that it takes. With
prices the hosts no longer depend on each other, so the sum of their least costs is a lower bound
on the cost of any solution (a Lagrangian bound).
"""

from typing import Any, NamedTuple

import numpy as np

from moorage.placement.hosts import Floats, Mask
from moorage.placement.table import Rows
from moorage.planning.knapsack import Grid, Knapsack
from moorage.planning.model import MEMORY, UNLIMITED, Ints, Model, Net

_CELLS = 320_000  # of one table
_ALL_CELLS = 3_000_000
_FEWEST_CELLS = 20_000
_CHOICES_PER_HOST = 100  # that a search keeps, on average
_TIE = 1e-9


class Prices(NamedTuple):
    """The price of an instance of each kind, and that of a move."""

    kinds: Floats
    move: float


class Pricing:
    """Prices all hosts of a model, a group of like ones at a time."""

    def __init__(self, model: Model) -> None:
        self._model = model
        patterns = np.packbits(np.column_stack([model.allowed, model.has_slots]), axis=1)
        numbers: dict[bytes, int] = {}
        group_of = np.array([numbers.setdefault(each.tobytes(), len(numbers)) for each in patterns])
        count = len(numbers)
        cells = min(_CELLS, max(_FEWEST_CELLS, _ALL_CELLS // count))
        hosts = (np.flatnonzero(group_of == number) for number in range(count))
        self._groups = [_Group(model, each, cells) for each in hosts]
        # Some host could take these without end, so any price would make the bound worthless.
        self.unpriced: Mask = np.any([each.weightless for each in self._groups], axis=0)

    def least_cost(self, prices: Prices) -> float:
        """Returns a cost that the hosts' changes cannot get below in all."""
        return sum(float(each.search(prices).floor.sum()) for each in self._groups)

    def best_changes(self, prices: Prices) -> tuple[float, Net]:
        """Returns what `least_cost` does, and the best change that was found for each host."""
        least, net = 0.0, np.zeros_like(self._model.count)
        for group in self._groups:
            found = group.search(prices)
            least += float(found.floor.sum())
            net[group.hosts] = group.changes(found)
        return least, net


class _Found(NamedTuple):
    floor: Floats  # by host: no change costs less
    given: Mask  # by host and lot
    is_emptied: Mask
    knapsack: Knapsack


class _Group:
    """Hosts that may take the same kinds, and so share one knapsack table.

    What a host may give is split into lots of 1, 2, 4... instances of a kind. Any number of
    instances is then a choice of lots.
    """

    def __init__(self, model: Model, hosts: Rows, cells: int) -> None:
        self._model, self.hosts = model, hosts
        self._kinds = np.flatnonzero(model.allowed[hosts[0]])
        self._slots = int(model.has_slots[hosts[0]])
        self._items = np.vstack([model.sizes[self._kinds], *[model.slot] * self._slots])
        self._grid = grid = self._choose_grid(cells)
        self._lot_kinds, self._lot_counts = _lots(model.count[hosts])
        self._room = model.room[hosts][:, grid.resources]
        self._freed = model.sizes[:, grid.resources][self._lot_kinds] * self._lot_counts[..., None]
        takes_no_step = ~grid.place(model.sizes[:, grid.resources]).any(1)
        self.weightless: Mask = takes_no_step & model.allowed[hosts[0]]

    def _choose_grid(self, cells: int) -> Grid:
        model, capacity = self._model, self._model.capacity[self.hosts]
        most_room = capacity.max(0)
        demand = np.append(model.count.sum(0)[self._kinds], [len(capacity)] * self._slots)
        tightness = demand @ self._items / np.maximum(capacity.sum(0, float), 1)
        tightest = [each for each in np.argsort(-tightness).tolist() if tightness[each] > 0]
        tightest = [each for each in tightest if most_room[each] < UNLIMITED // 2]
        if model.peak is not None:
            tightest = [MEMORY, *(each for each in tightest if each != MEMORY)]
        grid = Grid.of(self._items, most_room, tightest, cells)
        if self._slots and not grid.place(model.slot[grid.resources]).any():
            steps = np.where(model.slot > 0, most_room // np.maximum(model.slot, 1), UNLIMITED)
            limiting = int(steps.argmin())  # a slot is tiny, and still must take some room
            return Grid(np.array([limiting]), model.slot[[limiting]], (int(steps.min()) + 1,))
        return grid

    def search(self, prices: Prices) -> _Found:
        model, hosts = self._model, self.hosts
        worths = np.append(prices.kinds[self._kinds], [1.0] * self._slots)
        knapsack = Knapsack(self._grid, self._items, worths)
        each = prices.kinds[self._lot_kinds] + prices.move - model.drained[hosts, None]
        costs = each * self._lot_counts
        floor, best, given = self._choose_lots(knapsack, costs)
        is_emptied = np.zeros(len(hosts), bool)
        if model.values_empty_hosts:
            can_empty = self._lot_counts.sum(1) == model.population[hosts]
            emptying = np.where(can_empty, costs.sum(1) - 1, np.inf)
            is_emptied, floor = emptying < best, np.minimum(floor, emptying)
            given[is_emptied] = True
        staying = (model.population * model.drained)[hosts]
        return _Found(floor + staying, given, is_emptied, knapsack)

    def changes(self, found: _Found) -> Net:
        net = np.zeros_like(self._model.count[self.hosts])
        places = np.arange(len(net))[:, None], self._lot_kinds
        np.subtract.at(net, places, self._lot_counts * found.given)
        room = self._model.room_after(net, self.hosts) * ~found.is_emptied[:, None]
        net[:, self._kinds] += found.knapsack.fill(room)[:, : len(self._kinds)]
        return net

    def _cost(self, knapsack: Knapsack, paid: Floats, room: Ints) -> Floats:
        cost = paid - knapsack.worth(room)
        return cost if self._model.peak is None else np.where(room[:, 0] < 0, np.inf, cost)

    def _choose_lots(self, knapsack: Knapsack, costs: Floats) -> tuple[Floats, Floats, Mask]:
        """Returns each host's floor, its least cost found, and the lots that it then gives.

        This is a branch and bound for all hosts at once. It starts from the choice that would be
        best if room were worth a fixed price. Changing the choice for one lot then raises a lower
        bound by a known step, so that few changes need to be tried.
        """
        bound, reduced = self._linear_bound(knapsack, costs)
        given, everyone = reduced < 0, np.arange(len(costs))
        steps = np.where(self._lot_counts > 0, np.abs(reduced), np.inf)
        best, chosen = np.full(len(costs), np.inf), np.zeros_like(given)
        floor = best.copy()

        def offer(host: Rows, paid: Floats, room: Ints, lots: Mask) -> None:
            cost = self._cost(knapsack, paid, room)
            better = np.flatnonzero(cost < best[host] - _TIE)
            better = better[np.argsort(-cost[better])]  # so that a host's best is assigned last
            best[host[better]], chosen[host[better]] = cost[better], lots[better]

        for lots in (np.zeros_like(given), np.ones_like(given), given):
            paid, room = (costs * lots).sum(1), self._room + (self._freed * lots[..., None]).sum(1)
            offer(everyone, paid, room, lots)
        host, raised, most = everyone, np.zeros(len(costs)), _CHOICES_PER_HOST * (len(costs) + 20)
        for lot_of in np.argsort(steps, axis=1, kind="stable").T:
            higher = raised + steps[everyone, lot_of][host]
            kept = np.flatnonzero(bound[host] + higher < best[host] - _TIE)
            if len(kept) > most:
                kept, dropped = np.split(kept[np.argpartition(higher[kept], most)], [most])
                np.minimum.at(floor, host[dropped], bound[host[dropped]] + higher[dropped])
            if not len(kept):
                break
            old: list[Any] = [each[kept] for each in (host, paid, room, given, raised)]
            host, lot, flipped = old[0], lot_of[old[0]], old[3].copy()
            flipped[np.arange(len(host)), lot] ^= True
            sign = np.where(flipped[np.arange(len(host)), lot], 1, -1)
            paid = old[1] + sign * costs[host, lot]
            room = old[2] + sign[:, None] * self._freed[host, lot]
            offer(host, paid, room, flipped)
            new = host, paid, room, flipped, higher[kept]
            host, paid, room, given, raised = map(np.concatenate, zip(old, new, strict=True))
        return np.minimum(floor, best), best, chosen

    def _linear_bound(self, knapsack: Knapsack, costs: Floats) -> tuple[Floats, Floats]:
        """Prices room linearly. Returns each host's lower bound, and each lot's cost less worth."""
        rates, room = knapsack.ceilings(), np.maximum(self._room, 0)
        if self._model.peak is not None:
            # Memory must be freed at any cost, so a higher rate for it is a ceiling too.
            room[:, 0] = self._room[:, 0]
            memory = self._freed[..., 0]
            if len(per_mb := costs[memory > 0] / memory[memory > 0]):
                raised = np.repeat(rates[len(rates) // 2][None], 7, axis=0)
                raised[:, 0] += np.quantile(per_mb, [0, 0.02, 0.05, 0.1, 0.2, 0.4, 0.7])
                rates = np.vstack([rates, raised])
        reduced = costs[..., None] - self._freed @ rates.T
        bounds = np.minimum(reduced, 0).sum(1) - room @ rates.T
        everyone, best = np.arange(len(costs)), bounds.argmax(1)
        return bounds[everyone, best], reduced[everyone, :, best]


def _lots(count: Net) -> tuple[Rows, Ints]:
    """Returns the kind and the number of instances of each host's lots, padded with empty ones."""
    hosts, kinds = np.nonzero(count)
    left, parts, size = count[hosts, kinds], [np.zeros((3, 0), np.int64)], 1
    while left.any():
        lot = np.minimum(left, size)
        parts.append(np.array([hosts, kinds, lot])[:, lot > 0])
        left, size = left - lot, 2 * size
    joined = np.hstack(parts)
    hosts, kinds, sizes = joined[:, np.argsort(joined[0], kind="stable")]
    places = np.arange(len(hosts)) - np.searchsorted(hosts, hosts)
    lots = np.zeros((2, len(count), places.max(initial=-1) + 1), np.int64)
    lots[:, hosts, places] = kinds, sizes
    return lots[0], lots[1]
