"""The daemon's own socket, which stands in for the broker. `moorage_rpc.local` is its client."""

import collections
import contextlib
import queue
import socket
import struct
import threading
from collections.abc import Sequence
from pathlib import Path

import msgspec
from oslo_log import log

from moorage.service import wire
from moorage.service.dispatcher import Dispatcher, Job
from moorage_rpc import targets
from moorage_rpc.local.socket import SOCKET_NAME, Line, Send, Subscribe, address

LOG = log.getLogger(__name__)

_BATCH = 200
_IDLE_SECONDS = 0.25
_SEND_TIMEOUT = struct.pack("ll", 5, 0)  # then a peer that does not read is dropped
_DONE = wire.SUCCESS_WITHOUT_RESULT.encode()


class _Address(msgspec.Struct):
    msg_id: str = msgspec.field(name="_msg_id")


class Hub:
    """Both the inlet and the outlet. It keeps no message for a subscriber that is not there."""

    def __init__(self, folder: Path, dispatcher: Dispatcher) -> None:
        self._folder, self._dispatcher = folder, dispatcher
        self._inbox: queue.SimpleQueue[tuple[Job, Line | None]] = queue.SimpleQueue()
        self._held: list[tuple[Job, Line | None]] = []
        self._guard = threading.Lock()
        self._pools: dict[str, dict[str, collections.deque[Line]]] = {}
        self._callers: dict[Line, dict[str, Line]] = {}  # by subscriber, then by message id
        self.session: object = self
        self.excluded_since: float | None = None

    def open(self) -> None:
        """The caller holds the folder's lock, so a socket that lies there is a dead daemon's."""
        (self._folder / SOCKET_NAME).unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with address(self._folder) as name:
            listener.bind(name)
        (self._folder / SOCKET_NAME).chmod(0o600)
        listener.listen(socket.SOMAXCONN)
        threading.Thread(target=self._accept, args=[listener], name="hub", daemon=True).start()
        LOG.info("Listening on %s", self._folder / SOCKET_NAME)

    def serve(self, stop: threading.Event) -> None:
        while not stop.is_set() or self._held:
            with contextlib.suppress(queue.Empty):
                while len(self._held) < _BATCH:
                    self._held.append(self._inbox.get(not self._held, _IDLE_SECONDS))
            if self._held:
                jobs = [job for job, _ in self._held]
                count = self._dispatcher.apply(jobs)
                for job, line in self._held[:count]:
                    _answer(line, job.outcome.encode() if job.request.msg_id else _DONE)
                del self._held[:count]
                self._dispatcher.log(jobs[:count])

    def give_way(self, gives_way: bool) -> None:
        """There is no other daemon to give way to."""

    def may_lead(self, wait: float) -> bool:
        return True

    def publish(self, messages: Sequence[wire.Outgoing]) -> None:
        for message in messages:
            if message.route == targets.TOPIC:
                self._inbox.put((self._dispatcher.prepare(wire.read_request(message.text)), None))
            else:
                _deliver(self._subscribers(message.route), message.text)

    def consumers(self) -> int:
        return 1

    def close(self) -> None:
        """The socket serves until the daemon ends."""

    def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                connected, _ = listener.accept()
            except OSError as error:
                LOG.error("Cannot accept a connection: %s", error)
                threading.Event().wait(1)
                continue
            connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _SEND_TIMEOUT)
            threading.Thread(target=self._greet, args=[Line(connected)], daemon=True).start()

    def _greet(self, line: Line) -> None:
        try:
            header = msgspec.json.decode(line.read(2**16), type=Send | Subscribe)
            if isinstance(header, Subscribe):
                self._subscribe(line, header)
            else:
                self._send(line, header)
        except (OSError, msgspec.DecodeError) as error:
            LOG.debug("A connection ended: %s", error)
            line.close()

    def _send(self, line: Line, header: Send) -> None:
        text = rest = line.read(targets.MAX_MESSAGE_BYTES + 1)
        while not rest.endswith(b"\n"):
            rest = line.read(2**20)
        if header.route == targets.TOPIC:
            is_whole = text is rest
            request = wire.read_request(text) if is_whole else wire.unreadable(wire.TOO_LARGE)
            request.msg_id = "call" if header.is_call else None  # the connection is the address
            self._inbox.put((self._dispatcher.prepare(request), line))
            return
        subscribers = self._subscribers(header.route) if text is rest else []
        if not header.is_call:
            _deliver(subscribers, text)
            _answer(line, _DONE)
            return
        msg_id = msgspec.json.decode(text, type=_Address).msg_id
        with self._guard:
            if not subscribers or subscribers[0] not in self._callers:
                raise ConnectionRefusedError(f"nobody serves {header.route}")
            self._callers[subscribers[0]][msg_id] = line
        _deliver(subscribers[:1], text)

    def _subscribe(self, line: Line, header: Subscribe) -> None:
        """Runs for as long as the subscriber stays, and passes its replies on."""
        routes = set(header.routes)
        with self._guard:
            line.write(_DONE)
            callers = self._callers[line] = {}
            for route in routes:
                pools = self._pools.setdefault(route, {})
                pools.setdefault(header.pool, collections.deque()).append(line)
        try:
            while True:
                text = line.read()
                _answer(callers.pop(msgspec.json.decode(text, type=_Address).msg_id, None), text)
        finally:
            with self._guard:
                del self._callers[line]
                for route in routes:
                    self._pools[route][header.pool].remove(line)
                    if not self._pools[route][header.pool]:
                        del self._pools[route][header.pool]
            for caller in callers.values():
                caller.close()

    def _subscribers(self, route: str) -> list[Line]:
        """One of each pool, in turn; for a fanout, all."""
        chosen: list[Line] = []
        with self._guard:
            for pool in self._pools.get(route, {}).values():
                pool.rotate()
                chosen += pool if route.endswith("_fanout") else [pool[0]]
        return chosen


def _deliver(subscribers: Sequence[Line], text: bytes) -> None:
    for line in subscribers:
        try:
            line.write(text)
        except OSError:
            line.interrupt()


def _answer(line: Line | None, text: bytes) -> None:
    if line:
        with contextlib.closing(line), contextlib.suppress(OSError):
            line.write(text)
