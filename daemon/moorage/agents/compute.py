"""Calls compute agents with a stock client."""

import threading
from collections.abc import Sequence
from typing import Any, Protocol

import oslo_messaging
from oslo_config import cfg

from moorage import request_ids
from moorage.records import Json
from moorage_rpc.exceptions import ComputeAgentFailed, OutcomeUnknown
from moorage_rpc.targets import COMPUTE_AGENT_TOPIC
from moorage_rpc.transport import get_rpc_transport


class Compute(Protocol):
    """Calls a host's compute agent. Each call is slow, and safe to repeat."""

    def build(self, host: str, server: Json) -> None: ...

    def terminate(self, host: str, server_id: str, keep_volumes: Sequence[str] = ()) -> None:
        """Destroys an instance. `keep_volumes` stay, whatever their `delete_on_termination`."""

    def migrate(self, host: str, instance: Json, target: str) -> None:
        """Raises `ComputeAgentFailed` if the agent says so, or else `OutcomeUnknown`."""

    def evacuate(self, host: str, instance: Json) -> None:
        """Has the host rebuild an instance. It raises as `migrate` does."""

    def forget(self, host: str, instance_uuid: str) -> None: ...


class ComputeAgents:
    """See `Compute`."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self._client: Any = None
        self._connecting = threading.Lock()

    def build(self, host: str, server: Json) -> None:
        self._call(host, "build_instance", server=server)

    def terminate(self, host: str, server_id: str, keep_volumes: Sequence[str] = ()) -> None:
        # An agent that does not know this argument fails, and so deletes nothing.
        keep: Json = {"keep_volumes": list(keep_volumes)} if keep_volumes else {}
        self._call(host, "terminate_instance", server_id=server_id, **keep)

    def migrate(self, host: str, instance: Json, target: str) -> None:
        self._call(host, "migrate_instance", OutcomeUnknown, instance=instance, target=target)

    def evacuate(self, host: str, instance: Json) -> None:
        self._call(host, "evacuate_instance", OutcomeUnknown, instance=instance)

    def forget(self, host: str, instance_uuid: str) -> None:
        self._call(host, "forget_instance", instance_uuid=instance_uuid)

    def _call(
        self,
        host: str,
        method: str,
        if_unknown: type[Exception] = ComputeAgentFailed,
        **arguments: Any,
    ) -> None:
        context = {"request_id": request_ids.current.get()}
        try:
            self._connected().prepare(server=host).call(context, method, **arguments)
        except Exception as error:  # an agent may raise anything
            text = error.value if isinstance(error, oslo_messaging.RemoteError) else str(error)
            reason = str(text).partition("\nTraceback")[0].strip()[-2000:]
            kind = ComputeAgentFailed if _is_a_clear_failure(error) else if_unknown
            raise kind(f"{method} failed on {host}: {reason}") from None

    def _connected(self) -> Any:
        with self._connecting:
            if self._client is None:
                target = oslo_messaging.Target(self._conf.control_exchange, COMPUTE_AGENT_TOPIC)
                timeout = self._conf.servers.agent_timeout
                transport = get_rpc_transport(self._conf)
                self._client = oslo_messaging.get_rpc_client(transport, target, timeout=timeout)
            return self._client


def _is_a_clear_failure(error: Exception) -> bool:
    """Says whether the agent itself raised the error, and knew that its work had failed."""
    if isinstance(error, oslo_messaging.RemoteError):
        return bool(error.exc_type != OutcomeUnknown.__name__)
    # oslo.messaging renames the class of an error that it rebuilds. Where Python forbids that, as
    # for built-in classes, only the agent's traceback in the message shows where it came from.
    is_remote = type(error).__name__.endswith("_Remote") or "\nTraceback" in str(error)
    return is_remote and not isinstance(error, OutcomeUnknown | oslo_messaging.MessagingTimeout)
