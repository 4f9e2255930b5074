"""Every option of the daemon, under Nova's and Neutron's names where they have one."""

from collections.abc import Iterator, Sequence
from typing import Any

from oslo_config import cfg

from moorage.conf import modules, neutron, nova, placement, routers, servers, service
from moorage_rpc import config
from moorage_rpc.exceptions import InvalidConfiguration

_ROOMS = (
    service.SECTIONS,
    placement.SECTIONS,
    routers.SECTIONS,
    modules.SECTIONS,
    servers.SECTIONS,
    nova.SECTIONS,
    neutron.SECTIONS,
)
_MESSAGING_SECTIONS = ("oslo_messaging_rabbit", "oslo_messaging_notifications")


def _own_opts() -> Iterator[tuple[str, list[cfg.Opt]]]:
    for sections in _ROOMS:
        yield from sections.items()


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """The entry point of oslo-config-generator."""
    return [("DEFAULT", [*config.MESSAGING_DEFAULTS, *config.OPTS]), *_own_opts()]


def new() -> cfg.ConfigOpts:
    """An unread configuration that knows every option."""
    conf = config.new_config()
    for section, opts in _own_opts():
        conf.register_opts(opts, None if section == "DEFAULT" else section)
    return conf


def load(argv: Sequence[str] = (), conf: cfg.ConfigOpts | None = None) -> cfg.ConfigOpts:
    """Reads the files that the arguments name, and refuses a bad value now, not at first use."""
    conf = config.read_config(new() if conf is None else conf, argv)
    values(conf)
    return conf


def values(conf: cfg.ConfigOpts) -> dict[str, dict[str, Any]]:
    """The value of every option in force, by section."""
    names = [(section, opt.dest) for section, opts in list_opts() for opt in opts]
    names += [(section, name) for section in _MESSAGING_SECTIONS for name in conf[section]]
    found: dict[str, dict[str, Any]] = {}
    for section, name in names:
        try:
            value = conf[name] if section == "DEFAULT" else conf[section][name]
        except cfg.NoSuchOptError:
            problem = "a $ in its value names no option; write a plain one as $$"
            raise InvalidConfiguration(f"[{section}] {name}: {problem}") from None
        except (cfg.Error, ValueError) as error:
            problem = str(error).rpartition("is not valid: ")[2]  # before it is a copy's path
            raise InvalidConfiguration(f"[{section}] {name}: {problem}") from None
        found.setdefault(section, {})[name] = value
    return found
