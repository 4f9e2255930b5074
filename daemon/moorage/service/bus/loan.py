"""When the daemons may consume the queues that they borrow from another service."""

import time

from oslo_log import log

from moorage.service.bus.layout import Layout
from moorage.service.bus.link import Link

LOG = log.getLogger(__name__)

_OWNER_CHECK_SECONDS = 1.0


class Loan:
    """The borrowed queues are left alone while their owner runs: its callers expect its answers."""

    def __init__(self, link: Link, layout: Layout) -> None:
        self._link, self._layout = link, layout
        self._is_owner_here: bool | None = None
        self._check_at = 0.0
        for exchange in layout.exchanges:
            for queue in layout.borrowed:
                link.declare(exchange, queue)
        if layout.owner_queue:  # the broker would log each question about a missing queue
            link.declare_queue(layout.owner_queue)

    def queues(self) -> tuple[str, ...]:
        owner_queue, names = self._layout.owner_queue, " and ".join(self._layout.borrowed)
        if owner_queue and time.monotonic() >= self._check_at:
            self._check_at = time.monotonic() + _OWNER_CHECK_SECONDS
            was_here = self._is_owner_here
            self._is_owner_here = self._link.consumers(owner_queue) > 0
            if self._is_owner_here and not was_here:
                LOG.error("Leaving %s to the server that consumes %s", names, owner_queue)
            elif self._is_owner_here != was_here:
                LOG.info("Consuming the queues %s", names)
        return () if self._is_owner_here else self._layout.borrowed
