"""The oslo.messaging driver for the daemon's socket."""

import contextlib
import json
import queue
import threading
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import oslo_messaging
from oslo_messaging._drivers import base, common
from oslo_serialization import jsonutils

from moorage_rpc.local.socket import Line, Send, Subscribe

_CONTEXT = "_context_"
_RECONNECT_SECONDS = 0.2


class LocalDriver(base.BaseDriver):  # type: ignore[misc]
    """Routes by topic and server, as a broker's topic exchange would."""

    def require_features(self, requeue: bool = False) -> None:
        """Requeueing, the only optional feature, is supported."""

    @property
    def _folder(self) -> Path:
        return Path(self._url.virtual_host)

    def send(
        self,
        target: Any,
        ctxt: Mapping[str, Any],
        message: Mapping[str, Any],
        wait_for_reply: bool | None = None,
        timeout: float | None = None,
        **_: Any,
    ) -> Any:
        text = {**message, **{_CONTEXT + key: value for key, value in ctxt.items()}}
        text["_unique_id"] = uuid.uuid4().hex
        if wait_for_reply:
            text["_msg_id"] = uuid.uuid4().hex
        header = Send(_route(target.topic, target.server, target.fanout), bool(wait_for_reply))
        try:
            with contextlib.closing(Line.connect(self._folder, timeout)) as line:
                line.write(msgspec.json.encode(header), jsonutils.dump_as_bytes(text))
                reply = json.loads(line.read())
        except TimeoutError:
            raise oslo_messaging.MessagingTimeout(f"No reply from {header.route}") from None
        except OSError as error:
            raise oslo_messaging.MessageDeliveryFailure(
                f"No answer from {header.route} under {self._folder}: {error.strerror or error}"
            ) from None
        if reply.get("failure"):
            raise common.deserialize_remote_exception(reply["failure"], self._allowed_remote_exmods)
        return reply.get("result")

    def send_notification(
        self, target: Any, ctxt: Mapping[str, Any], message: Mapping[str, Any], *_: Any, **__: Any
    ) -> None:
        self.send(target, ctxt, message)

    def listen(self, target: Any, batch_size: int, batch_timeout: float | None) -> Any:
        topic = target.topic
        routes = [topic, _route(topic, target.server), _route(topic, fanout=True)]
        listener = _Listener(self._folder, Subscribe(routes))
        return base.PollStyleListenerAdapter(listener, batch_size, batch_timeout)

    def listen_for_notifications(
        self,
        targets_and_priorities: Iterable[tuple[Any, str]],
        pool: str | None,
        batch_size: int,
        batch_timeout: float | None,
    ) -> Any:
        routes = [_route(target.topic, priority) for target, priority in targets_and_priorities]
        listener = _Listener(self._folder, Subscribe(routes, pool or ""))
        return base.PollStyleListenerAdapter(listener, batch_size, batch_timeout)

    def cleanup(self) -> None:
        """No connection outlives its message or its listener."""


def _route(topic: str, server: str | None = None, fanout: bool = False) -> str:
    if fanout:
        return f"{topic}_fanout"
    return f"{topic}.{server}" if server else topic


class _Incoming(base.RpcIncomingMessage):  # type: ignore[misc]
    def __init__(self, text: dict[str, Any], line: Line, inbox: "_Inbox") -> None:
        context = {k.removeprefix(_CONTEXT): v for k, v in text.items() if k.startswith(_CONTEXT)}
        super().__init__(context, text, text.get("_msg_id"))
        self._line, self._inbox = line, inbox

    def reply(self, reply: Any = None, failure: Any = None) -> None:
        if "_msg_id" in self.message:
            failure = failure and common.serialize_remote_exception(failure)
            answer = {"_msg_id": self.msg_id, "result": reply, "failure": failure}
            with contextlib.suppress(OSError):  # the caller learns that the daemon went away
                self._line.write(jsonutils.dump_as_bytes(answer))

    def requeue(self) -> None:
        self._inbox.put(self)

    def heartbeat(self) -> None:
        """The open connection already tells the caller that the call is alive."""


_Inbox = queue.SimpleQueue[_Incoming | None]


class _Listener(base.PollStyleListener):  # type: ignore[misc]
    """A subscription that is renewed whenever the daemon comes back."""

    def __init__(self, folder: Path, subscription: Subscribe) -> None:
        super().__init__()
        self._folder, self._subscription = folder, subscription
        self._inbox = _Inbox()
        self._line: Line | None = None
        self._closed, self._tried = threading.Event(), threading.Event()
        self._stopped = False
        threading.Thread(target=self._receive_until_closed, daemon=True).start()
        self._tried.wait()  # so that whatever is sent after `start()` returns is heard

    def _receive_until_closed(self) -> None:
        while not self._closed.is_set():
            with (
                contextlib.suppress(OSError),
                contextlib.closing(Line.connect(self._folder)) as line,
            ):
                self._line = line
                line.write(msgspec.json.encode(self._subscription))
                line.read()
                self._tried.set()
                while not self._closed.is_set():
                    self._inbox.put(_Incoming(json.loads(line.read()), line, self._inbox))
            self._tried.set()
            self._closed.wait(_RECONNECT_SECONDS)

    @base.batch_poll_helper  # type: ignore[untyped-decorator]
    def poll(self, timeout: float | None = None) -> _Incoming | None:
        try:
            return self._inbox.get(not self._stopped, timeout)
        except queue.Empty:
            return None

    def stop(self) -> None:
        self._stopped = True
        self._inbox.put(None)

    def cleanup(self) -> None:
        self._closed.set()
        if self._line:
            self._line.interrupt()
