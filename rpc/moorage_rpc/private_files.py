"""Keeps files private to their owner, without changing the umask that hooks inherit."""

import contextlib
import logging
import os
import stat
from pathlib import Path
from typing import Any

from moorage_rpc.exceptions import InvalidConfiguration

_OWNER_ONLY = 0o600
_SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")


def opener(path: str, flags: int) -> int:
    """Opens a file for `open(opener=...)`, and makes it private even if it existed."""
    descriptor = os.open(path, flags, _OWNER_ONLY)
    try:
        _restrict(Path(path))
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def protect_sqlite(path: Path) -> None:
    """Makes a database's files private. SQLite gives new files the main file's mode."""
    path = path.resolve()
    # An existing file is not opened, since closing it would drop this process's SQLite locks.
    # If it cannot be made, SQLite will say why.
    with contextlib.suppress(OSError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, _OWNER_ONLY))
    for suffix in _SQLITE_SUFFIXES:
        _restrict(Path(f"{path}{suffix}"))


def protect_log(handler: logging.FileHandler) -> None:
    """Makes a world-readable log private, now and after each rotation.

    A log that only its group may read is left alone: the operator has shared it on purpose.
    """

    def open_privately() -> Any:
        stream = type(handler)._open(handler)
        restrict()
        return stream

    def restrict() -> None:
        with contextlib.suppress(OSError, InvalidConfiguration):  # the file is another user's
            if (path := Path(handler.baseFilename)).stat().st_mode & stat.S_IRWXO:
                _restrict(path)

    handler._open = open_privately  # type: ignore[method-assign]
    restrict()


def _restrict(path: Path) -> None:
    try:
        mode = path.stat().st_mode
    except OSError:
        return
    if stat.S_ISREG(mode) and mode & (stat.S_IRWXG | stat.S_IRWXO):
        try:
            path.chmod(_OWNER_ONLY)
        except FileNotFoundError:
            pass  # SQLite has just removed its journal
        except OSError as error:
            raise InvalidConfiguration(
                f"{path} is open to other users, and its mode cannot be changed: {error.strerror}"
            ) from None
