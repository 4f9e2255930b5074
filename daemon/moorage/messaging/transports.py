"""How messages come and go: through RabbitMQ, or through the daemon's own socket."""

import threading
from collections.abc import Sequence
from typing import Protocol

from moorage.messaging.wire import Outgoing


class Inlet(Protocol):
    """Feeds requests to the dispatcher."""

    excluded_since: float | None  # while a daemon with another database consumes the queue

    def serve(self, stop: threading.Event) -> None:
        """Returns on `stop`, once what it holds is done. May raise, and be called again."""

    def give_way(self, gives_way: bool) -> None:
        """While true, it takes only the messages that the other daemons have no room for."""

    def may_lead(self, wait: float) -> bool:
        """False beside a daemon with another database. It waits for the first try to connect."""

    @property
    def settled_at(self) -> float:
        """The steady time before which every message that it was given has been committed."""

    @property
    def session(self) -> object:
        """An object that stays the same for as long as no message can have been missed, or None."""


class Outlet(Protocol):
    """Publishes, for one thread. After an error, the next use connects anew."""

    def publish(self, messages: Sequence[Outgoing]) -> None:
        """Returns when all are confirmed. With none, it keeps the connection alive."""

    def consumers(self) -> int:
        """How many consume the daemons' queue, or a borrowed one if that has more."""

    def has_kept_out(self) -> bool:
        """Whether senders are kept out, or were since the last call. Another thread may call it."""

    def close(self) -> None: ...
