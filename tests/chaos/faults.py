"""The faults, each a context in which something is broken, and the seeded schedule of them."""

import contextlib
import itertools
import random
import signal
from collections.abc import Callable
from typing import NamedTuple

from moorage_rpc.rabbit.link import ERRORS
from tests.chaos.caller import NOTIFICATIONS, Sender
from tests.chaos.history import ABSENCE, CLOCK_STEP_SECONDS, DOUBT, HARMLESS, OUTAGE
from tests.integration.rig import new_id

_FLAVORS = [{"vcpus": 1, "memory_mb": size, "root_gb": 1} for size in range(1, 101)]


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
            if cluster.stays_write_locked():
                yield
                return
        cluster.leader()  # any pause will do, in which it runs on


def cut_broker_link(cluster, node):
    return _together(link.cut() for link in node.broker_links)


def cut_database_link(cluster, node):
    return _together(link.cut() for link in node.database_links)


def silence_broker_link(cluster, node):
    return _together(link.silenced() for link in node.broker_links)


def silence_database_link(cluster, node):
    return _together(link.silenced() for link in node.database_links)


def slow_broker_link(cluster, node):
    return _together(link.delayed(0.2) for link in node.broker_links)


def slow_database_link(cluster, node):
    return _together(link.delayed(0.2) for link in node.database_links)


def distant_database(cluster, node):
    """Every daemon is 25 ms from it."""
    return _together(link.delayed(0.025) for each in cluster.nodes for link in each.database_links)


def crash_broker(cluster, node):
    """All nodes are killed. An orderly stop of the last one can hang for want of a quorum."""
    return _stopped(cluster, cluster.brokers, kill=True)


def stop_broker_node(cluster, node):
    return _stopped(cluster, [_broker_numbered_like(cluster, node)], kill=False)


def kill_broker_node(cluster, node):
    return _stopped(cluster, [_broker_numbered_like(cluster, node)], kill=True)


@contextlib.contextmanager
def crash_database(cluster, node):
    cluster.database.crash()
    yield
    cluster.database.start()


def read_only_database(cluster, node):
    return cluster.database.read_only()


def step_clock_back(cluster, node):
    return _stepped(cluster, -6 * CLOCK_STEP_SECONDS)


def step_clock_forward(cluster, node):
    return _stepped(cluster, 5 * CLOCK_STEP_SECONDS)


@contextlib.contextmanager
def deaf_caller(cluster, node):
    """It asks for reads that take seconds, and reads none of the large replies."""
    with contextlib.ExitStack() as connected:
        with contextlib.suppress(*ERRORS):  # the broker may be away
            sender = connected.enter_context(Sender(cluster.broker.url))
            queue = sender.link.channel.queue_declare(exclusive=True).queue
            sender.link.channel.basic_consume(queue)
            for _ in range(3):
                call = {"_msg_id": new_id(), "_reply_q": queue}
                sender.publish("report_capacity", {"flavors": _FLAVORS}, call)
        yield


@contextlib.contextmanager
def deaf_listener(cluster, node):
    """It is dealt its share of the notifications, and reads none."""
    with contextlib.ExitStack() as connected:
        with contextlib.suppress(*ERRORS):
            link = connected.enter_context(Sender(cluster.broker.url)).link
            link.channel.basic_consume(NOTIFICATIONS[0], callback=lambda message: None)
        yield


@contextlib.contextmanager
def _together(contexts):
    with contextlib.ExitStack() as entered:
        for each in contexts:
            entered.enter_context(each)
        yield


@contextlib.contextmanager
def _stopped(cluster, brokers, kill):
    for broker in brokers:
        broker.stop(kill=kill)
    yield
    cluster.broker.start()


def _broker_numbered_like(cluster, node):
    return cluster.brokers[cluster.nodes.index(node)]


@contextlib.contextmanager
def _stepped(cluster, seconds):
    """The clock is not put right afterwards."""
    cluster.database.set_clock(cluster.database.clock_offset + seconds)
    yield


class Kind(NamedTuple):
    """A part has one fault at a time. One that begins with a dot is a daemon's own."""

    part: str
    effect: str


