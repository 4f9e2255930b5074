"""Proves that one of Nova's compute hosts is silent.

Nova calls every host dead when a cell's broker or conductor is down. So silence counts only while
the cell's database is read, and at least half of the cell's hosts keep reporting.
"""

import functools
import threading
import time
from collections.abc import Generator, Iterator
from typing import Any

from moorage.evacuation.watch import Standing
from moorage.failover.grace import UNPROVEN
from moorage.failover.holds import Hold
from moorage.openstack.nova.host_state import Cell
from moorage.openstack.nova.moves import switches
from moorage.openstack.nova.moves.api import ComputeApi
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.openstack.nova.view.servers import NovaServers
from moorage.placement.filters.aggregates import zones
from moorage.queues.queues import Run, Work
from moorage.records import Json
from moorage_rpc.exceptions import MoorageError

_POLL_SECONDS = 1.0
_LONGEST_GAP_SECONDS = 5.0  # between two looks; in a longer one, an outage could hide
_JITTER = 1.2


class ServiceWatch:
    """See `Watch`. Every daemon keeps one, so a new leader need not begin to count again."""

    def __init__(self, nova: NovaScheduler, api: ComputeApi) -> None:
        self._nova, self._state, self._api = nova, nova.state, api
        self.down_time: float = nova.conf.service_down_time
        self._quiet_seconds = max(self.down_time / 2, _JITTER * nova.conf.report_interval + 2)
        self._heard: dict[str, tuple[Any, float]] = {}  # a host's last stamp, and when it was new
        self._counts_since: dict[str, float] = {}  # by cell; absent while silence does not count
        self._dead: dict[str, str] = {}  # the cell of each dead host that has servers
        self._looked_at = float("-inf")

    def poll(self, stop: threading.Event) -> None:
        while not stop.wait(_POLL_SECONDS):
            self.look()

    def look(self) -> None:
        now, cells = time.monotonic(), dict(self._state.cells)
        is_prompt = self._state.is_current and now - self._looked_at < _LONGEST_GAP_SECONDS
        stamps = {h: row.seen_at for cell in cells.values() for h, row in cell.services.items()}
        self._heard = {
            host: old if (old := self._heard.get(host)) and old[0] == stamp else (stamp, now)
            for host, stamp in stamps.items()
        }
        self._counts_since = {
            uuid: self._counts_since.get(uuid, now)
            for uuid, cell in cells.items()
            if is_prompt and not cell.problem and self._is_heard(cell, now)
        }
        self._looked_at = now
        self._dead = {
            host: uuid
            for uuid, cell in cells.items()
            for host in self._state.dead_hosts.intersection(cell.services)
            if self._has_servers(host)
        }

    def dead_hosts(self) -> set[str]:
        return self._dead.keys() & self._state.dead_hosts

    def doubt(self, host: str, now: float) -> Hold | None:
        now = time.monotonic()  # this daemon's own clock has measured the silence
        since = max(self.last_heard(host), self._counts_since.get(self._dead.get(host, ""), now))
        is_current = now - self._looked_at < _LONGEST_GAP_SECONDS
        return None if is_current and self._looked_at - since >= self.down_time else UNPROVEN

    def last_heard(self, host: str) -> float:
        return self._heard.get(host, (None, float("inf")))[1]

    def standings(self) -> Iterator[Standing]:
        now = time.monotonic()
        for cell in list(self._state.cells.values()):
            for host, row in cell.services.items():
                is_fenced = bool(row.disabled) and switches.is_fenced(row.disabled_reason)
                is_open = not (row.disabled or row.forced_down)
                yield Standing(
                    host, self._zone(host), is_open, self._is_quiet(host, now), is_fenced
                )

    def describe(self, host: str) -> Json:
        agent = {"host": host, "agent_type": "compute", "alive": False}
        return agent | {"availability_zone": self._zone(host)}

    def mark_fenced(self, run: Run, host: str) -> Generator[Work, Any, None]:
        yield functools.partial(switches.mark_fenced, self._api, host)

    def _is_quiet(self, host: str, now: float) -> bool:
        return host in self._state.dead_hosts or now - self.last_heard(host) > self._quiet_seconds

    def _is_heard(self, cell: Cell, now: float) -> bool:
        hosts = [h for h, row in cell.services.items() if not (row.disabled or row.forced_down)]
        return 2 * sum(not self._is_quiet(host, now) for host in hosts) >= max(1, len(hosts))

    def _has_servers(self, host: str) -> bool:
        with self._state.lock:
            nodes = self._state.cluster.nodes(host)
        if any(node.hypervisor_type == "ironic" for node in nodes):  # they outlive their service
            return False
        try:
            return NovaServers(self._state).has_any(host)
        except MoorageError:  # the cell's health says so
            return host in self._dead

    def _zone(self, host: str) -> str:
        cluster, default = self._state.cluster, self._nova.policy.default_zone
        with self._state.lock:
            nodes = cluster.nodes(host)
            return min(zones(cluster.metadata(nodes[0]), default)) if nodes else default
