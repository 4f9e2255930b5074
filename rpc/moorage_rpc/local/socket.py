"""The daemon's Unix socket, and the lines of JSON that cross it.

A connection opens with a `Send` or a `Subscribe` line. After `Send` come one message and one
answer: the reply to a call, or an empty reply once a cast is safe. After `Subscribe` the daemon
writes an empty reply and then each matching message, and the subscriber writes its replies.
A sender that closes its connection before the answer withdraws its message.
"""

import contextlib
import os
import socket
import struct
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import msgspec

SOCKET_NAME = "moorage.sock"


class Send(msgspec.Struct, tag=True):
    """The first line of a connection that sends one call or cast."""

    route: str
    is_call: bool = False


class Subscribe(msgspec.Struct, tag=True):
    """The first line of a connection that receives messages."""

    routes: list[str]
    pool: str = ""  # subscribers in one pool take turns; each pool gets every message


@contextlib.contextmanager
def address(folder: Path) -> Iterator[str]:
    """Yields a name for the socket that fits `sun_path`, however long the folder's path is."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET_NAME}"
    finally:
        os.close(descriptor)


class Connection:
    """A connected socket that carries lines. One thread reads it; any may write."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._reader = connected.makefile("rb")
        self._writing = threading.Lock()

    @classmethod
    def connect(cls, folder: Path, timeout: float | None = None) -> Self:
        with contextlib.ExitStack() as on_failure, address(folder) as name:
            connected = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            # With Python's own timeout, a full backlog would be an error at once.
            wait = struct.pack("ll", *divmod(int((timeout or 0) * 1e6), 10**6))
            connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, wait)
            connected.connect(name)
            connected.settimeout(timeout)
            on_failure.pop_all()
        return cls(connected)

    def read(self) -> bytes:
        line = self._reader.readline()
        if not line.endswith(b"\n"):
            raise ConnectionResetError("the other end closed the connection")
        return line

    def write(self, *lines: bytes) -> None:
        with self._writing:
            self._socket.sendall(b"".join(line.rstrip(b"\n") + b"\n" for line in lines))

    def interrupt(self) -> None:
        """Makes the reading thread's `read` fail."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._reader.close()
        self._socket.close()
