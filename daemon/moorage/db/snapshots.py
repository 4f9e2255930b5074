"""Runs a long computation on a snapshot of the cache, while the daemon goes on.

The snapshot is a forked process. It costs no copy, does not compete with the daemon's threads
for the interpreter, and can be ended at a deadline whatever it is doing.
"""

import contextlib
import gc
import logging
import os
import pickle
import signal
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from moorage.deadlines import DeadlinePassed
from moorage_rpc.exceptions import InternalError, MoorageError

LOG = logging.getLogger(__name__)

T = TypeVar("T")


def start(compute: Callable[[], T], seconds: float) -> Callable[[], T]:
    """Forks, and returns a function that waits for the result. The cache's lock must be held.

    `compute` may only read the cache: it has no database connection and no log.
    """
    reader, writer = os.pipe()
    try:
        # Python warns that other threads may hold locks. The child needs none of theirs.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if not child:
            _run_child(compute, seconds, writer)
    except OSError as error:
        os.close(reader)
        raise InternalError(f"No snapshot could be made: {error.strerror}") from None
    finally:
        os.close(writer)
    return lambda: _result(child, reader, seconds)


def _result(child: int, reader: int, seconds: float) -> Any:
    with os.fdopen(reader, "rb") as pipe:
        answer = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == -signal.SIGALRM:
        raise DeadlinePassed.after(seconds)
    if status:
        raise InternalError(f"The process that read the snapshot ended with status {status}")
    result, error, details = pickle.loads(answer)
    if details:
        LOG.error("A read of a snapshot failed: %s", details)
    if error:
        raise error
    return result


def _run_child(compute: Callable[[], Any], seconds: float, writer: int) -> NoReturn:
    status = 1
    try:
        _detach(writer)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            answer: tuple[Any, MoorageError | None, str | None] = compute(), None, None
        except MoorageError as error:
            answer = None, error, None
        except Exception as error:
            failure = InternalError(f"{type(error).__name__}: {error}")
            answer = None, failure, traceback.format_exc()
        with os.fdopen(writer, "wb") as pipe:
            pickle.dump(answer, pipe)
        status = 0
    finally:
        os._exit(status)


def _detach(kept: int) -> None:
    """Drops the inherited sockets, locks and handlers, so that none outlives the daemon."""
    gc.disable()  # a collection would touch, and so copy, every page
    logging.disable()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in [int(each.name) for each in Path("/proc/self/fd").iterdir()]:
        if descriptor not in (kept, nothing):
            os.dup2(nothing, descriptor)
    with contextlib.suppress(OSError):  # if memory runs out, the kernel should end this process
        Path("/proc/self/oom_score_adj").write_text("1000")
    os.nice(5)
