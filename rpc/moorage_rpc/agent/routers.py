"""Makes the machine's routers match what the daemon has bound to it."""

import heapq
import logging
import math
import queue
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import oslo_messaging

from moorage_rpc.agent.errors import summary
from moorage_rpc.agent.executables import Executables
from moorage_rpc.agent.memory import RouterStore
from moorage_rpc.agent.settings import Settings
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
        self._wants_unbound = False

    def hint(self, router_ids: Iterable[str]) -> None:
        """Asks for these routers to be fetched, ahead of those of a resync."""
        self._requests.put(partial(self._fetch_at.update, dict.fromkeys(router_ids, _AT_ONCE)))

    def resync(self, take_unbound: bool) -> None:
        def request() -> None:
            self._resync_at = _AT_ONCE
            self._wants_unbound |= take_unbound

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
        chunk = heapq.nsmallest(self._settings.sync_chunk_size, due, self._fetch_at.__getitem__)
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
        if self._wants_unbound:
            self._daemon.auto_schedule_routers(self._settings.host)
            self._wants_unbound = False
        bound = self._daemon.list_router_ids_on_host(self._settings.host)
        if self._settings.configurations.get("agent_mode", "legacy") != "legacy":
            # Only a full sync also names the distributed routers that this host's servers need.
            bound = [each["id"] for each in self._daemon.sync_routers(self._settings.host)]
        now = self._clock()
        # Stored routers are fetched too, since only a fetch can confirm that one is gone.
        lost = set(self._store.ids()).difference(bound)
        for router_id in [*sorted(lost), *bound]:
            self._fetch_at.setdefault(router_id, now)
        self._resync_at = now + self._settings.resync_interval

    def _sync(self, router_ids: Sequence[str]) -> None:
        answer, origin = self._fetch(router_ids)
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
            LOG.warning("The database is unknown, so no router is removed: %s", summary(error))
            return self._daemon.sync_routers(host, router_ids), None
        if answer["routers"] is None:
            raise WrongDatabase(
                "they are not from the daemon's database. If that is the right one, "
                f"`moorage db accept {host}` removes the routers that it lacks"
            )
        return answer["routers"], answer["origin"]

    def _apply(self, router: Json) -> None:
        self._applied.pop(router["id"], None)  # a failure leaves it in no known state
        self._executables.run("apply_router", router)
        self._applied[router["id"]] = router

    def _remove(self, router_id: str) -> None:
        self._applied.pop(router_id, None)
        if router := self._store.get(router_id):
            self._executables.run("remove_router", router)
            self._store.forget(router_id)

    def _retry_later(self, router_id: str, error: ExecutableFailed) -> None:
        pause = self._retry_pauses.get(router_id, _FIRST_RETRY_SECONDS)
        LOG.warning("Router %r will be tried again in %g s: %s", router_id, pause, error)
        self._fetch_at[router_id] = self._clock() + pause
        self._retry_pauses[router_id] = min(2 * pause, _LONGEST_RETRY_SECONDS)
