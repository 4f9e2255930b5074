"""The RPC methods about the daemons themselves."""

from moorage.components import Components
from moorage.db.leadership import Membership
from moorage.db.transaction import Transaction
from moorage.messaging.methods import heartbeat, own_snapshot
from moorage.records import Json
from moorage.service import audit
from moorage.service.audit.cache import stale_records
from moorage.service.monitoring import status


class DaemonEndpoint:
    """The daemon"""

    def __init__(self, components: Components, membership: Membership) -> None:
        self._components, self._membership = components, membership

    def ping(self) -> str:
        """Checks that a daemon is ready. Returns its id."""
        return self._membership.id

    def list_daemons(self) -> list[Json]:
        """Lists the daemons. Returns `[{id, host, leader, consuming, seen_at}]`."""
        return status.daemons(self._membership)

    def show_status(self) -> Json:
        """Sums up the cloud.

        Returns `{daemons, zones, cells, instances, agents, tasks, stuck: [{what, why}], warnings}`.
        """
        return status.status(self._components, self._membership)

    @own_snapshot
    def audit(self) -> list[Json]:
        """Checks the records' invariants and this daemon's cache. Returns `[{rule, breach}]`."""
        store = self._components.store
        return stale_records(store) + store.on_snapshot(lambda: audit.breaches(self._components))

    @heartbeat
    def probe(self, tx: Transaction, number: int) -> None:
        """Records a probe by which the leader tests the heartbeats' queue. For internal use."""
        self._membership.note_probe(tx, number)
