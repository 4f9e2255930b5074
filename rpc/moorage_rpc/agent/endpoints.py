"""The RPC methods that the daemon calls on the agent."""

import contextlib
import logging
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator

import msgspec
import oslo_messaging

from moorage_rpc.agent.executables import Executables
from moorage_rpc.agent.migrations import Migrations
from moorage_rpc.agent.settings import EVACUATE, FORGET, MIGRATE
from moorage_rpc.client import Json
from moorage_rpc.exceptions import ExecutableFailed, OutcomeUnknown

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
    """Runs the executables for instances. Calls for one instance take turns."""

    def __init__(self, executables: Executables, migrations: Migrations | None) -> None:
        self._executables, self._migrations = executables, migrations
        self._locks = weakref.WeakValueDictionary[str, threading.Lock]()
        self._locks_guard = threading.Lock()

    def build_instance(self, context: Json, server: Json) -> None:
        with self._turn("build_instance", server["id"]):
            self._executables.run("build_instance", server)

    def terminate_instance(
        self, context: Json, server_id: str, keep_volumes: list[str] | None = None
    ) -> None:
        keep = {"keep_volumes": keep_volumes} if keep_volumes else {}
        with self._turn("terminate_instance", server_id):
            self._executables.run("terminate_instance", {"id": server_id, **keep})

    def migrate_instance(self, context: Json, instance: Json, target: str) -> None:
        """Moves or resizes an instance. A repeated call waits, and gets the first one's outcome."""
        self._move(MIGRATE, {**instance, "target": target})

    def evacuate_instance(self, context: Json, instance: Json) -> None:
        """Rebuilds an instance of a dead host here. A repeated call is handled as above."""
        self._move(EVACUATE, instance)

    def forget_instance(self, context: Json, instance_uuid: str) -> None:
        with self._turn(FORGET, instance_uuid):
            if not self._executables.has(FORGET):  # success would say that the instance is gone
                raise ExecutableFailed(f"The agent has no executable for {FORGET}")
            self._executables.run(FORGET, {"id": instance_uuid})

    def _move(self, action: str, instance: Json) -> None:
        with self._turn(action, instance["uuid"]):
            # It may have had the executable before a restart.
            if not (self._migrations and self._executables.has(action)):
                raise OutcomeUnknown(f"The agent has no executable for {action}")
            self._migrations.run(action, {**instance, "id": instance["uuid"]})

    @contextlib.contextmanager
    def _turn(self, action: str, instance_id: str) -> Iterator[None]:
        """Holds the instance's lock, and passes an executable's failure on to the caller."""
        with self._locks_guard:
            lock = self._locks.setdefault(instance_id, threading.Lock())
        try:
            with lock:
                yield
        except (ExecutableFailed, OutcomeUnknown) as error:
            LOG.warning("%s %r: %s", action, instance_id, error)
            raise oslo_messaging.ExpectedException from error  # the caller gets `error` itself
