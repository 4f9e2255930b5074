"""Reads input files, which may be far larger than expected, or endless."""

import io
from collections.abc import Callable
from typing import Any

from moorage_rpc.exceptions import InvalidRequest
from moorage_rpc.targets import MAX_MESSAGE_BYTES
from moorage_rpc.text import position

Opener = Callable[[Any, str], Any]  # like `open`


class FileTooLarge(InvalidRequest):
    """A file is past its size limit."""


def read_bytes(path: object, limit: int, opener: Opener) -> bytes:
    try:
        with opener(path, "rb") as file:
            data: bytes = file.read(limit + 1)
    except OSError as error:
        raise InvalidRequest(f"{path}: {error.strerror}") from None
    if len(data) > limit:
        raise FileTooLarge(f"{path}: it is past the limit of {limit // 2**20} MiB")
    return data


def read_text(path: object, limit: int = MAX_MESSAGE_BYTES, opener: Opener = open) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, limit, opener)), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise not_utf8(path, error.object[: error.start]) from None


def not_utf8(path: object, before: bytes) -> InvalidRequest:
    """Makes the error for a file that cannot be decoded past the bytes `before`."""
    return InvalidRequest(f"{path}, {position(before.decode(errors='replace'))}: not UTF-8 text")
