"""Reads files that may be far larger than expected, or endless."""

import errno
import io
from pathlib import Path
from typing import IO

from moorage_rpc.targets import MAX_MESSAGE_BYTES


def read_bytes(stream: IO[bytes] | io.BufferedIOBase, limit: int) -> bytes:
    """Raises an `OSError` that names the limit if the stream has more."""
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise OSError(errno.EFBIG, f"it is past the limit of {limit // 2**20} MiB")
    return data


def read_text(path: Path) -> str:
    """As `Path.read_text` for UTF-8, up to what one message could hold."""
    with path.open("rb") as file:
        return io.TextIOWrapper(io.BytesIO(read_bytes(file, MAX_MESSAGE_BYTES)), "utf-8-sig").read()
