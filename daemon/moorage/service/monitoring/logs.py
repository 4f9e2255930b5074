"""Sets the daemon's log up, at its start and again on SIGHUP."""

import contextlib
import logging
from collections.abc import Iterator

from oslo_config import cfg
from oslo_log import log

from moorage import request_ids
from moorage_rpc import log_queue, safe_logging
from moorage_rpc.exceptions import InvalidConfiguration

_QUIET = ["alembic=WARN", "oslo_service=ERROR"]


def register_options(conf: cfg.ConfigOpts) -> None:
    log.register_options(conf)
    conf.set_default("default_log_levels", [*log.get_default_log_levels(), *_QUIET])


def set_up(conf: cfg.ConfigOpts, earlier: cfg.ConfigOpts | None = None) -> None:
    """Applies all log options, or raises and leaves the log as it was."""
    # Loading such a file waits for each old handler, with a lock that every logger needs.
    if conf.log_config_append and not log_queue.flush():
        raise InvalidConfiguration("[DEFAULT] log_config_append: the log is blocked")
    with log_queue.paused():
        _replace_handlers(conf, earlier)


def _replace_handlers(conf: cfg.ConfigOpts, earlier: cfg.ConfigOpts | None) -> None:
    try:
        with _all_or_nothing():
            _check_levels(conf.default_log_levels)
            if earlier:
                _undo_earlier_setup(conf, earlier)
            log.setup(conf, "moorage")
    except (cfg.Error, ValueError) as error:
        raise InvalidConfiguration(f"[DEFAULT] log options: {error}") from None
    safe_logging.install()
    for handler in logging.getLogger().handlers:
        handler.addFilter(request_ids.mark)


def _check_levels(pairs: list[str]) -> None:
    for pair in pairs:
        level = pair.partition("=")[2]
        if not (level.isdigit() or level in logging.getLevelNamesMapping()):
            raise InvalidConfiguration(f"[DEFAULT] default_log_levels: {pair} is not LOGGER=LEVEL")


def _undo_earlier_setup(conf: cfg.ConfigOpts, earlier: cfg.ConfigOpts) -> None:
    conf.set_override("rate_limit_burst", 0)  # oslo.log refuses to install its limit twice
    if not earlier.log_config_append:  # else the levels are that file's
        for pair in earlier.default_log_levels:
            logging.getLogger(pair.partition("=")[0]).setLevel(logging.NOTSET)


@contextlib.contextmanager
def _all_or_nothing() -> Iterator[None]:
    """Restores the loggers after an error, since oslo.log drops the old handlers first."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    before = [
        (each, each.level, list(each.handlers), each.propagate)
        for each in loggers
        if isinstance(each, logging.Logger)
    ]
    try:
        yield
    except Exception:
        for logger, level, handlers, propagate in before:
            logger.handlers, logger.propagate = handlers, propagate
            logger.setLevel(level)
        raise
