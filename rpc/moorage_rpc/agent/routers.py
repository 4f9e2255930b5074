"""Makes the machine's routers match what the daemon has bound to it."""

import heapq
import logging
import math
import queue
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import oslo_messaging

from moorage_rpc.agent.errors import is_too_large, summary
from moorage_rpc.agent.executables import Executables
from moorage_rpc.agent.listing import RouterListing
from moorage_rpc.agent.memory import RouterStore
from moorage_rpc.agent.settings import Settings
from moorage_rpc.chunks import ChunkSize
from moorage_rpc.client import Client, Json
from moorage_rpc.exceptions import ExecutableFailed, InvalidRequest, WrongDatabase

LOG = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 60.0
_AT_ONCE = -math.inf


class RouterSync:
    """Fetches and applies routers in one thread. Other threads call `hint` and `resync`."""

    def __init__(
        self,
        settings: Settings,
        daemon: Client,
        executables: Executables,
        store: RouterStore,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings, self._daemon = settings, daemon
        self._executables, self._store, self._clock = executables, store, clock
        self._requests = queue.SimpleQueue[Callable[[], None]]()
        # Empty at start, so everything is applied again: the machine may have rebooted.
        self._applied: dict[str, Json] = {}
        self._fetch_at: dict[str, float] = {}
        self._retry_pauses: dict[str, float] = {}
        self._resync_at = math.inf  # the daemon must first have had a report
        self._resync_pause = _FIRST_RETRY_SECONDS
        self._listing = RouterListing(settings, daemon)
        self._chunks = ChunkSize(settings.sync_chunk_size)

    def hint(self, router_ids: Iterable[str]) -> None:
        """Asks for these routers to be fetched, ahead of those of a resync."""
        self._requests.put(partial(self._fetch_at.update, dict.fromkeys(router_ids, _AT_ONCE)))

    def resync(self, take_unbound: bool) -> None:
        def request() -> None:
            self._resync_at = _AT_ONCE
            self._listing.wants_unbound |= take_unbound

        self._requests.put(request)

    def run_forever(self) -> None:
        while True:
            try:
                self.step()
            except Exception as error:  # whatever went wrong, the work is still due
                LOG.warning("Routers stay as they are for now: %s", summary(error))
                time.sleep(self._settings.report_interval)
            else:
                self._wait_for_work()

    def step(self) -> None:
        """Resyncs if that is due, and then syncs one chunk of the routers that are due."""
        while not self._requests.empty():
            self._requests.get()()
        if self._resync_at <= self._clock():
            self._resync()
        now = self._clock()
        due = [router_id for router_id, at in self._fetch_at.items() if at <= now]
        chunk = heapq.nsmallest(self._chunks.size, due, self._fetch_at.__getitem__)
        if chunk:
            self._sync(chunk)

    def _wait_for_work(self) -> None:
        idle = min([self._resync_at, *self._fetch_at.values()]) - self._clock()
        try:
            request = self._requests.get(timeout=min(max(idle, 0), self._settings.resync_interval))
        except queue.Empty:
            return
        request()

    def _resync(self) -> None:
        self._listing.take_unbound()
        listed, now = self._listing.router_ids(), self._clock()
        if listed is not None:
            if all(at > now for at in self._fetch_at.values()):  # the last resync has finished
                self._chunks.end_round()
            # Stored routers are fetched too, since only a fetch can confirm that one is gone.
            lost = set(self._store.ids()).difference(listed)
            for router_id in [*sorted(lost), *listed]:
                self._fetch_at.setdefault(router_id, now)
        if listed is None or self._listing.wants_unbound:
            # The pause lets the routers that are known be fetched meanwhile.
            self._resync_at = now + min(self._resync_pause, self._settings.resync_interval)
            self._resync_pause = min(2 * self._resync_pause, _LONGEST_RETRY_SECONDS)
        else:
            self._resync_at = now + self._settings.resync_interval
            self._resync_pause = _FIRST_RETRY_SECONDS

    def _sync(self, router_ids: Sequence[str]) -> None:
        try:
            answer, origin = self._fetch(router_ids)
        except Exception as error:
            if not is_too_large(error):
                raise
            self._ask_for_less(router_ids, error)
            return
        routers = {router["id"]: router for router in answer}
        changed = {key: each for key, each in routers.items() if each != self._applied.get(key)}
        self._store.remember(changed.values(), origin)  # first, so a crash leaves none untracked
        # Removals go first: they free addresses and devices that the others may need.
        for router_id in sorted(router_ids, key=routers.__contains__):
            try:
                if router_id not in routers and origin:
                    self._remove(router_id)
                elif router_id in changed:
                    self._apply(changed[router_id])
            except ExecutableFailed as error:
                self._retry_later(router_id, error)
            else:
                del self._fetch_at[router_id]
                self._retry_pauses.pop(router_id, None)

    def _fetch(self, router_ids: Sequence[str]) -> tuple[list[Json], Json | None]:
        """Returns the routers and their database's identity, without which none is removed."""
        host, origin = self._settings.host, self._store.origin()
        try:
            answer = self._daemon.fetch_routers(
                host, router_ids, origin, () if origin else self._store.ids()
            )
        except (InvalidRequest, oslo_messaging.RemoteError) as error:
            if is_too_large(error):
                raise
            LOG.warning("The database is unknown, so no router is removed: %s", summary(error))
            return self._daemon.sync_routers(host, router_ids), None
        if answer["routers"] is None:
            raise WrongDatabase(
                "they are not from the daemon's database. If that is the right one, "
                f"`moorage db accept {host}` removes the routers that it lacks"
            )
        return answer["routers"], answer["origin"]

    def _ask_for_less(self, router_ids: Sequence[str], error: Exception) -> None:
        if len(router_ids) == 1:  # it must not hold up the others
            self._retry_later(router_ids[0], error)
        else:
            self._chunks.shrink(len(router_ids))
            LOG.warning("The sync goes on in chunks of %d: %s", self._chunks.size, summary(error))

    def _apply(self, router: Json) -> None:
        self._applied.pop(router["id"], None)  # a failure leaves it in no known state
        self._executables.run("apply_router", router)
        self._applied[router["id"]] = router

    def _remove(self, router_id: str) -> None:
        self._applied.pop(router_id, None)
        if router := self._store.get(router_id):
            self._executables.run("remove_router", router)
            self._store.forget(router_id)

    def _retry_later(self, router_id: str, error: Exception) -> None:
        pause = self._retry_pauses.get(router_id, _FIRST_RETRY_SECONDS)
        reason = error if isinstance(error, ExecutableFailed) else summary(error)
        LOG.warning("Router %r will be tried again in %g s: %s", router_id, pause, reason)
        self._fetch_at[router_id] = self._clock() + pause
        self._retry_pauses[router_id] = min(2 * pause, _LONGEST_RETRY_SECONDS)
