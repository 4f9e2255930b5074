"""nova-scheduler's two jobs that write to Nova's databases: its service's row, and discovery."""

import threading
import uuid
from collections.abc import Callable, Iterator

import sqlalchemy as sa
from oslo_config import cfg
from oslo_log import log
from oslo_utils import timeutils

from moorage.openstack.nova.databases import NovaDatabase, table
from moorage.openstack.nova.host_state import Cell, HostState
from moorage.openstack.nova.scheduler import TOPIC
from moorage_rpc.exceptions import CloudUnreachable, MoorageError

LOG = log.getLogger(__name__)

_BINARY = "nova-scheduler"
_DEFAULT_DISCOVERY_SECONDS = 60  # what an interval of 0 means to Nova
_SERVICES = table(
    "services",
    *("uuid", "host", "binary", "topic", "version", "report_count", "disabled", "forced_down"),
    *("deleted", "created_at", "updated_at", "last_seen_up"),
)
_NODES = table("compute_nodes", "id", "host", "mapped", "deleted")
_CELLS = table("cell_mappings", "id", "uuid")
_HOST_MAPPINGS = table("host_mappings", "host", "cell_id", "created_at")


def why_undiscovered(conf: cfg.ConfigOpts) -> str | None:
    """Explains it if nova.conf asks for host discovery, and moorage may not do it."""
    if conf.scheduler.discover_hosts_in_cells_interval < 0 or conf.nova_scheduler.write_to_nova:
        return None
    return (
        "[scheduler] discover_hosts_in_cells_interval is set, but moorage discovers no hosts. Set "
        "[nova_scheduler] write_to_nova, or run `nova-manage cell_v2 discover_hosts` from cron"
    )


class Upkeep:
    """Does the jobs while the daemon serves Nova, if `write_to_nova` allows them."""

    def __init__(self, conf: cfg.ConfigOpts, state: HostState, is_serving: threading.Event) -> None:
        self._conf, self._state, self._is_serving = conf, state, is_serving
        self.threads: dict[str, Callable[[threading.Event], None]] = {}
        self._problems = {"host discovery": why_undiscovered(conf), "the service's row": None}
        if not conf.nova_scheduler.write_to_nova:
            return
        self._database = NovaDatabase("Nova's services", conf.database.connection, conf.database)
        self._schedule("the service's row", self.report_service, conf.report_interval)
        if (seconds := conf.scheduler.discover_hosts_in_cells_interval) >= 0:
            self._schedule("host discovery", self.discover, seconds or _DEFAULT_DISCOVERY_SECONDS)

    def troubles(self) -> Iterator[tuple[str, str]]:
        return ((job, problem) for job, problem in self._problems.items() if problem)

    def report_service(self) -> None:
        """Marks this host's nova-scheduler as up, and creates its row if there is none."""
        columns, now, host = _SERVICES.c, timeutils.utcnow(), self._conf.host
        own = columns.host == host, columns.binary == _BINARY, columns.deleted == 0
        alive = {"report_count": columns.report_count + 1, "last_seen_up": now, "updated_at": now}
        if not self._database.write(sa.update(_SERVICES).where(*own).values(alive)):
            row = {"uuid": str(uuid.uuid4()), "host": host, "binary": _BINARY, "topic": TOPIC}
            # nova-scheduler refuses to start if it is older than all its rows. It is never older
            # than the oldest compute service, so that version is safe for a rollback.
            fresh = {"version": self._state.oldest_compute, "report_count": 0, "created_at": now}
            usable = {"disabled": False, "forced_down": False, "deleted": 0}
            self._database.write(sa.insert(_SERVICES).values(alive | row | fresh | usable))

    def discover(self) -> None:
        """Maps new hosts to their cells. A cell that fails stops no other."""
        problems = []
        for cell in list(self._state.cells.values()):
            try:
                self._discover_in(cell)
            except MoorageError as error:
                problems.append(str(error))
        if problems:
            raise CloudUnreachable("; ".join(problems))

    def _discover_in(self, cell: Cell) -> None:
        api, nodes = self._state.api, _NODES.c
        new = cell.database.rows(sa.select(_NODES).where(nodes.mapped < 1, nodes.deleted == 0))
        mapped = {row.host for row in api.rows(sa.select(_HOST_MAPPINGS.c.host))} if new else set()
        cell_id = sa.select(_CELLS.c.id).where(_CELLS.c.uuid == cell.mapping.uuid).scalar_subquery()
        for node in new:
            row = {"host": node.host, "cell_id": cell_id, "created_at": timeutils.utcnow()}
            if node.host not in mapped and api.write(sa.insert(_HOST_MAPPINGS).values(row)):
                mapped.add(node.host)
                cell.database.write(sa.update(_NODES).where(nodes.id == node.id).values(mapped=1))
                LOG.info("Discovered the host %s in the cell %s", node.host, cell.mapping.name)

    def _schedule(self, job: str, work: Callable[[], None], seconds: float) -> None:
        def repeat(stop: threading.Event) -> None:
            pause = 0.0
            while not stop.wait(pause):
                pause = 0.2
                if self._is_serving.is_set():
                    self._attempt(job, work)
                    pause = seconds

        if seconds > 0:  # a report_interval of 0 turns Nova's reports off too
            self.threads[f"upkeep of {job}"] = repeat

    def _attempt(self, job: str, work: Callable[[], None]) -> None:
        try:
            work()
        except MoorageError as error:
            if not self._problems[job]:
                LOG.warning("The upkeep of %s fails: %s", job, error)
            self._problems[job] = str(error)
        else:
            self._problems[job] = None
