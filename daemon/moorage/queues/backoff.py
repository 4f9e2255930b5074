"""How long a task waits after its n-th failure."""

import random
from collections.abc import Callable

from oslo_config import cfg

Backoff = Callable[[int], float]  # from the number of failures to seconds

_MAX_EXPONENT = 60  # past any sensible maximum, and far from an overflow


def for_tasks(conf: cfg.ConfigOpts, failures: int) -> float:
    """Returns 5, 6, 7, 9, 13, 21, 32, 32... seconds by default, with jitter from the second on."""
    initial, most = conf.queues.retry_initial, conf.queues.retry_max
    growth = 2 ** min(failures - 2, _MAX_EXPONENT) + random.random() if failures > 1 else 0
    return float(min(initial + growth, max(most, initial)))


def for_packages(conf: cfg.ConfigOpts, failures: int) -> float:
    """Returns 15, 22.5, 33.75, 50.6, 60, 60... seconds by default."""
    initial, most = conf.queues.package_retry_initial, conf.queues.package_retry_max
    return float(min(initial * 1.5 ** min(failures - 1, _MAX_EXPONENT), max(most, initial)))
