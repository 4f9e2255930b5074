"""py-amqp's connection, with a limit on every wait and fewer system calls."""

import contextlib
import logging
import ssl
import time
from collections.abc import Iterator
from typing import Any

import amqp
import amqp.method_framing

LOG = logging.getLogger(__name__)

ANSWER_SECONDS = 10.0
TICK_SECONDS = 0.25

_READ_AHEAD_BYTES = 2**14


class _Frames(bytearray):
    write = bytearray.extend


class Connection(amqp.Connection):  # type: ignore[misc]
    """A connection that gives up on an unanswered request, and sends heartbeats meanwhile."""

    frame_writer: Any
    is_blocked = False  # the broker has stopped reading from it because of an alarm
    _answer_seconds = ANSWER_SECONDS

    def open(self) -> None:
        self.on_blocked, self.on_unblocked = self._note_alarm, self._note_end_of_alarm
        self.connect()
        # py-amqp makes a system call for each frame that it writes, and three for each that it
        # reads. Each lets another thread take the interpreter, so both are buffered here.
        self._frames = _Frames()
        self._write_buffered = amqp.method_framing.frame_writer(self, self._frames)
        self._read, self.transport._quick_recv = self.transport._quick_recv, self._read_ahead

    @property
    def major_version(self) -> int:
        return int(self.server_properties["version"].partition(".")[0])

    def collect(self) -> None:
        if self._transport and self._transport.sock:
            self._transport.sock.settimeout(0)  # TLS would wait for the broker's close_notify
        super().collect()

    def drain_events(self, timeout: float | None = None) -> None:
        """Reads a frame. The default timeout does not run out while the broker has an alarm."""
        if timeout is not None:
            super().drain_events(timeout)
            return
        deadline = time.monotonic() + self._answer_seconds
        while time.monotonic() < deadline or (self.is_blocked and not self.is_closing):
            with contextlib.suppress(TimeoutError):
                super().drain_events(TICK_SECONDS)
                return
            self.heartbeat_tick()
        raise TimeoutError(f"The broker at {self.host} does not answer")

    @contextlib.contextmanager
    def answering_within(self, seconds: float) -> Iterator[None]:
        before, self._answer_seconds = self._answer_seconds, min(seconds, self._answer_seconds)
        try:
            yield
        finally:
            self._answer_seconds = before

    @contextlib.contextmanager
    def one_write(self) -> Iterator[None]:
        """Sends all that the block writes in one system call. The block must await no reply."""
        write_at_once, self.frame_writer = self.frame_writer, self._write_buffered
        try:
            yield
            self.transport.write(bytes(self._frames))
        finally:
            self.frame_writer = write_at_once
            self._frames.clear()

    def _read_ahead(self, size: int) -> bytes:
        try:
            return bytes(self._read(max(size, _READ_AHEAD_BYTES)))
        except (BlockingIOError, ssl.SSLWantReadError):
            raise TimeoutError from None  # py-amqp would spin until the rest of the frame came

    def _note_alarm(self, reason: str) -> None:  # py-amqp does not pass the broker's own reason
        self.is_blocked = True
        LOG.warning(
            "The broker at %s has raised a memory or disk alarm; work is held back until it ends",
            self.host,
        )

    def _note_end_of_alarm(self) -> None:
        self.is_blocked = False
        LOG.info("The alarm of the broker at %s is over", self.host)
