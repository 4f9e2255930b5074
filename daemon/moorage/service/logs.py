"""Sets the daemon's log up, at its start and again on SIGHUP."""

import logging

from oslo_config import cfg
from oslo_log import log

from moorage import request_ids
from moorage_rpc.exceptions import InvalidConfiguration

_QUIET = ["alembic=WARN", "oslo_service=ERROR"]


def register_options(conf: cfg.ConfigOpts) -> None:
    log.register_options(conf)
    conf.set_default("default_log_levels", [*log.get_default_log_levels(), *_QUIET])


def set_up(conf: cfg.ConfigOpts, earlier: cfg.ConfigOpts | None = None) -> None:
    for pair in conf.default_log_levels:  # before oslo.log has half applied them
        level = pair.partition("=")[2]
        if not (level.isdigit() or level in logging.getLevelNamesMapping()):
            raise InvalidConfiguration(f"[DEFAULT] default_log_levels: {pair} is not LOGGER=LEVEL")
    for pair in earlier.default_log_levels if earlier else ():
        logging.getLogger(pair.partition("=")[0]).setLevel(logging.NOTSET)
    log.setup(conf, "moorage")
    for handler in logging.getLogger().handlers:
        handler.addFilter(request_ids.mark)
