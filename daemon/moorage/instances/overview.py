"""Sums up the hosts and instances, for `status` and the metrics."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from moorage.db.store import Store
from moorage.instances.registry import Instances
from moorage.placement import consistency
from moorage.placement.capacity import use_by_zone
from moorage.placement.instance import STATES, Instance, State
from moorage.records import Json

LONG_MOVE_SECONDS = 3600
_LISTED = 20


class Overview(NamedTuple):
    """A cloud's hosts and instances in figures."""

    zones: list[Json]
    instances: Mapping[State, int]
    oldest_move_seconds: float
    stuck: Sequence[tuple[str, str]]  # what is stuck, and why
    cells: Sequence[Json] = ()
    warnings: Iterable[str] = ()  # about the inventory; worked out only if they are read


def own_overview(store: Store, instances: Instances, default_zone: str) -> Overview:
    """Sums up moorage's own inventory. The store must be held."""
    moving = instances.moving.values()
    return Overview(
        use_by_zone(instances.cluster, default_zone),
        {state: instances.counts[state] for state in STATES},
        store.now - min((each.since for each in moving), default=store.now),
        list(itertools.islice(_stuck_moves(moving, store.now), _LISTED)),
        warnings=itertools.islice(consistency.of_hosts(instances.cluster, default_zone), _LISTED),
    )


def _stuck_moves(moving: Iterable[Instance], now: float) -> Iterator[tuple[str, str]]:
    for instance in moving:
        move, age = instance.move, now - instance.since
        assert move is not None
        what = f"the move of {instance.id}"
        if move.calls > 1:
            ends = " or ".join(dict.fromkeys([instance.host, move.host]))
            yield what, f"the call to the agent was repeated; the instance may be on {ends}"
        elif age > LONG_MOVE_SECONDS:
            yield (
                what,
                f"it began {age / 3600:.0f} h ago; `moorage instance confirm` or `revert` ends it",
            )
