"""Every option of the daemon, under Nova's and Neutron's names where they have one."""

from collections.abc import Callable, Sequence
from typing import Any

from oslo_config import cfg

from moorage.conf import (
    keystone,
    modules,
    moves,
    neutron,
    nova,
    placement,
    routers,
    servers,
    service,
)
from moorage_rpc import config, option_names
from moorage_rpc.agent import settings as agent

_FILES = service, placement, moves, routers, modules, servers, nova, neutron
_OWN_OPTS = [section for file in _FILES for section in file.SECTIONS.items()]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """Lists the options for oslo-config-generator."""
    return [("DEFAULT", [*config.MESSAGING_DEFAULTS, *config.OPTS]), *_OWN_OPTS]


def new() -> config.Configuration:
    """Creates a configuration with every option registered and no file read."""
    conf = config.new_config()
    for section, opts in _OWN_OPTS:
        conf.register_opts(opts, None if section == "DEFAULT" else section)
    return conf


def load(
    argv: Sequence[str] = (), conf: config.Configuration | None = None
) -> config.Configuration:
    """Reads and checks the files that the arguments name."""
    conf = config.read_config(new() if conf is None else conf, argv)
    check(conf)
    return conf


def check(
    conf: config.Configuration,
    register_plugins: Callable[[config.Configuration], None] = lambda conf: None,
) -> None:
    """Refuses a misspelt option or a bad value.

    `register_plugins` adds the plug-ins' options. It is slow, so it is called only if a setting
    may belong to a plug-in.
    """
    _refuse_empty_numbers(conf, values(conf))
    conf.register_opts(agent.OPTS, agent.SECTION)  # the agent may share the files
    own = [*list_opts(), *agent.list_opts()]
    unclear = {each.section for each in option_names.unknown(conf)}
    credentials = keystone.option_names(unclear)
    if "filter_scheduler" in unclear or option_names.mistakes(conf, own, credentials):
        register_plugins(conf)
    option_names.check(conf, own, credentials)


def _refuse_empty_numbers(conf: cfg.ConfigOpts, found: dict[str, dict[str, Any]]) -> None:
    """Refuses `name =`, which oslo.config reads as None. As in Nova, a ratio may be unset."""
    for section, opts in _OWN_OPTS:
        for opt in opts:
            is_needed = opt.default is not None and opt not in placement.RATIOS
            if is_needed and found[section][opt.dest] is None:
                raise config.option_error(conf, section, opt.dest, "it is empty")


def values(conf: cfg.ConfigOpts) -> dict[str, dict[str, Any]]:
    """Returns the value of every option, by section."""
    found: dict[str, dict[str, Any]] = {}
    for section, opts in list_opts():
        found.setdefault(section, {}).update(config.values(conf, section, (o.dest for o in opts)))
    return found | {
        each: config.values(conf, each, conf[each]) for each in config.MESSAGING_SECTIONS
    }
