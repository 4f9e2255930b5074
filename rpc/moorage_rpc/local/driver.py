"""The oslo.messaging driver for the daemon's socket."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import oslo_messaging
from oslo_messaging._drivers import base
from oslo_serialization import jsonutils

from moorage_rpc.local.socket import Connection, Send, Subscribe
from moorage_rpc.messages import Inbox, Incoming, Payload, request_payload, result_of, route_of

_RECONNECT_SECONDS = 0.2
_CAST_SECONDS = 60.0  # oslo.messaging gives a cast no timeout
_MAX_WAITING = 10_000  # messages that the server has not asked for; the daemon holds the next


class LocalDriver(base.BaseDriver):  # type: ignore[misc]
    """Routes by topic and server, as a broker's topic exchange would."""

    def __init__(
        self, *arguments: Any, on_gap: Callable[[], None] = lambda: None, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self._on_gap = on_gap

    def require_features(self, requeue: bool = False) -> None:
        """Accepts every feature, since requeueing is the only optional one."""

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
        payload = jsonutils.dump_as_bytes(request_payload(ctxt, message, bool(wait_for_reply)))
        timeout = timeout if wait_for_reply else timeout or _CAST_SECONDS
        header = Send(route_of(target.topic, target.server, target.fanout), bool(wait_for_reply))
        try:
            with contextlib.closing(Connection.connect(self._folder, timeout)) as connection:
                connection.write(msgspec.json.encode(header), payload)
                reply = json.loads(connection.read())
        except (TimeoutError, BlockingIOError):  # BlockingIOError: timed out in the accept backlog
            raise oslo_messaging.MessagingTimeout(f"No reply from {header.route}") from None
        except OSError as error:
            raise oslo_messaging.MessageDeliveryFailure(
                f"No answer from {header.route} under {self._folder}: {error.strerror or error}"
            ) from None
        return result_of(reply, self._allowed_remote_exmods)

    def send_notification(
        self, target: Any, ctxt: Mapping[str, Any], message: Mapping[str, Any], *_: Any, **__: Any
    ) -> None:
        self.send(target, ctxt, message)

    def listen(self, target: Any, batch_size: int, batch_timeout: float | None) -> Any:
        topic = target.topic
        routes = [topic, route_of(topic, target.server), route_of(topic, fanout=True)]
        listener = _Listener(self._folder, Subscribe(routes), self._on_gap)
        return base.PollStyleListenerAdapter(listener, batch_size, batch_timeout)

    def listen_for_notifications(
        self,
        targets_and_priorities: Iterable[tuple[Any, str]],
        pool: str | None,
        batch_size: int,
        batch_timeout: float | None,
    ) -> Any:
        routes = [route_of(target.topic, priority) for target, priority in targets_and_priorities]
        listener = _Listener(self._folder, Subscribe(routes, pool or ""), self._on_gap)
        return base.PollStyleListenerAdapter(listener, batch_size, batch_timeout)

    def cleanup(self) -> None:
        """Does nothing, since each connection closes with its message or its listener."""


class _Listener(Inbox):
    """A subscription that is renewed whenever the daemon comes back."""

    def __init__(self, folder: Path, subscription: Subscribe, on_gap: Callable[[], None]) -> None:
        super().__init__()
        self._folder, self._subscription, self._on_gap = folder, subscription, on_gap
        self._connection: Connection | None = None
        self._closed, self._tried = threading.Event(), threading.Event()
        threading.Thread(target=self._receive_until_closed, daemon=True).start()
        self._tried.wait()  # so that whatever is sent after `start()` returns is received

    def cleanup(self) -> None:
        self._closed.set()
        if self._connection:
            self._connection.interrupt()

    def _receive_until_closed(self) -> None:
        while not self._closed.is_set():
            with (
                contextlib.suppress(OSError),
                contextlib.closing(Connection.connect(self._folder)) as connection,
            ):
                self._connection = connection
                connection.write(msgspec.json.encode(self._subscription))
                connection.read()
                if self._tried.is_set():  # the daemon drops what has no subscriber
                    self._on_gap()
                self._tried.set()
                while not self._closed.is_set():
                    if self.messages.qsize() < _MAX_WAITING:
                        self._deliver(json.loads(connection.read()), connection)
                    else:
                        self._closed.wait(_RECONNECT_SECONDS)
            self._tried.set()
            self._closed.wait(_RECONNECT_SECONDS)

    def _deliver(self, payload: Payload, connection: Connection) -> None:
        def send_reply(reply: Payload) -> None:
            with contextlib.suppress(OSError):  # the caller learns that the daemon went away
                connection.write(jsonutils.dump_as_bytes(reply))

        def settle(is_done: bool) -> None:
            if not is_done:
                self._deliver(payload, connection)

        self.messages.put(Incoming(payload, send_reply, settle))
