"""Drivers choose among the agents that may host a router."""

import dataclasses
import random
from collections.abc import Sequence
from typing import Protocol

from moorage.routers.records import Router


@dataclasses.dataclass(slots=True)
class Candidate:
    host: str
    zone: str
    load: int  # its routers, with those that this plan has given it


class Driver(Protocol):
    """A plug-in is a class that takes no argument and is called once for each binding."""

    def __call__(
        self, router: Router, candidates: Sequence[Candidate], held_zones: Sequence[str]
    ) -> Candidate | None:
        """One of the candidates, or None. `held_zones` has the zone of each binding that stays."""


class LeastRoutersScheduler:
    evens_load = True  # so rebalancing may ask it too

    def __call__(
        self, router: Router, candidates: Sequence[Candidate], held_zones: Sequence[str]
    ) -> Candidate:
        return min(candidates, key=lambda each: (each.load, each.host))


class ChanceScheduler:
    def __init__(self) -> None:
        self._random = random.Random()

    def __call__(
        self, router: Router, candidates: Sequence[Candidate], held_zones: Sequence[str]
    ) -> Candidate:
        return self._random.choice(candidates)


class AZLeastRoutersScheduler:
    """Keeps to the router's zone hints, spreads its replicas over zones, then evens the load."""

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


BUILT_IN = (LeastRoutersScheduler, ChanceScheduler, AZLeastRoutersScheduler)
