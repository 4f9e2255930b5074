"""Sets the daemon's log up, at its start and again on SIGHUP."""

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from oslo_config import cfg
from oslo_log import _options, log
from oslo_log import handlers as oslo_handlers

from moorage import request_ids
from moorage_rpc import config, log_queue, safe_logging
from moorage_rpc.exceptions import InvalidConfiguration

_QUIET = ["alembic=WARN", "oslo_service=ERROR"]


def register_options(conf: cfg.ConfigOpts) -> None:
    log.register_options(conf)
    conf.set_default("default_log_levels", [*log.get_default_log_levels(), *_QUIET])


def check(conf: cfg.ConfigOpts) -> None:
    """Raises if this user could not log as the options say. It opens no file."""
    conf = config.copy_of(conf)  # type: ignore[arg-type]
    for _, opts in _options.list_opts():
        conf.register_opts([opt for opt in opts if opt.dest not in conf])
    names = "log_config_append", "log_dir", "log_file", "default_log_levels"
    layout, folder, file, levels = config.values(conf, "DEFAULT", names).values()
    if layout:
        if not os.access(layout, os.R_OK):
            raise InvalidConfiguration(f"[DEFAULT] log_config_append: {layout} cannot be read")
        return
    _check_levels(levels)
    if folder or file:
        path = Path(folder or "", file or "moorage-server.log")
        if not os.access(path if os.access(path, os.F_OK) else path.parent, os.W_OK):
            option = "log_file" if file else "log_dir"
            raise InvalidConfiguration(f"[DEFAULT] {option}: {path} cannot be written")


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
            if conf.use_journal and not oslo_handlers.journal:  # type: ignore[attr-defined]
                # Without systemd's Python bindings, the way to the journal is standard error.
                conf.set_override("use_journal", False)
                conf.set_override("use_stderr", True)
            log.setup(conf, "moorage")
    except (cfg.Error, ValueError) as error:
        raise InvalidConfiguration(f"[DEFAULT] log options: {error}") from None
    except OSError as error:
        option = "log_file" if conf.log_file else "log_dir" if conf.log_dir else "log options"
        raise InvalidConfiguration(f"[DEFAULT] {option}: {error}") from None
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
