"""Combines the weighers' values into a weight for each candidate."""

from collections.abc import Sequence

import numpy as np

from moorage.placement.hosts import Floats, Hosts
from moorage.placement.request import Request
from moorage.placement.rules import Weigher
from moorage.placement.table import Rows

_DIGITS = 9  # weights that agree this far are equal; the rest is rounding
_EQUAL_WITHIN = 10.0**-_DIGITS
_FEW = 8  # up to this many of the best are found one by one, not by sorting


class Scores:
    """The candidates' weights. Raw values are kept, so a placement reweighs only one host."""

    def __init__(self, hosts: Hosts, request: Request, weighers: Sequence[Weigher]) -> None:
        assert hosts.rows is not None
        self.rows: Rows = hosts.rows.copy()
        self._rank = hosts.cluster.table.rank()
        self._weighers: list[Weigher] = []
        self._multipliers: list[float | Floats] = []
        raw, columns = np.empty((len(weighers), len(self.rows))), hosts.cluster.table.columns
        for weigher in weighers if len(self.rows) > 1 else ():  # a lone candidate weighs 0
            multiplier = weigher.multiplier(hosts)
            if not isinstance(multiplier, np.ndarray) and not multiplier:
                continue
            out = raw[len(self._weighers)]
            if weigher.column_index is not None and hosts.placed is None:
                # Every row is in range, and "wrap" is the mode that finds that out quickest.
                columns[weigher.column_index].take(self.rows, None, out, "wrap")
            elif (values := weigher(hosts, request)) is not None:
                out[:] = values
            else:
                continue
            self._weighers.append(weigher)
            self._multipliers.append(multiplier)
        self._raw = raw[: len(self._weighers)]
        self._scales: list[tuple[float, float]] = []
        self._weights: Floats | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def weights(self) -> Floats:
        if self._weights is None:
            self._weights = self._weigh()
        return self._weights

    def equal_best(self) -> Rows:
        """Returns the indexes of the candidates that share the best weight."""
        return _equal_best(self.weights)

    def best(self, count: int, without: Sequence[int] | Rows = ()) -> list[int]:
        """Returns the indexes of the best candidates, in order of weight and then of name."""
        count = min(count, len(self.rows) - len(without))
        weights = self.weights.copy()
        for index in without:
            weights[index] = -np.inf
        if count > _FEW:
            order = np.lexsort((self._rank.take(self.rows), -weights.round(_DIGITS)))
            return list(order[:count].tolist())
        best: list[int] = []
        index = int(weights.argmax()) if count > 0 else 0
        while len(best) < count:
            # One look at the runner-up shows whether there is a tie, and finds the next best.
            top, weights[index] = weights.item(index), -np.inf
            runner_up = int(weights.argmax())
            if weights.item(runner_up) >= top - _EQUAL_WITHIN:
                weights[index] = top
                equals = self._first_by_name(_equal_best(weights), count - len(best))
                best += equals.tolist()
                weights[equals] = -np.inf
                index = int(weights.argmax())
            else:
                best.append(index)
                index = runner_up
        return best

    def weight(self, index: int) -> float:
        return round(float(self.weights[index]), _DIGITS) + 0.0

    def shares(self, index: int) -> dict[str, float]:
        """Returns what each weigher adds to one candidate's weight, leaving out zeros."""
        self.weights  # noqa: B018 (brings the scales up to date)
        shares, values = {}, self._raw[:, index].tolist()
        terms = zip(self._weighers, self._multipliers, values, self._scales, strict=True)
        for weigher, multiplier, raw, (low, scale) in terms:
            factor = float(multiplier[index]) if isinstance(multiplier, np.ndarray) else multiplier
            if share := (raw - low) * scale * factor:
                shares[weigher.name] = share
        return shares

    def all_shares(self) -> dict[str, Floats]:
        """Returns what each weigher adds to the weight of every candidate."""
        self.weights  # noqa: B018 (brings the scales up to date)
        terms = zip(self._weighers, self._multipliers, self._raw, self._scales, strict=True)
        return {w.name: (raw - low) * scale * factor for w, factor, raw, (low, scale) in terms}

    def weigh_again(self, index: int, host: Hosts, request: Request) -> None:
        for number, weigher in enumerate(self._weighers):
            values = weigher(host, request)
            assert values is not None
            self._raw[number, index] = values[0]
        self._weights = None

    def drop(self, index: int) -> None:
        """Removes a candidate. The last one takes its index."""
        self.rows[index] = self.rows[-1]
        self._raw[:, index] = self._raw[:, -1]
        self.rows, self._raw = self.rows[:-1], self._raw[:, :-1]
        for number, multiplier in enumerate(self._multipliers):
            if isinstance(multiplier, np.ndarray):
                multiplier[index] = multiplier[-1]
                self._multipliers[number] = multiplier[:-1]
        self._weights = None

    def _first_by_name(self, indexes: Rows, count: int) -> Rows:
        ranks = self._rank.take(self.rows.take(indexes))
        first = []
        for _ in range(min(count, len(ranks))):
            first.append(ranks.argmin())
            ranks[first[-1]] = len(self._rank)
        return indexes.take(first)

    def _weigh(self) -> Floats:
        self._scales, factors, uneven, offset = [], [], [], 0.0
        terms = zip(self._weighers, self._multipliers, self._raw, strict=True)
        for weigher, multiplier, raw in terms:
            low, high = _clip_to_scale(weigher, raw)
            scale = 1 / (high - low) if high != low and len(raw) > 1 else 0.0
            self._scales.append((low, scale))
            if isinstance(multiplier, np.ndarray):
                uneven.append((raw - low) * scale * multiplier)
                factors.append(0.0)
            else:
                factors.append(scale * multiplier)
                offset += low * scale * multiplier
        # Not a matrix product: BLAS would wake its threads, which then spin.
        weights: Floats = np.einsum("k,km->m", np.array(factors), self._raw)
        weights -= offset
        for contribution in uneven:
            weights += contribution
        return weights


def _clip_to_scale(weigher: Weigher, raw: Floats) -> tuple[float, float]:
    """Returns the ends of the scale, and clips the raw values to any fixed end."""
    # argmin and argmax are several times quicker to call than min and max.
    least, most = raw.item(raw.argmin()), raw.item(raw.argmax())
    low, high = weigher.minval, weigher.maxval
    if (low is not None and least < low) or (high is not None and most > high):
        np.clip(raw, low, high, out=raw)
        return _clip_to_scale(weigher, raw)
    return least if low is None else low, most if high is None else high


def _equal_best(weights: Floats) -> Rows:
    return (weights >= weights.item(weights.argmax()) - _EQUAL_WITHIN).nonzero()[0]
