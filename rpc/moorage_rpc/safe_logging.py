"""Keeps passwords, line breaks and terminal escapes out of what a program logs."""

import copy
import logging
import threading
from collections.abc import Callable
from typing import Any

from moorage_rpc import private_files, text

LOG = logging.getLogger(__name__)

_MAX_CAUSES = 20


def install() -> None:
    """Protects every handler. Call it each time that logging has been set up."""
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        for handler in getattr(logger, "handlers", ()):
            if not isinstance(handler.formatter, _SafeFormatter):
                handler.setFormatter(_SafeFormatter(handler.formatter or logging.Formatter()))
            if isinstance(handler, logging.FileHandler):
                private_files.protect_log(handler)
    threading.excepthook = _log_thread_failure


class _SafeFormatter(logging.Formatter):
    """Cleans a record's message and exception, and leaves the layout to another formatter."""

    def __init__(self, wrapped: logging.Formatter) -> None:
        super().__init__()
        self._wrapped = wrapped
        # JSON has escapes of its own, so there the text stays exact.
        is_json = type(wrapped).__name__ == "JSONFormatter"
        self._clean: Callable[[str], str] = text.mask_urls if is_json else text.shown

    def format(self, record: logging.LogRecord) -> str:
        record = copy.copy(record)
        record.msg, record.args, record.exc_text = self._clean(record.getMessage()), (), None
        record.exc_info = self._cleaned(record.exc_info)
        # oslo.log appends the raw text of the exception that is being handled, unless that is of
        # a few built-in types. Handling a KeyError here hides the real one from it.
        try:
            raise KeyError
        except KeyError:
            return self._wrapped.format(record)

    def formatException(self, ei: Any) -> str:
        """Formats a cleaned exception. The journal's handler calls this directly."""
        return self._wrapped.formatException(self._cleaned(ei))

    def _cleaned(self, exc_info: Any) -> Any:
        if not (exc_info and exc_info[1]):
            return None
        error = self._copy_of(exc_info[1], _MAX_CAUSES)
        return type(error), error, exc_info[2]

    def _copy_of(self, error: BaseException, causes: int) -> BaseException:
        """Copies an exception and its causes, with the same tracebacks and cleaned messages."""
        kind = type(type(error).__name__, (Exception,), {"__module__": type(error).__module__})
        clean: BaseException = kind(self._clean(str(error)))
        if causes and error.__cause__:
            clean.__cause__ = self._copy_of(error.__cause__, causes - 1)
        elif causes and error.__context__ and not error.__suppress_context__:
            clean.__context__ = self._copy_of(error.__context__, causes - 1)
        return clean.with_traceback(error.__traceback__)


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    if failure.exc_type is not SystemExit:
        name = failure.thread.name if failure.thread else "?"
        LOG.error("The thread %s has failed", name, exc_info=failure.exc_value)
