"""Describes which queues the daemons consume, and how messages are routed to them."""

from typing import NamedTuple

from moorage_rpc import targets


class Bridge(NamedTuple):
    """A binding that copies the messages with a matching key from one exchange to another."""

    source: str
    destination: str
    pattern: str


class QueueTopology(NamedTuple):
    """The queues and bindings of a deployment. The default has only the daemons' own queue."""

    borrowed: tuple[str, ...] = ()  # the queues of a service that moorage stands in for
    exchanges: tuple[str, ...] = ()  # to which those are bound
    owner_queue: str | None = None  # one that only that service itself consumes
    bridges: tuple[Bridge, ...] = ()
    probe_route: tuple[str, str] = (targets.EXCHANGE, targets.TOPIC)

    @property
    def queues(self) -> tuple[str, ...]:
        return (targets.TOPIC, *self.borrowed)


OWN_QUEUE = QueueTopology()
