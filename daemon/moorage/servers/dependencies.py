"""Holds a server's work back until the servers that it depends on are done."""

from moorage.db.collection import Records
from moorage.db.transaction import Transaction
from moorage.queues.records import Wait
from moorage.servers.records import Server, Wish

_POLL_SECONDS = 0.5


def await_dependencies(tx: Transaction, servers: Records[Server], server: Server) -> Wait | None:
    """Waits for one of them, or else clears the request's list. If one failed, so does it."""
    assert server.wish is not None
    for name in server.wish.after:
        other = servers.get(name)
        if other and other.status in ("BUILD", "UPDATING"):
            return Wait(f"the server {name}, which it depends on", _POLL_SECONDS)
        if not other or other.status != "ACTIVE" or other.fault:
            fault = f"It depends on the server {name}, which has failed or was deleted"
            tx.update(servers, server, wish=None, fault=fault, unannounced="server.error")
            return None
    tx.update(servers, server, wish=Wish(server.wish.spec, server.wish.wants))
    return None
