"""oslo.messaging's messages, as both of moorage's drivers send and receive them."""

import queue
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from oslo_messaging._drivers import base, common

Payload = dict[str, Any]

_CONTEXT = "_context_"


def route_of(topic: str, server: str | None = None, fanout: bool = False) -> str:
    if fanout:
        return f"{topic}_fanout"
    return f"{topic}.{server}" if server else topic


def request_payload(context: Any, message: Mapping[str, Any], is_call: bool) -> Payload:
    """Builds a request's payload. The context may be a mapping or an oslo.context object."""
    fields = context if isinstance(context, Mapping) else context.to_dict()
    payload = {**message, **{_CONTEXT + key: value for key, value in fields.items()}}
    payload["_unique_id"] = uuid.uuid4().hex
    if is_call:
        payload["_msg_id"] = uuid.uuid4().hex
    return payload


def result_of(reply: Payload, allowed_modules: Sequence[str]) -> Any:
    """Returns a reply's result, or raises the error that it carries."""
    if reply.get("failure"):
        raise common.deserialize_remote_exception(reply["failure"], allowed_modules)
    return reply.get("result")


class Incoming(base.RpcIncomingMessage):  # type: ignore[misc]
    """A call, cast or notification for a stock server or listener."""

    def __init__(
        self,
        payload: Payload,
        send_reply: Callable[[Payload], None],
        settle: Callable[[bool], None],
    ) -> None:
        """`settle` is called with True to acknowledge the message, or False to requeue it."""
        context = {
            k.removeprefix(_CONTEXT): v for k, v in payload.items() if k.startswith(_CONTEXT)
        }
        super().__init__(context, payload)
        self.msg_id = payload.get("_msg_id")
        self.client_timeout = payload.get("_timeout")  # if set, the server calls `heartbeat`
        self._send_reply, self._settle = send_reply, settle

    def reply(self, reply: Any = None, failure: Any = None, ending: bool = True) -> None:
        if "_msg_id" in self.message:
            failure = failure and common.serialize_remote_exception(failure)
            address = {"_msg_id": self.msg_id, "_unique_id": uuid.uuid4().hex, "ending": ending}
            self._send_reply(address | {"result": reply, "failure": failure})

    def heartbeat(self) -> None:
        self.reply(ending=False)

    def acknowledge(self) -> None:
        self._settle(True)

    def requeue(self) -> None:
        self._settle(False)


class Inbox(base.PollStyleListener):  # type: ignore[misc]
    """Holds what a driver's thread has received until the server asks for it."""

    def __init__(self) -> None:
        super().__init__()
        self.messages = queue.SimpleQueue[Incoming | None]()
        self.is_stopped = False

    @base.batch_poll_helper  # type: ignore[untyped-decorator]
    def poll(self, timeout: float | None = None) -> Incoming | None:
        try:
            return self.messages.get(not self.is_stopped, timeout)
        except queue.Empty:
            return None

    def stop(self) -> None:
        self.is_stopped = True
        self.messages.put(None)
