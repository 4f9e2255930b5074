"""The back end of plans for Nova's servers."""

from collections.abc import Collection

from oslo_config import cfg

from moorage.components import Components
from moorage.db import snapshots
from moorage.db.store import READ_SECONDS
from moorage.db.transaction import Transaction
from moorage.messaging.methods import methods_of
from moorage.openstack.mode import Additions
from moorage.openstack.nova.moves import reading, switches
from moorage.openstack.nova.moves.api import ComputeApi
from moorage.openstack.nova.moves.migration import Migrations
from moorage.openstack.nova.moves.picture import Picture
from moorage.openstack.nova.moves.watch import ServiceWatch
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.planning.goals import Proposal
from moorage.plans.backend import Ends, Order
from moorage.plans.records import Step

_CACHE_SECONDS = 10.0  # by then every daemon's cache shows a host that has been disabled


class NovaMoves:
    """See `Backend`."""

    def __init__(self, conf: cfg.ConfigOpts, nova: NovaScheduler) -> None:
        self._conf, self._nova, self._state, self._api = conf, nova, nova.state, ComputeApi(conf)
        self.watch = ServiceWatch(nova, self._api)

    def attach(self, components: Components, additions: Additions) -> None:
        self._store, self._plans, steps = components.store, components.plans, components.steps
        steps.backend, components.evacuation.watch = self, self.watch
        parts = self._nova, self._api, steps, components.queues
        self._migrations = Migrations(self._conf, *parts, self._why_too_late)
        additions.methods |= methods_of([switches.SwitchEndpoint(self._api)])
        additions.standalone["Nova host watch"] = self.watch.poll

    def propose(self, order: Order) -> Proposal:
        found = reading.read(self._nova, order, self._conf.moves.rest_time)
        with self._state.lock:
            result = snapshots.start(lambda: Picture(self._nova, found, order).plan(), READ_SECONDS)
        return result()

    def close(self, hosts: Collection[str], reason: str) -> None:
        switches.close(self._api, hosts, f"{reason} by moorage")

    def is_deleted(self, host: str) -> bool:
        cells = list(self._state.cells.values())
        is_known = self._state.is_current and all(c.read_at and not c.problem for c in cells)
        return is_known and not any(host in cell.services for cell in cells)

    def is_open(self, host: str, closed_at: float) -> bool:
        cells = [cell for cell in list(self._state.cells.values()) if not cell.problem]
        rows = filter(None, (cell.services.get(host) for cell in cells))
        is_known = self._state.is_current and self._store.now - closed_at > _CACHE_SECONDS
        return is_known and any(not row.disabled for row in rows)

    def is_in_use(self, host: str) -> bool:
        with self._state.lock:
            nodes = self._state.cluster.nodes(host)
        return any(int(node.stats.get("num_instances", 0)) for node in nodes)

    def under_way(self, steps: Collection[Step]) -> list[Ends]:
        return [Ends(step.instance, step.source, step.target) for step in steps]

    def begin(self, tx: Transaction, step: Step, why: str) -> None:
        tx.note("instance", step.instance, {"from": step.source, "host": step.target, "cause": why})
        self._migrations.queue(tx, step)

    def _why_too_late(self, step: Step) -> str | None:
        if not step.is_evacuation:
            is_running = self._plans.get(step.owner).state == "running"
            return None if is_running else "Its plan was cancelled before Nova was asked"
        is_recent = self._store.now - step.fenced_at < self.watch.down_time
        is_fenced = is_recent and step.source in self.watch.dead_hosts()
        return None if is_fenced else f"{step.source} needs a new fence"
