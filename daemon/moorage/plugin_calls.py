"""Calls a plug-in's code in a thread of its own, so that the daemon can abandon it if it hangs."""

import concurrent.futures
import contextvars
import ctypes
import threading
from collections.abc import Callable
from typing import TypeVar

from moorage import deadlines
from moorage_rpc.exceptions import InternalError

T = TypeVar("T")

_TICK_SECONDS = 0.1
_GRACE_TICKS = 3  # for code that is only slow to notice the deadline by itself


def in_time(names: str, function: Callable[[], T]) -> T:
    """Returns the function's result, or raises soon after the current deadline, if there is one.

    The function must change no state, since it may be ended at any point.
    """
    if (seconds := deadlines.current_limit()) is None:
        return function()
    outcome = concurrent.futures.Future[T]()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=[run], name="plug-in", daemon=True)
    thread.start()
    # Counted in waits, so that a freeze of the whole daemon is not blamed on the plug-in.
    ticks = late_ticks = 0
    while late_ticks < _GRACE_TICKS or ticks * _TICK_SECONDS < seconds / 2:
        thread.join(_TICK_SECONDS)
        if outcome.done():
            return outcome.result()
        ticks, late_ticks = ticks + 1, late_ticks + deadlines.has_passed()
    # This ends a loop at once, and a blocked call when it returns.
    ident = ctypes.c_ulong(thread.ident or 0)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(SystemExit))
    raise InternalError(f"A plug-in ({names}) has not returned within {seconds:g} s")
