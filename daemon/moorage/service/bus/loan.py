"""When the daemons may consume the queues that they borrow from another service."""

import time

from oslo_log import log

from moorage.service.bus.layout import Layout
from moorage_rpc.rabbit.link import Link

LOG = log.getLogger(__name__)

_OWNER_CHECK_SECONDS = 1.0


class Loan:
    """Once their owner has been seen, the queues are left alone for as long as the daemon runs.

    Its callers expect its answers, also while it is only restarting.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._is_recalled = False
        self._check_at = 0.0

    def declare(self, link: Link) -> None:
        self._check_at = 0.0
        for exchange in self._layout.exchanges:
            for queue in self._layout.borrowed:
                link.declare(exchange, queue)
        if self._layout.owner_queue:  # the broker would log each question about a missing queue
            link.declare_queue(self._layout.owner_queue)

    def queues(self, link: Link) -> tuple[str, ...]:
        owner_queue, borrowed = self._layout.owner_queue, self._layout.borrowed
        if owner_queue and not self._is_recalled and time.monotonic() >= self._check_at:
            self._check_at = time.monotonic() + _OWNER_CHECK_SECONDS
            self._is_recalled = link.consumers(owner_queue) > 0
            if self._is_recalled:
                LOG.error(
                    "Leaving %s to the server that consumes %s, until this daemon is restarted",
                    " and ".join(borrowed),
                    owner_queue,
                )
        return () if self._is_recalled else borrowed
