"""The daemon's own socket, which stands in for the broker. `moorage_rpc.local` is its client."""

import collections
import functools
import resource
import socket
import threading
from collections.abc import Sequence
from pathlib import Path

import msgspec
from oslo_log import log

from moorage.messaging import wire
from moorage.messaging.dispatcher import Dispatcher, PendingRequest
from moorage.messaging.socket.connections import Connection, Server
from moorage.messaging.socket.subscriptions import Subscriptions
from moorage_rpc import targets
from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.local.socket import SOCKET_NAME, Send, Subscribe, address

LOG = log.getLogger(__name__)

_BATCH = 200
_IDLE_SECONDS = 0.25
_MOST_CONNECTIONS = 2048
_MOST_UNATTENDED = 10_000  # probes and heartbeats that wait with no caller
_HEADER_BYTES = 2**16
_FULL_STALL_SECONDS = 0.5  # the longest wait for a slow peer while others wait for a connection
_HANDOVER_SECONDS = 5.0
_LAST_REPLIES_SECONDS = 2.0
_GONE = InvalidRequest("its caller has gone")
_DONE = wire.SUCCESS_WITHOUT_RESULT.encode() + b"\n"


class Hub:
    """The request source and message sink without a broker. Absent subscribers miss messages."""

    def __init__(self, folder: Path, dispatcher: Dispatcher) -> None:
        self._folder, self._dispatcher = folder, dispatcher
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        most = min(_MOST_CONNECTIONS, descriptors // 2)  # the database and hooks need some too
        self._server = Server(self._on_connect, most, _FULL_STALL_SECONDS, self._begin_session)
        self._subscriptions = Subscriptions()
        self._arrived = threading.Condition()
        # By the request's identity, so that one whose caller has gone can leave from the middle.
        self._inbox = collections.OrderedDict[int, tuple[PendingRequest, Connection | None]]()
        self._held: list[tuple[PendingRequest, Connection | None]] = []
        self.session: object = self
        self._last_asked_in: object = self  # the session of the last call of `has_blocked_senders`
        self.settled_at = 0.0
        self.excluded_since: float | None = None

    def open(self) -> None:
        """Starts listening. The caller holds the folder's lock, so any old socket is stale."""
        (self._folder / SOCKET_NAME).unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with address(self._folder) as name:
            listener.bind(name)
        (self._folder / SOCKET_NAME).chmod(0o600)
        listener.listen(socket.SOMAXCONN)
        self._server.start(listener, "hub")
        LOG.info("Listening on %s", self._folder / SOCKET_NAME)

    def serve(self, stop: threading.Event) -> None:
        self._begin_session()  # it begins again only after an outage of the database
        while not stop.is_set() or self._held:
            began = self._dispatcher.store.clock()
            self._fill_batch()
            batch = [pending for pending, _ in self._held]
            count = self._dispatcher.apply(batch) if batch else 0
            for pending, caller in self._held[:count]:
                answer = functools.partial(self._answer, pending, caller)
                if pending.is_long_read:
                    self._dispatcher.read_later(pending, answer)
                else:
                    answer()
            self._dispatcher.log([each for each in batch[:count] if not each.is_long_read])
            del self._held[:count]
            self.settled_at = began

    def set_low_priority(self, is_low: bool) -> None:
        """Does nothing, since there is no other daemon."""

    def may_lead(self, wait: float) -> bool:
        return True

    def publish(self, messages: Sequence[wire.Outgoing]) -> None:
        for each in messages:
            if each.route == targets.TOPIC:
                self._put(self._dispatcher.prepare(wire.read_request(each.text)), None)
        if lines := [(m.route, m.text + b"\n") for m in messages if m.route != targets.TOPIC]:
            # Waits for the socket's thread (not for subscribers), so that lines cannot pile up.
            handed_over = threading.Event()
            self._server.soon(self._subscriptions.deliver, lines)
            self._server.soon(handed_over.set)
            handed_over.wait(_HANDOVER_SECONDS)

    def consumers(self) -> int:
        return 1

    def has_blocked_senders(self) -> bool:
        before, self._last_asked_in = self._last_asked_in, self.session
        return before is not self._last_asked_in

    def close(self) -> None:
        """Does nothing, since the socket serves until the daemon ends."""

    def flush(self) -> None:
        """Gives the last replies and notifications a moment to leave."""
        self._server.flush(_LAST_REPLIES_SECONDS)

    def _answer(self, pending: PendingRequest, caller: Connection | None) -> None:
        """Sends a request's outcome without waiting. Any thread may call it."""
        if not pending.outcome:  # a long read that could not reach the database
            self._put(pending, caller)
            return
        if pending.is_long_read:
            self._dispatcher.log([pending])
        if caller:
            text = pending.outcome.encode() + b"\n" if pending.request.msg_id else _DONE
            self._server.soon(caller.finish, text)

    def _fill_batch(self) -> None:
        self._held = [each for each in self._held if each[0].error is not _GONE]
        with self._arrived:
            self._arrived.wait_for(lambda: self._held or self._inbox, _IDLE_SECONDS)
            while self._inbox and len(self._held) < _BATCH:
                self._held.append(self._inbox.popitem(last=False)[1])

    def _put(self, pending: PendingRequest, caller: Connection | None) -> None:
        with self._arrived:
            if len(self._inbox) >= self._server.most + _MOST_UNATTENDED:
                oldest = next(k for k, (_, c) in self._inbox.items() if not (c and c.is_open))
                del self._inbox[oldest]
                self._begin_session()
            self._inbox[id(pending)] = pending, caller
            self._arrived.notify()

    def _withdraw(self, pending: PendingRequest) -> None:
        """Drops the request of a caller that has gone, except a heartbeat, which shows life."""
        if not pending.is_heartbeat:
            pending.error = _GONE  # for a batch that has it already, and waits for the store
            request = pending.request
            LOG.warning("%s %s withdrawn: %s", request.request_id, request.method, _GONE)
            with self._arrived:
                self._inbox.pop(id(pending), None)

    def _begin_session(self) -> None:
        """Notes that a heartbeat may have been missed, so that earlier silence proves nothing."""
        self.session = object()

    # What follows runs in the socket's thread.

    def _on_connect(self, peer: Connection) -> None:
        peer.read_lines(functools.partial(self._read_header, peer), _HEADER_BYTES)

    def _read_header(self, peer: Connection, text: bytes) -> None:
        try:
            header = msgspec.json.decode(text, type=Send | Subscribe)
        except (msgspec.DecodeError, RecursionError) as error:
            LOG.debug("A connection began with no valid header: %s", error)
            peer.abort()
            return
        if isinstance(header, Send):
            take = self._take_request if header.route == targets.TOPIC else self._pass_on
            peer.read_lines(functools.partial(take, peer, header), targets.MAX_MESSAGE_BYTES)
        elif len(self._subscriptions) >= self._server.most * 3 // 4:
            peer.drop(
                f"there are {len(self._subscriptions)} subscribers, and callers need the rest"
            )
        else:
            self._subscriptions.add(peer, header)
            peer.write(_DONE)

    def _take_request(self, caller: Connection, header: Send, text: bytes) -> None:
        caller.end_request(len(text))
        is_whole = text.endswith(b"\n")
        request = wire.read_request(text) if is_whole else wire.unreadable(wire.TOO_LARGE)
        request.msg_id = "call" if header.is_call else None  # the connection is the address
        pending = self._dispatcher.prepare(request)
        caller.on_close = functools.partial(self._withdraw, pending)
        if caller.has_hung_up():  # it timed out before it was even accepted
            caller.abort()
        if pending.error is not _GONE:
            self._put(pending, caller)

    def _pass_on(self, caller: Connection, header: Send, text: bytes) -> None:
        caller.end_request()
        if not text.endswith(b"\n") or caller.has_hung_up():
            caller.abort()
        elif header.is_call:
            self._subscriptions.call(caller, header.route, text)
        else:
            self._subscriptions.deliver([(header.route, text)])
            caller.finish(_DONE)
