"""The router drivers, which choose among the agents that may host a router."""

import dataclasses
import functools
import random
from collections.abc import Sequence
from typing import Protocol

from moorage import plugin_calls
from moorage.routers.records import Router


@dataclasses.dataclass(slots=True)
class Candidate:
    """An agent that may host the router."""

    host: str
    zone: str
    load: int  # the number of its routers, counting this plan's moves


class Driver(Protocol):
    """The interface of a router driver. Its class is constructed with no arguments."""

    def __call__(
        self, router: Router, candidates: Sequence[Candidate], held_zones: Sequence[str]
    ) -> Candidate | None:
        """Picks an agent for one binding. `held_zones` has the zones of the other bindings."""


class LeastRoutersScheduler:
    """Picks the agent with the fewest routers."""

    evens_load = True  # lets rebalancing use this driver too

    def __call__(
        self, router: Router, candidates: Sequence[Candidate], held_zones: Sequence[str]
    ) -> Candidate:
        return min(candidates, key=lambda each: (each.load, each.host))


class ChanceScheduler:
    """Picks an agent at random."""

    def __init__(self) -> None:
        self._random = random.Random()

    def __call__(
        self, router: Router, candidates: Sequence[Candidate], held_zones: Sequence[str]
    ) -> Candidate:
        return self._random.choice(candidates)


class AZLeastRoutersScheduler:
    """Obeys the router's zone hints, spreads its replicas over zones, then evens the load."""

    evens_load = True

    def __call__(
        self, router: Router, candidates: Sequence[Candidate], held_zones: Sequence[str]
    ) -> Candidate | None:
        hints = router.availability_zone_hints
        return min(
            (each for each in candidates if not hints or each.zone in hints),
            key=lambda each: (held_zones.count(each.zone), each.load, each.host),
            default=None,
        )


class Plugin:
    """Calls a driver that is not moorage's own, and gives up on one that hangs."""

    def __init__(self, name: str, driver: Driver) -> None:
        self._name, self._driver = name, driver
        self.evens_load: bool = getattr(driver, "evens_load", False)

    def __call__(
        self, router: Router, candidates: Sequence[Candidate], held_zones: Sequence[str]
    ) -> Candidate | None:
        ask = functools.partial(self._driver, router, candidates, held_zones)
        return plugin_calls.in_time(self._name, ask)


BUILT_IN = (LeastRoutersScheduler, ChanceScheduler, AZLeastRoutersScheduler)
