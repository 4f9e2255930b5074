"""Sums up Nova's cloud for `status`, the health check and the metrics, which must never wait."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from moorage.instances.overview import LONG_MOVE_SECONDS, Overview
from moorage.openstack.mode import Gauge
from moorage.openstack.nova.caches import Caches
from moorage.openstack.nova.view.hosts import NovaHost, NovaHosts, stocks
from moorage.openstack.nova.view.servers import NovaServers, Totals
from moorage.placement.capacity import ZONE_FIELDS
from moorage.placement.instance import STATES
from moorage.records import Json
from moorage_rpc.exceptions import MoorageError
from moorage_rpc.text import mask_urls

_SHARE = 0.01  # of the time may go into summing up
_LEAST_SECONDS, _MOST_SECONDS = 1.0, 60.0


class CellReport(NamedTuple):
    """The state of one cell."""

    name: str
    problem: str | None
    disabled: bool
    hosts: int
    hosts_up: int
    instances: int | None  # None if they could not be counted


class _Sums(NamedTuple):
    """The result of one pass over the cloud. Its keys are the uuids of cells."""

    zones: list[Json]
    hosts: Counter[tuple[str, bool]]  # by cell, and by whether they take new servers
    servers: dict[str, Totals]
    uncounted: dict[str, str]  # why a cell's servers could not be counted


class Monitor:
    """Keeps the latest sums. The state of the cells and of Placement is read when it is asked."""

    def __init__(self, caches: Caches, default_zone: str) -> None:
        self._state, self._providers = caches.hosts, caches.providers
        self._hosts, self._servers = NovaHosts(caches, default_zone), NovaServers(caches.hosts)
        self._sums = _Sums([], Counter(), {}, {})

    def poll(self, stop: threading.Event) -> None:
        while not stop.is_set():
            began_at = time.monotonic()
            self.refresh()
            seconds = (time.monotonic() - began_at) / _SHARE
            stop.wait(min(_MOST_SECONDS, max(_LEAST_SECONDS, seconds)))

    def refresh(self) -> None:
        servers, uncounted = {}, {}
        for uuid, cell in self._state.cells.items():
            try:
                servers[uuid] = self._servers.totals(cell)
            except MoorageError as error:
                uncounted[uuid] = str(error)
        hosts = list(self._hosts.after())
        counts = Counter((host.node.cell_uuid, not host.closed) for host in hosts)
        self._sums = _Sums(list(_zones(hosts)), counts, servers, uncounted)

    def overview(self) -> Overview:
        sums, now = self._sums, time.time()
        counts = {s: sum(each.by_state[s] for each in sums.servers.values()) for s in STATES}
        age = now - min((each.oldest_move_at or now for each in sums.servers.values()), default=now)
        stuck = [(what, mask_urls(why)) for what, why in self._stuck(age)]
        cells = [
            c._asdict() | {"problem": c.problem and mask_urls(c.problem)} for c in self.cells()
        ]
        return Overview(sums.zones, counts, max(0.0, age), stuck, cells)

    def cells(self) -> list[CellReport]:
        sums, reports = self._sums, []
        for uuid, cell in self._state.cells.items():
            up, totals = sums.hosts[uuid, True], sums.servers.get(uuid)
            counts = up + sums.hosts[uuid, False], up, totals.by_state.total() if totals else None
            reports.append(
                CellReport(cell.mapping.name, cell.problem, cell.mapping.disabled, *counts)
            )
        return sorted(reports, key=lambda report: report.name)

    def cells_problem(self) -> str | None:
        """Names the cells that are down, apart from those that an operator has disabled."""
        return "; ".join(c.problem for c in self.cells() if c.problem and not c.disabled) or None

    def api_problem(self) -> str | None:
        return self._state.api_source.problem

    def gauges(self) -> list[Gauge]:
        return gauges(self.cells(), self._providers.is_current)

    def _stuck(self, move_seconds: float) -> Iterator[tuple[str, str]]:
        if problem := self.api_problem():
            yield "Nova's API database", problem
        for uuid, cell in self._state.cells.items():
            what = f"the cell {cell.mapping.name}"
            if problem := cell.problem or self._sums.uncounted.get(uuid):
                yield what, f"its servers are not counted: {problem}"
            if causes := list(dict(cell.skipped).values()):
                yield what, f"{len(causes)} compute nodes cannot be used; for one, {causes[0]}"
        if not self._providers.is_current:
            yield "Placement", "it has not been read lately, so capacity and use may be out of date"
        if move_seconds > LONG_MOVE_SECONDS:
            advice = "see `moorage instance list --state moving`"
            yield "a server's move", f"it began {move_seconds / 3600:.0f} h ago; {advice}"


def gauges(cells: Sequence[CellReport], has_placement: bool) -> list[Gauge]:
    def by_cell(name: str, description: str, values: Iterable[float]) -> Gauge:
        summed = Counter[tuple[str, ...]]()  # Nova lets two cells have one name
        for cell, value in zip(cells, values, strict=True):
            summed.update({(cell.name,): value})
        return Gauge(f"nova_cell_{name}", description, ["cell"], summed)

    return [
        by_cell(
            "down", "1 if the cell's database cannot be read.", (bool(c.problem) for c in cells)
        ),
        by_cell("disabled", "1 if an operator has disabled the cell.", (c.disabled for c in cells)),
        by_cell("hosts", "The cell's compute nodes.", (c.hosts for c in cells)),
        by_cell("hosts_up", "The cell's nodes that take new servers.", (c.hosts_up for c in cells)),
        Gauge(
            "nova_placement_stale",
            "1 while the cache of Placement's providers is out of date.",
            [],
            {(): not has_placement},
        ),
    ]


def _zones(hosts: Iterable[NovaHost]) -> Iterator[Json]:
    """Sums the hosts that are up. A provider that they share counts once in each zone."""
    by_zone = defaultdict[str, list[NovaHost]](list)
    for host in hosts:
        by_zone[host.zone].append(host)
    for zone, inside in sorted(by_zone.items()):
        up = [host for host in inside if not host.closed]
        found = stocks({p.uuid: p for host in up for p in host.providers}.values())
        row: Json = {"zone": zone, "hosts": len(inside), "hosts_up": len(up)}
        for name, field in ZONE_FIELDS.items():
            row |= {field: found[name].capacity, f"{field}_used": found[name].used}
        further = sorted(found.keys() - ZONE_FIELDS.keys())
        resources = {n: {"total": found[n].capacity, "used": found[n].used} for n in further}
        yield row | {"resources": resources}
