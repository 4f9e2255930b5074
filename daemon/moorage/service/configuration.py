"""Reads the configuration of the daemon and the command, with the options of plug-ins."""

import contextlib
from collections.abc import Sequence

from oslo_config import cfg

import moorage.conf
from moorage.conf import dropped
from moorage.conf.plugins import Plugins
from moorage_rpc import config, config_files
from moorage_rpc.config import Configuration
from moorage_rpc.exceptions import InvalidConfiguration


def load(argv: Sequence[str], conf: Configuration | None = None) -> Configuration:
    conf = config.read_config(moorage.conf.new() if conf is None else conf, argv)
    config.keep_own_value(conf, "state_path", _files_of_nova(conf))
    if dropped.leftovers(conf) and _is_beside_nova(conf):
        while unusable := _unusable_leftovers(conf):
            config.ignore(conf, unusable)
    moorage.conf.check(conf, _register_plugins)
    return conf


def _files_of_nova(conf: Configuration) -> list[str]:
    """Lists the files that name Nova's API database, and not moorage's own database."""
    found = []
    for path, text in conf.files:
        sections = {each.section for each in config_files.settings_in(path, text)}
        if "api_database" in sections and "moorage_database" not in sections:
            found.append(path)
    return found


def _is_beside_nova(conf: Configuration) -> bool:
    return bool(
        config.values(conf, "nova_scheduler", ["enabled"])["enabled"]
        or config.values(conf, "api_database", ["connection"])["connection"]
    )


def _unusable_leftovers(conf: Configuration) -> list[dropped.Name]:
    """Finds a setting that would stop moorage, although Nova has dropped it and starts with it."""
    from moorage.placement.policy import Policy  # slow to import

    leftovers = dropped.leftovers(conf)
    try:
        for section, name in leftovers.values():
            config.values(conf, section, [name])
        moorage.conf.values(conf)
        Policy(conf)
    except InvalidConfiguration as error:
        return [
            old
            for old, (section, name) in leftovers.items()
            if f"[{section}] {name}: " in str(error) and old not in conf.ignored
        ]
    return []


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
