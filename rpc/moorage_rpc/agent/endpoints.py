"""The RPC methods that the daemon calls on the agent."""

import logging
import threading
import weakref
from collections.abc import Callable, Iterable

import msgspec
import oslo_messaging

from moorage_rpc.agent.executables import Executables
from moorage_rpc.client import Json
from moorage_rpc.exceptions import ExecutableFailed

LOG = logging.getLogger(__name__)


class L3Endpoint:
    """Takes Neutron's L3 casts. A cast may be late or repeated, so it only triggers a fetch."""

    target = oslo_messaging.Target(version="1.4")

    def __init__(self, hint: Callable[[Iterable[str]], None]) -> None:
        self._hint = hint

    def router_added_to_agent(self, context: Json, payload: list[str]) -> None:
        self._fetch(payload)

    def routers_updated(self, context: Json, routers: list[str]) -> None:
        self._fetch(routers)

    def router_removed_from_agent(self, context: Json, payload: Json) -> None:
        self._fetch([payload["router_id"]])

    def router_deleted(self, context: Json, router_id: str) -> None:
        self._fetch([router_id])

    def _fetch(self, router_ids: object) -> None:
        # A malformed id would have the daemon refuse every chunk that holds it.
        self._hint(msgspec.convert(router_ids, list[str]))


class ComputeEndpoint:
    """Runs an executable for each call, even a repeated one, and one at a time per server."""

    def __init__(self, executables: Executables) -> None:
        self._executables = executables
        self._locks = weakref.WeakValueDictionary[str, threading.Lock]()
        self._locks_guard = threading.Lock()

    def build_instance(self, context: Json, server: Json) -> None:
        self._run("build_instance", server)

    def terminate_instance(self, context: Json, server_id: str) -> None:
        self._run("terminate_instance", {"id": server_id})

    def _run(self, action: str, server: Json) -> None:
        with self._locks_guard:
            lock = self._locks.setdefault(server["id"], threading.Lock())
        try:
            with lock:
                self._executables.run(action, server)
        except ExecutableFailed as error:
            LOG.warning("%s %r: %s", action, server["id"], error)
            raise oslo_messaging.ExpectedException from error  # the caller gets `error` itself
