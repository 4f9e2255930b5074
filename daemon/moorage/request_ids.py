"""Holds the id of the request that this thread is working for, so that logs can show it."""

import contextlib
import contextvars
import logging
import re
from collections.abc import Iterator

current: contextvars.ContextVar[str | None] = contextvars.ContextVar("request_id", default=None)


@contextlib.contextmanager
def working_for(request_id: str | None) -> Iterator[None]:
    token = current.set(request_id)
    try:
        yield
    finally:
        current.reset(token)


def for_header() -> str | None:
    """Returns the id if it is fit for an HTTP header. An odd id must not fail every call."""
    request_id = current.get()
    return request_id if request_id and re.fullmatch(r"[!-~]+", request_id) else None


def mark(record: logging.LogRecord) -> bool:
    """Adds the id to a log record for oslo.log's format. Use it as a handler's filter."""
    if request_id := current.get():
        record.request_id = request_id
    return True
