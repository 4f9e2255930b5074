"""The faults, each a context in which something is broken, and the seeded schedule of them."""

import contextlib
import random
import signal
from collections.abc import Callable
from typing import NamedTuple


@contextlib.contextmanager
def kill(cluster, node):
    node.kill()
    yield
    node.start()


@contextlib.contextmanager
def freeze(cluster, node):
    node.process.send_signal(signal.SIGSTOP)
    yield
    node.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def freeze_then_kill(cluster, node):
    """The daemon dies with all the messages that the broker has handed to it meanwhile."""
    node.process.send_signal(signal.SIGSTOP)
    yield
    node.kill()
    node.start()


@contextlib.contextmanager
def freeze_in_transaction(cluster, node):
    """The worst moment: the daemon holds the lock that every writer needs."""
    while True:
        with freeze(cluster, node):
            if all(cluster.is_write_locked() for _ in range(10)):
                yield
                return
        cluster.leader()  # any pause will do, in which it runs on


def cut_broker_link(cluster, node):
    return node.broker_link.cut()


def cut_database_link(cluster, node):
    return node.database_link.cut()


@contextlib.contextmanager
def restart_broker(cluster, node):
    cluster.broker.stop()
    yield
    cluster.broker.start()


@contextlib.contextmanager
def crash_broker(cluster, node):
    cluster.broker.stop(kill=True)
    yield
    cluster.broker.start()


@contextlib.contextmanager
def crash_database(cluster, node):
    cluster.database.crash()
    yield
    cluster.database.start()


class Fault(NamedTuple):
    kind: Callable
    seconds: float = 0
    victim: int = 0  # the first node to try
    prefers_leader: bool = False
    pause: float = 0  # until the next fault


class Spell(NamedTuple):
    """All is mended. The leader alone is struck, and its successor must fail an agent over."""

    kind: Callable


SERVER_FAULTS = {restart_broker: "broker", crash_broker: "broker", crash_database: "database"}

_STORM_LENGTH = 40
# Kind, how many of a storm's 39, and the least and most seconds. The lease lasts 5 s.
_MIX = (
    (kill, 3, 0, 1),
    (freeze_then_kill, 1, 0.5, 2),
    (freeze, 10, 0.2, 1.5),
    (freeze, 1, 6, 14),
    (cut_broker_link, 10, 0.1, 2),
    (cut_database_link, 10, 0.1, 2),
    (cut_database_link, 1, 6, 8),
    (restart_broker, 1, 0, 1),
    (crash_broker, 1, 0, 1),
    (crash_database, 1, 0, 2),
)
_DEPOSING = (kill, freeze_in_transaction, cut_broker_link, freeze, cut_database_link)


def schedule(count, seed):
    """Storms of overlapping faults. A quiet spell ends each, and counts as one fault."""
    chance, steps = random.Random(seed), []
    deck = [(kind, least, most) for kind, share, least, most in _MIX for _ in range(share)]
    for storm, first in enumerate(range(0, count, _STORM_LENGTH)):
        for kind, least, most in chance.sample(deck, min(_STORM_LENGTH, count - first) - 1):
            seconds, pause = chance.uniform(least, most), chance.uniform(0.2, 1.2)
            steps.append(Fault(kind, seconds, chance.randrange(3), chance.random() < 0.4, pause))
        steps.append(Spell(_DEPOSING[storm % len(_DEPOSING)]))
    return steps
