"""Every option of the daemon, under Nova's and Neutron's names where they have one."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from oslo_config import cfg

from moorage.conf import keystone, modules, neutron, nova, placement, routers, servers, service
from moorage_rpc import config, option_names
from moorage_rpc.agent import settings as agent

_ROOMS = (
    service.SECTIONS,
    placement.SECTIONS,
    routers.SECTIONS,
    modules.SECTIONS,
    servers.SECTIONS,
    nova.SECTIONS,
    neutron.SECTIONS,
)


def _own_opts() -> Iterator[tuple[str, list[cfg.Opt]]]:
    for sections in _ROOMS:
        yield from sections.items()


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """The entry point of oslo-config-generator."""
    return [("DEFAULT", [*config.MESSAGING_DEFAULTS, *config.OPTS]), *_own_opts()]


def new() -> config.Configuration:
    """An unread configuration that knows every option."""
    conf = config.new_config()
    for section, opts in _own_opts():
        conf.register_opts(opts, None if section == "DEFAULT" else section)
    return conf


def load(
    argv: Sequence[str] = (),
    conf: config.Configuration | None = None,
    register_plugins: Callable[[config.Configuration], None] = lambda conf: None,
) -> config.Configuration:
    """Reads the files that the arguments name, and refuses a misspelt option or a bad value now.

    `register_plugins` adds the options that plug-ins have. It is slow, so it is called only if a
    setting may be one of those.
    """
    conf = config.read_config(new() if conf is None else conf, argv)
    values(conf)
    conf.register_opts(agent.OPTS, agent.SECTION)  # the agent may share the files
    own = [*list_opts(), *agent.list_opts()]
    unclear = {each.section for each in option_names.unknown(conf)}
    credentials = keystone.option_names(unclear)
    if "filter_scheduler" in unclear or option_names.mistakes(conf, own, credentials):
        register_plugins(conf)
    option_names.check(conf, own, credentials)
    return conf


def values(conf: cfg.ConfigOpts) -> dict[str, dict[str, Any]]:
    """The value of every option in force, by section."""
    found: dict[str, dict[str, Any]] = {}
    for section, opts in list_opts():
        found.setdefault(section, {}).update(config.values(conf, section, (o.dest for o in opts)))
    return found | {
        each: config.values(conf, each, conf[each]) for each in config.MESSAGING_SECTIONS
    }
