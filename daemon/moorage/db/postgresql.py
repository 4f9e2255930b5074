"""Limits how long psycopg2 waits for a silent server, since libpq has no such timeout."""

import select
from typing import Any

import psycopg2
import psycopg2.extensions

_CONNECT_SECONDS = 6.0


def connection_class(timeout: float) -> type:
    """Returns a `connection_factory` whose connections fail after that many seconds of silence."""
    psycopg2.extensions.set_wait_callback(_wait)  # psycopg2 has one for the whole process
    return type("ConnectionWithTimeout", (psycopg2.extensions.connection,), {"timeout": timeout})


def _wait(connection: Any) -> None:
    while (state := connection.poll()) != psycopg2.extensions.POLL_OK:
        is_open = connection.status in (
            psycopg2.extensions.STATUS_READY,
            psycopg2.extensions.STATUS_BEGIN,
        )
        timeout = getattr(connection, "timeout", None)  # Nova's databases have none
        if not is_open:
            timeout = min(timeout or _CONNECT_SECONDS, _CONNECT_SECONDS)
        is_writing = state == psycopg2.extensions.POLL_WRITE
        poll = select.poll()
        poll.register(connection.fileno(), select.POLLIN | select.POLLOUT * is_writing)
        if not poll.poll(timeout and 1000 * timeout):
            raise psycopg2.OperationalError(f"the server has been silent for {timeout:g} s")
