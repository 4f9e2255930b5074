"""The interface of a mode: one way in which moorage works with another OpenStack service."""

import dataclasses
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from oslo_config import cfg

from moorage.components import Components
from moorage.db.leadership import Term
from moorage.messaging.amqp.topology import OWN_QUEUE, QueueTopology
from moorage.messaging.methods import Api, Method

# A row of `moorage doctor`: the subject, a verdict (`ok`, `note` or a fault), and an explanation.
Finding = tuple[str, str, str]
# A part of SIGHUP's work. It checks the new configuration, and returns a function that applies it.
Reload = Callable[[cfg.ConfigOpts], Callable[[], None]]


class Gauge(NamedTuple):
    """A mode's metric. Its name is given without `moorage_`."""

    name: str
    description: str
    labels: Sequence[str]
    values: Mapping[tuple[str, ...], float]  # by the values of the labels


@dataclasses.dataclass
class Additions:
    """What the modes add to a daemon. Each mode fills in the fields that it needs."""

    topology: QueueTopology = OWN_QUEUE
    # The RPC methods that replace the daemon's own of the same names.
    methods: dict[str, Method] = dataclasses.field(default_factory=dict)
    # The RPC methods of each borrowed queue.
    apis: dict[str, Api] = dataclasses.field(default_factory=dict)
    # By name, the work that only the leader runs, and the work that every daemon runs.
    duties: dict[str, Callable[[Term], None]] = dataclasses.field(default_factory=dict)
    threads: dict[str, Callable[[threading.Event], None]] = dataclasses.field(default_factory=dict)
    # Threads that need neither moorage's database nor its queue, and so run even without them.
    standalone: dict[str, Callable[[threading.Event], None]] = dataclasses.field(
        default_factory=dict
    )
    # Functions that give rows for `moorage status`: what is stuck in this daemon, and why.
    troubles: list[Callable[[], Iterator[tuple[str, str]]]] = dataclasses.field(
        default_factory=list
    )
    # The names of the periodic checks that health expects of the leader.
    checks: list[str] = dataclasses.field(default_factory=list)
    # Functions that give further metrics, without waiting for anything.
    gauges: list[Callable[[], Iterable[Gauge]]] = dataclasses.field(default_factory=list)
    # Parts of the health report, each with a function that returns its problem or None.
    health: list[tuple[str, Callable[[], str | None]]] = dataclasses.field(default_factory=list)
    reloads: list[Reload] = dataclasses.field(default_factory=list)
    # The daemon sets this. It takes a request's method, its verdict and its seconds.
    count_request: Callable[[str, str, float], None] = lambda *_: None


class Mode(Protocol):
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        """Raises `InvalidConfiguration` if the mode cannot run. It contacts no service."""

    def attach(self, components: Components, additions: Additions) -> None:
        """Joins the mode to a daemon that has not started yet."""

    @staticmethod
    def examine(conf: cfg.ConfigOpts) -> Iterator[Finding]:
        """Reports on the other service for `moorage doctor`, and changes nothing."""
        yield from ()
