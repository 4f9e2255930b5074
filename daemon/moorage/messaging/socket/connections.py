"""Serves a listening socket from one thread that never waits for a peer.

The connections and the bytes that they hold are bounded, so a slow peer costs the others nothing.
"""

import asyncio
import contextlib
import select
import socket
import threading
import time
from collections.abc import Callable
from typing import cast

from oslo_log import log

LOG = log.getLogger(__name__)

_HELD_BYTES = 256 * 2**20  # by all connections, beside the one that holds most
_STALL_SECONDS = 60.0
_CHECK_SECONDS = 0.02


class Server:
    """An asyncio server in its own thread. Others may call only `start`, `soon` and `flush`."""

    def __init__(
        self,
        on_connect: Callable[["Connection"], None],
        most: int,
        max_stall: float,
        on_full: Callable[[], None] = lambda: None,
    ) -> None:
        """Calls `on_connect` with each new connection, and keeps up to `most` open.

        At that limit, a new one replaces one that has stalled for `max_stall` seconds. Until one
        has, new ones are not accepted, and `on_full` is called repeatedly.
        """
        self._on_connect, self._on_full = on_connect, on_full
        self.most, self._max_stall = most, max_stall
        self._loop = asyncio.new_event_loop()
        self.connections: set[Connection] = set()

    def start(self, listener: socket.socket, name: str) -> None:
        listener.setblocking(False)
        run, work = self._loop.run_until_complete, self._accept(listener)
        threading.Thread(target=run, args=[work], name=name, daemon=True).start()

    def soon(self, action: Callable[..., object], *arguments: object) -> None:
        """Runs a function in the server's thread, in the order of these calls."""
        self._loop.call_soon_threadsafe(action, *arguments)

    def flush(self, seconds: float) -> None:
        """Waits until all that was written has left, but no longer than `seconds`."""

        async def until_sent() -> None:
            deadline = time.monotonic() + seconds
            while any(each.unsent for each in self.connections) and time.monotonic() < deadline:
                await asyncio.sleep(_CHECK_SECONDS)

        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(until_sent(), self._loop).result(seconds)

    def limit_memory(self, grown: "Connection") -> None:
        if grown.held <= _HELD_BYTES / self.most:  # all of them may hold that much
            return
        while True:
            largest = max(self.connections, key=lambda each: each.held)
            if sum(each.held for each in self.connections) - largest.held <= _HELD_BYTES:
                return
            largest.drop(f"the connections hold more than {_HELD_BYTES // 2**20} MiB")

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                connected, _ = await self._loop.sock_accept(listener)
                while not self._free_slot():
                    self._on_full()
                    await asyncio.sleep(_CHECK_SECONDS)
                await self._loop.connect_accepted_socket(
                    lambda: Connection(self, self._on_connect), connected
                )
            except OSError as error:
                LOG.error("Cannot accept a connection: %s", error)
                self._on_full()
                await asyncio.sleep(1)

    def _free_slot(self) -> bool:
        if len(self.connections) < self.most:
            return True
        slowest = min(self.connections, key=lambda each: each.awaited_since)
        if has_slot := time.monotonic() - slowest.awaited_since >= self._max_stall:
            slowest.abort()
        return has_slot


class Connection(asyncio.Protocol):
    """A connection to a peer that sends lines. Other threads may read only `is_open`."""

    def __init__(self, server: Server, on_connect: Callable[["Connection"], None]) -> None:
        self._server, self._on_connect = server, on_connect
        self._line, self._longest = bytearray(), 0
        self._on_line: Callable[[bytes], None] | None = None
        self._request_bytes = 0
        self._timer: asyncio.TimerHandle | None = None
        self.on_close: Callable[[], object] | None = None  # unless it is closed by `finish`
        self.is_open = True
        self.awaited_since = float("inf")  # since when the peer should have sent or read something

    @property
    def unsent(self) -> int:
        return self._transport.get_write_buffer_size()

    @property
    def held(self) -> int:
        return len(self._line) + self._request_bytes + self.unsent

    def read_lines(self, on_line: Callable[[bytes], None], longest: int) -> None:
        """Passes each further line to `on_line`, cut to `longest` + 1 bytes if it is longer."""
        self._on_line, self._longest = on_line, longest

    def end_request(self, request_bytes: int = 0) -> None:
        """Stops reading and timing the peer. Its request counts as held until it is answered."""
        self._on_line, self._request_bytes = None, request_bytes
        self.resume_writing()

    def has_hung_up(self) -> bool:
        """Whether the peer has closed its end, even if what it sent before is still being read."""
        poll = select.poll()
        poll.register(self._transport.get_extra_info("socket"), select.POLLHUP)
        return bool(poll.poll(0))

    def write(self, text: bytes) -> None:
        if self.is_open and not self._transport.is_closing():
            self._transport.write(text)
            self._server.limit_memory(self)

    def finish(self, text: bytes) -> None:
        """Writes the answer, and closes the connection once that has left."""
        self.on_close = None
        self.end_request()
        self.write(text)
        self._transport.close()

    def drop(self, reason: str) -> None:
        LOG.warning("Closing a connection: %s", reason)
        self.abort()

    def abort(self) -> None:
        self._transport.abort()
        self.connection_lost(None)

    # What follows is called by asyncio.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(0)  # so any byte that waits calls `pause_writing`
        self._server.connections.add(self)
        self._await_peer()
        self._on_connect(self)

    def data_received(self, data: bytes) -> None:
        start = 0
        while self._on_line and self.is_open and start < len(data):
            end = data.find(b"\n", start) + 1 or len(data)
            self._line += data[start : min(end, start + self._longest + 1 - len(self._line))]
            if data[end - 1 : end] == b"\n":
                line, self._line = bytes(self._line), bytearray()
                self._on_line(line)
            start = end
        if self.is_open:
            self._server.limit_memory(self)

    def eof_received(self) -> bool:
        """Stays open for a peer that has only stopped sending, as `nc` does, and awaits a reply."""
        self._await_peer()
        return self._on_line is None and not self.has_hung_up()

    def pause_writing(self) -> None:
        self._await_peer()

    def resume_writing(self) -> None:
        self.awaited_since = float("inf")
        if self._timer:
            self._timer.cancel()

    def connection_lost(self, exc: Exception | None) -> None:
        if self.is_open:
            self.is_open = False
            self.end_request()
            self._server.connections.remove(self)
            on_close, self.on_close = self.on_close, None
            if on_close:
                on_close()

    def _await_peer(self) -> None:
        self.resume_writing()
        self.awaited_since = time.monotonic()
        self._watch_for_stall()

    def _watch_for_stall(self) -> None:
        def check(unsent_before: int) -> None:
            if self.unsent == unsent_before:
                self.drop(f"its peer has kept the daemon waiting for {_STALL_SECONDS:g} s")
            else:
                self._watch_for_stall()

        self._timer = asyncio.get_running_loop().call_later(_STALL_SECONDS, check, self.unsent)
