"""Which queues the daemons consume, and how messages find them."""

from typing import NamedTuple

from moorage_rpc import targets


class Bridge(NamedTuple):
    """What is published on one exchange under a matching key appears on the other as well."""

    source: str
    destination: str
    pattern: str


class QueueTopology(NamedTuple):
    """By default there is only the daemons' own queue."""

    borrowed: tuple[str, ...] = ()  # the queues of a service that moorage stands in for
    exchanges: tuple[str, ...] = ()  # to which those are bound
    owner_queue: str | None = None  # one that only that service itself consumes
    bridges: tuple[Bridge, ...] = ()
    probe_route: tuple[str, str] = (targets.EXCHANGE, targets.TOPIC)

    @property
    def queues(self) -> tuple[str, ...]:
        return (targets.TOPIC, *self.borrowed)


OWN_QUEUE = QueueTopology()
