from moorage.db.leadership import Membership
from moorage.db.transaction import Transaction
from moorage.service.methods import heartbeat


class DaemonEndpoint:
    """The daemon"""

    def __init__(self, membership: Membership) -> None:
        self._membership = membership

    def ping(self) -> str:
        """The id of the daemon that answers, once it is ready."""
        return self._membership.id

    @heartbeat
    def probe(self, tx: Transaction, sent_at: float) -> None:
        """The leader's proof that heartbeats come through. Not for callers."""
        self._membership.heard_probe(tx, sent_at)
