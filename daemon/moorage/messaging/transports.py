"""The interfaces that RabbitMQ and the daemon's own socket both implement."""

import threading
from collections.abc import Sequence
from typing import Protocol

from moorage.messaging.wire import Outgoing


class RequestSource(Protocol):
    """Feeds requests to the dispatcher."""

    excluded_since: float | None  # while a daemon with another database consumes the queue

    def serve(self, stop: threading.Event) -> None:
        """Serves until `stop`, and finishes what it holds. After an error, call it again."""

    def set_low_priority(self, is_low: bool) -> None:
        """At low priority, takes only the messages that the other daemons are too busy for."""

    def may_lead(self, wait: float) -> bool:
        """Awaits the first try to connect. False if a daemon with another database consumes."""

    @property
    def settled_at(self) -> float:
        """The time on the store's clock before which every message received is committed."""

    @property
    def session(self) -> object:
        """A token that changes whenever a message may have been missed. None if disconnected."""


class MessageSink(Protocol):
    """Publishes messages for one thread. After an error, the next use reconnects."""

    def publish(self, messages: Sequence[Outgoing]) -> None:
        """Publishes, and waits for the confirms. An empty batch keeps the connection alive."""

    def consumers(self) -> int:
        """Counts the consumers of the daemons' queue, or of a borrowed one if that has more."""

    def has_blocked_senders(self) -> bool:
        """Whether senders are blocked, or were since the last call. Any thread may call it."""

    def close(self) -> None: ...
