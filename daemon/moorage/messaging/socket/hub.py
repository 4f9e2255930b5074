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
_PATIENCE_SECONDS = 0.5  # with a slow peer, while others wait for a connection
_HANDOVER_SECONDS = 5.0
_LAST_REPLIES_SECONDS = 2.0
_GONE = InvalidRequest("its caller has gone")
_DONE = wire.SUCCESS_WITHOUT_RESULT.encode() + b"\n"


class Hub:
    """Both the inlet and the outlet. It keeps no message for a subscriber that is not there."""

    def __init__(self, folder: Path, dispatcher: Dispatcher) -> None:
        self._folder, self._dispatcher = folder, dispatcher
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        most = min(_MOST_CONNECTIONS, descriptors // 2)  # the database and hooks need some too
        self._server = Server(self._greet, most, _PATIENCE_SECONDS, self._begin_session)
        self._subscriptions = Subscriptions()
        self._arrived = threading.Condition()
        # By the job's identity, so that one whose caller has gone can leave from the middle.
        self._inbox = collections.OrderedDict[int, tuple[PendingRequest, Connection | None]]()
        self._held: list[tuple[PendingRequest, Connection | None]] = []
        self.session: object = self
        self._last_asked_in: object = self  # the session of the last call of `has_kept_out`
        self.settled_at = 0.0
        self.excluded_since: float | None = None

    def open(self) -> None:
        """The caller holds the folder's lock, so a socket that lies there is a dead daemon's."""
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
            count = self._dispatcher.apply([job for job, _ in self._held]) if self._held else 0
            for job, caller in self._held[:count]:
                if job.is_long_read:
                    self._dispatcher.read_later(job, functools.partial(self._answer, job, caller))
                else:
                    self._answer(job, caller)
            self._dispatcher.log([job for job, _ in self._held[:count] if not job.is_long_read])
            del self._held[:count]
            self.settled_at = began

    def give_way(self, gives_way: bool) -> None:
        """There is no other daemon to give way to."""

    def may_lead(self, wait: float) -> bool:
        return True

    def publish(self, messages: Sequence[wire.Outgoing]) -> None:
        for each in messages:
            if each.route == targets.TOPIC:
                self._put(self._dispatcher.prepare(wire.read_request(each.text)), None)
        if lines := [(m.route, m.text + b"\n") for m in messages if m.route != targets.TOPIC]:
            # Waiting for the socket's thread, though for no subscriber, bounds what lies between.
            handed_over = threading.Event()
            self._server.soon(self._subscriptions.deliver, lines)
            self._server.soon(handed_over.set)
            handed_over.wait(_HANDOVER_SECONDS)

    def consumers(self) -> int:
        return 1

    def has_kept_out(self) -> bool:
        before, self._last_asked_in = self._last_asked_in, self.session
        return before is not self._last_asked_in

    def close(self) -> None:
        """The socket serves until the daemon ends."""

    def flush(self) -> None:
        """Gives the last replies and notifications a moment to leave."""
        self._server.flush(_LAST_REPLIES_SECONDS)

    def _answer(self, job: PendingRequest, caller: Connection | None) -> None:
        """Any thread may call it, and it does not wait."""
        if not job.outcome:  # a long read that could not reach the database
            self._put(job, caller)
            return
        if job.is_long_read:
            self._dispatcher.log([job])
        if caller:
            text = job.outcome.encode() + b"\n" if job.request.msg_id else _DONE
            self._server.soon(caller.finish, text)

    def _fill_batch(self) -> None:
        self._held = [each for each in self._held if each[0].error is not _GONE]
        with self._arrived:
            self._arrived.wait_for(lambda: self._held or self._inbox, _IDLE_SECONDS)
            while self._inbox and len(self._held) < _BATCH:
                self._held.append(self._inbox.popitem(last=False)[1])

    def _put(self, job: PendingRequest, caller: Connection | None) -> None:
        with self._arrived:
            if len(self._inbox) >= self._server.most + _MOST_UNATTENDED:
                oldest = next(k for k, (_, c) in self._inbox.items() if not (c and c.is_open))
                del self._inbox[oldest]
                self._begin_session()
            self._inbox[id(job)] = job, caller
            self._arrived.notify()

    def _withdraw(self, job: PendingRequest) -> None:
        """A caller that has gone takes its request as failed. A heartbeat still shows life."""
        if not job.is_heartbeat:
            job.error = _GONE  # for a batch that has it already, and waits for the store
            LOG.warning("%s %s withdrawn: %s", job.request.request_id, job.request.method, _GONE)
            with self._arrived:
                self._inbox.pop(id(job), None)

    def _begin_session(self) -> None:
        """A heartbeat may have been lost or kept out, so the silence up to now proves nothing."""
        self.session = object()

    # What follows runs in the socket's thread.

    def _greet(self, peer: Connection) -> None:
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
        caller.has_asked(len(text))
        is_whole = text.endswith(b"\n")
        request = wire.read_request(text) if is_whole else wire.unreadable(wire.TOO_LARGE)
        request.msg_id = "call" if header.is_call else None  # the connection is the address
        job = self._dispatcher.prepare(request)
        caller.on_close = functools.partial(self._withdraw, job)
        if caller.has_hung_up():  # it timed out before it was even accepted
            caller.abort()
        if job.error is not _GONE:
            self._put(job, caller)

    def _pass_on(self, caller: Connection, header: Send, text: bytes) -> None:
        caller.has_asked()
        if not text.endswith(b"\n") or caller.has_hung_up():
            caller.abort()
        elif header.is_call:
            self._subscriptions.call(caller, header.route, text)
        else:
            self._subscriptions.deliver([(header.route, text)])
            caller.finish(_DONE)
