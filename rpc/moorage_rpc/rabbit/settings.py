"""The settings with which queues and exchanges are declared."""

from collections.abc import Callable, Mapping
from typing import Any

Settings = dict[str, Any]

_QUORUM_LIMITS = {
    "x-delivery-limit": "rabbit_quorum_delivery_limit",
    "x-max-in-memory-length": "rabbit_quorum_max_memory_length",
    "x-max-in-memory-bytes": "rabbit_quorum_max_memory_bytes",
}


class QueueSettings:
    """The settings for one broker, which agree with those of a stock service with these options.

    A broker that refuses transient queues is treated as if the quorum options were set, because
    stock services need them there.
    """

    def __init__(
        self, options: Mapping[str, Any], is_cluster: bool, ask_if_refused: Callable[[], bool]
    ) -> None:
        """Calls `ask_if_refused` at most once, to learn if transient queues are refused."""
        self._options, self._ask_if_refused = options, ask_if_refused
        self._refuses_transient: bool | None = None
        self.is_replicated = is_cluster or bool(options["rabbit_quorum_queue"])

    def note_transient_refused(self) -> None:
        self._refuses_transient = True

    def exchange(self) -> Settings:
        is_durable = self._options["amqp_durable_queues"] or self._is_quorum()
        return {"durable": is_durable, "auto_delete": self._options["amqp_auto_delete"]}

    def fanout(self) -> Settings:
        is_durable = self._options.get("rabbit_transient_quorum_queue") or self._is_refused()
        return {"durable": is_durable, "auto_delete": True}

    def stock_queue(self) -> Settings:
        """Returns the settings with which a stock server or listener would declare a queue."""
        options = self._options
        if self._is_quorum():
            limits = {key: options[name] for key, name in _QUORUM_LIMITS.items() if options[name]}
            arguments = {"x-queue-type": "quorum"} | limits
        else:
            arguments = {"x-ha-policy": "all"} if options["rabbit_ha_queues"] else {}
        return self.exchange() | {"arguments": arguments}

    def _is_quorum(self) -> bool:
        if self._options["rabbit_quorum_queue"]:
            return True
        return not self._options["amqp_durable_queues"] and self._is_refused()

    def _is_refused(self) -> bool:
        if self._refuses_transient is None:
            self._refuses_transient = self._ask_if_refused()
        return self._refuses_transient


def durable_queue(is_replicated: bool, major_version: int) -> Settings:
    """Returns the settings of a durable queue of moorage's own, with no delivery limit."""
    arguments: Settings
    if major_version < 4:  # it has no limit by default, and would take -1 for a limit
        arguments = {"x-queue-type": "quorum"} if is_replicated else {}
    elif is_replicated:
        arguments = {"x-queue-type": "quorum", "x-delivery-limit": -1}
    else:  # the vhost's default may be a quorum queue, with a limit
        arguments = {"x-queue-type": "classic"}
    return {"durable": True, "auto_delete": False, "arguments": arguments}
