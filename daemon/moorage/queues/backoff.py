"""How long a task waits after its n-th failure."""

import random
from collections.abc import Callable

from oslo_config import cfg

Backoff = Callable[[int], float]

_MOST_DOUBLINGS = 60  # past any sensible maximum, and far from an overflow


def for_tasks(conf: cfg.ConfigOpts, jitter: Callable[[], float] = random.random) -> Backoff:
    """5, 6, 7, 9, 13, 21, 32, 32... seconds by default, with jitter from the second on."""
    initial, most = conf.queues.retry_initial, conf.queues.retry_max

    def seconds(failures: int) -> float:
        growth = 2 ** min(failures - 2, _MOST_DOUBLINGS) + jitter() if failures > 1 else 0
        return float(min(initial + growth, max(most, initial)))

    return seconds


def for_packages(conf: cfg.ConfigOpts) -> Backoff:
    """15, 22.5, 33.75, 50.6, 60, 60... seconds by default."""
    initial, most = conf.queues.package_retry_initial, conf.queues.package_retry_max

    def seconds(failures: int) -> float:
        return float(min(initial * 1.5 ** min(failures - 1, _MOST_DOUBLINGS), max(most, initial)))

    return seconds
