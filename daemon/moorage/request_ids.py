"""The request that this thread is working for, which each log line then names."""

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
    """None if HTTP could not carry it: a caller's odd id must not fail every call."""
    request_id = current.get()
    return request_id if request_id and re.fullmatch(r"[!-~]+", request_id) else None


def mark(record: logging.LogRecord) -> bool:
    """A log handler's filter. oslo.log's format has a place for the id."""
    if request_id := current.get():
        record.request_id = request_id
    return True
