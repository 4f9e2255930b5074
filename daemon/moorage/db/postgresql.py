"""Gives psycopg2 a limit on the time that it waits for a silent server, which libpq lacks."""

import select
from typing import Any

import psycopg2
import psycopg2.extensions

_CONNECT_SECONDS = 6.0


def connection_class(patience: float) -> type:
    """Gives a `connection_factory` whose connections fail after that many seconds of silence."""
    psycopg2.extensions.set_wait_callback(_wait)  # psycopg2 has one for the whole process
    return type("PatientConnection", (psycopg2.extensions.connection,), {"patience": patience})


def _wait(connection: Any) -> None:
    while (state := connection.poll()) != psycopg2.extensions.POLL_OK:
        is_open = connection.status in (
            psycopg2.extensions.STATUS_READY,
            psycopg2.extensions.STATUS_BEGIN,
        )
        patience = getattr(connection, "patience", None)  # Nova's databases have none
        if not is_open:
            patience = min(patience or _CONNECT_SECONDS, _CONNECT_SECONDS)
        is_writing = state == psycopg2.extensions.POLL_WRITE
        poll = select.poll()
        poll.register(connection.fileno(), select.POLLIN | select.POLLOUT * is_writing)
        if not poll.poll(patience and 1000 * patience):
            raise psycopg2.OperationalError(f"the server has been silent for {patience:g} s")
