"""Finds out which routers the agent should have, in calls that the daemon can answer in time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import oslo_messaging

from moorage_rpc.agent.errors import is_too_large, summary
from moorage_rpc.agent.settings import Settings
from moorage_rpc.chunks import ChunkSize
from moorage_rpc.client import Client
from moorage_rpc.exceptions import InvalidRequest

LOG = logging.getLogger(__name__)


class RouterListing:
    """Takes unbound routers and lists the agent's own. After a timeout, it goes on in parts."""

    def __init__(self, settings: Settings, daemon: Client) -> None:
        self._host, self._daemon = settings.host, daemon
        self._is_dvr = settings.configurations.get("agent_mode", "legacy") != "legacy"
        self._taking = ChunkSize(settings.sync_chunk_size)
        self._pages = ChunkSize(settings.sync_chunk_size)
        self._listed: list[str] = []
        self.wants_unbound = False

    def take_unbound(self) -> None:
        """Has the unbound routers bound to the agent. A timeout leaves `wants_unbound` set."""
        with _shrinking(self._taking, "Taking unbound routers"):
            while self.wants_unbound:
                limit = self._taking.limit
                taken = self._daemon.auto_schedule_routers(self._host, limit=limit)
                self.wants_unbound = len(taken) == limit
                if not self.wants_unbound:
                    self._taking.end_round()

    def router_ids(self) -> list[str] | None:
        """Returns the ids, or None after a timeout. The next call goes on from the last page."""
        with _shrinking(self._pages, "Listing the routers"):
            while True:
                marker, limit = self._listed[-1] if self._listed else None, self._pages.limit
                self._listed += (page := self._page(marker, limit))
                if len(page) != limit or page[-1] == marker:
                    break
            self._pages.end_round()
            listed, self._listed = self._listed, []
            return listed
        return None

    def _page(self, marker: str | None, limit: int | None) -> list[str]:
        try:
            return self._daemon.list_router_ids_on_host(
                self._host, with_distributed=self._is_dvr, marker=marker, limit=limit
            )
        except (InvalidRequest, oslo_messaging.RemoteError) as error:
            if is_too_large(error):
                raise
            # A daemon that cannot name its database does not take these arguments either.
            if self._is_dvr:
                return [each["id"] for each in self._daemon.sync_routers(self._host)]
            return self._daemon.list_router_ids_on_host(self._host)


@contextmanager
def _shrinking(chunks: ChunkSize, work: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_too_large(error):
            raise
        chunks.shrink()
        LOG.warning("%s goes on in chunks of %d: %s", work, chunks.size, summary(error))
