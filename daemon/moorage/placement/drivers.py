"""The scheduler drivers, which choose one of the hosts that passed the filters."""

import random
from typing import Protocol

from oslo_config import cfg

from moorage.placement.scores import Scores


class Driver(Protocol):
    """The interface of a scheduler driver. Its class is constructed with the configuration."""

    #: Whether the driver reads the weights. If not, no weigher runs and every weight is 0.
    weighs: bool

    def choose(self, scores: Scores) -> int:
        """Returns the index of the chosen candidate."""


class FilterScheduler:
    """Chooses the host with the best weight, and breaks ties by name."""

    weighs = True

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._subset_size: int = conf.filter_scheduler.host_subset_size
        self._shuffles: bool = conf.filter_scheduler.shuffle_best_same_weighed_hosts
        self._random = random.Random()

    def choose(self, scores: Scores) -> int:
        if self._shuffles and len(equals := scores.equal_best()) >= self._subset_size:
            return int(equals[self._random.randrange(len(equals))])
        best = scores.best(self._subset_size)
        return best[0] if len(best) == 1 else self._random.choice(best)


class ChanceScheduler:
    """Chooses a host at random."""

    weighs = False

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._random = random.Random()

    def choose(self, scores: Scores) -> int:
        return self._random.randrange(len(scores))
