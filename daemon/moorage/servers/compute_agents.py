"""Calls compute agents with a stock client."""

import threading
from typing import Any

import oslo_messaging
from oslo_config import cfg

from moorage import request_ids
from moorage.records import Json
from moorage_rpc.exceptions import ComputeAgentFailed
from moorage_rpc.targets import COMPUTE_AGENT_TOPIC
from moorage_rpc.transport import get_rpc_transport


class ComputeAgents:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf
        self._client: Any = None
        self._connecting = threading.Lock()

    def build(self, host: str, server: Json) -> None:
        self._call(host, "build_instance", server=server)

    def terminate(self, host: str, server_id: str) -> None:
        self._call(host, "terminate_instance", server_id=server_id)

    def _call(self, host: str, method: str, **arguments: Any) -> None:
        context = {"request_id": request_ids.current.get()}
        try:
            self._connected().prepare(server=host).call(context, method, **arguments)
        except Exception as error:  # an agent may raise anything
            text = error.value if isinstance(error, oslo_messaging.RemoteError) else str(error)
            reason = str(text).partition("\nTraceback")[0].strip()[-2000:]
            raise ComputeAgentFailed(f"{method} failed on {host}: {reason}") from None

    def _connected(self) -> Any:
        with self._connecting:
            if self._client is None:
                target = oslo_messaging.Target(self._conf.control_exchange, COMPUTE_AGENT_TOPIC)
                timeout = self._conf.servers.agent_timeout
                transport = get_rpc_transport(self._conf)
                self._client = oslo_messaging.get_rpc_client(transport, target, timeout=timeout)
            return self._client
