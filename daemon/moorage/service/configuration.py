"""Reads the configuration of the daemon and the command, with the options of plug-ins."""

import contextlib
from collections.abc import Sequence

from oslo_config import cfg

import moorage.conf
from moorage.conf.plugins import Plugins
from moorage_rpc.config import Configuration


def load(argv: Sequence[str], conf: Configuration | None = None) -> Configuration:
    return moorage.conf.load(argv, conf, _register_plugins)


def _register_plugins(conf: Configuration) -> None:
    """Builds each plug-in, since a plug-in registers its options in its constructor."""
    from moorage.placement.policy import Policy  # slow to import
    from moorage.routers.queries import load_rules

    for make in (Policy, load_rules):
        # Whatever needs the plug-ins makes them again, and reports why that fails.
        with contextlib.suppress(Exception):
            make(conf)
    # A weigher's multiplier may stay in the file while the weigher is not in use.
    for weigher in Plugins("moorage.weighers").classes.values():
        name = getattr(weigher, "multiplier_name", None)
        if name and name not in conf.filter_scheduler:
            conf.register_opt(cfg.FloatOpt(name, default=1.0), "filter_scheduler")