KINDS = {
    kill: Kind(".process", ABSENCE),
    freeze: Kind(".process", ABSENCE),
    freeze_then_kill: Kind(".process", ABSENCE),
    freeze_in_transaction: Kind(".process", ABSENCE),
    cut_broker_link: Kind(".broker", ABSENCE),
    cut_database_link: Kind(".database", ABSENCE),
    silence_broker_link: Kind(".broker", ABSENCE),
    silence_database_link: Kind(".database", ABSENCE),
    slow_broker_link: Kind(".broker delay", DOUBT),
    slow_database_link: Kind("database delay", DOUBT),
    distant_database: Kind("database delay", HARMLESS),
    crash_broker: Kind("broker", OUTAGE),
    stop_broker_node: Kind("broker", HARMLESS),  # but for the moment at which it goes
    kill_broker_node: Kind("broker", HARMLESS),
    crash_database: Kind("database", OUTAGE),
    read_only_database: Kind("database", OUTAGE),
    step_clock_back: Kind("clock", HARMLESS),
    step_clock_forward: Kind("clock", HARMLESS),
    deaf_caller: Kind("caller", HARMLESS),
    deaf_listener: Kind("listener", HARMLESS),
}
NODE_LOSSES = (stop_broker_node, kill_broker_node)


class Fault(NamedTuple):
    kind: Callable
    seconds: float = 0
    victim: int = 0  # the first node to try
    prefers_leader: bool = False
    pause: float = 0  # until the next fault


class Spell(NamedTuple):
    """All is mended. One fault strikes the leader, and lasts until an agent has failed over."""

    kind: Callable


_STORM_LENGTH = 20
_LULL_SHARE = 0.25  # of the pauses; without lulls, the faults would excuse every second
# Kind, how many of 95, and the least and most seconds. The lease lasts 5 s.
_MIX = (
    (kill, 5, 0, 1),
    (freeze_then_kill, 2, 0.5, 2),
    (freeze, 12, 0.2, 1.5),
    (freeze, 2, 6, 14),
    (cut_broker_link, 10, 0.1, 2),
    (cut_database_link, 10, 0.1, 2),
    (cut_database_link, 1, 6, 8),
    (silence_broker_link, 4, 0.5, 3),
    (silence_broker_link, 2, 7, 14),
    (silence_database_link, 4, 0.5, 3),
    (silence_database_link, 2, 7, 14),
    (slow_broker_link, 4, 2, 8),
    (slow_database_link, 3, 2, 8),
    (distant_database, 3, 4, 10),
    (crash_broker, 2, 0, 1),
    (stop_broker_node, 2, 1, 10),
    (kill_broker_node, 3, 1, 10),
    (crash_database, 2, 0, 2),
    (read_only_database, 2, 1, 8),
    (step_clock_back, 5, 1, 2),
    (step_clock_forward, 5, 1, 2),
    (deaf_caller, 5, 4, 10),
    (deaf_listener, 5, 4, 10),
)
_SPELLS = (
    *(kill_broker_node, freeze_in_transaction, silence_database_link, distant_database),
    *(silence_broker_link, kill, slow_broker_link, cut_broker_link, freeze, cut_database_link),
)


def schedule(count, seed):
    """Storms of overlapping faults. A quiet spell ends each, and counts as one fault."""
    chance, steps, deck = random.Random(seed), [], []
    spells = itertools.cycle(_SPELLS)
    for number in range(1, count + 1):
        if number == count or number % _STORM_LENGTH == 0:
            steps.append(Spell(next(spells)))
            continue
        deck = deck or [(kind, *span) for kind, share, *span in _MIX for _ in range(share)]
        kind, least, most = deck.pop(chance.randrange(len(deck)))
        pause = chance.uniform(*((4, 8) if chance.random() < _LULL_SHARE else (0.2, 1.2)))
        seconds, victim = chance.uniform(least, most), chance.randrange(3)
        steps.append(Fault(kind, seconds, victim, chance.random() < 0.4, pause))
    return steps
