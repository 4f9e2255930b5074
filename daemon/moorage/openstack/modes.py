"""Builds the modes that a configuration turns on. No other file asks which those are."""

from collections.abc import Iterator

from oslo_config import cfg

from moorage.components import Components
from moorage.openstack.l3_agents.mode import L3AgentsMode, LeftoverPortsMode
from moorage.openstack.mode import Additions, Finding, Mode
from moorage.openstack.neutron.ownership import refuse_other_owner


def build(conf: cfg.ConfigOpts) -> list[Mode]:
    """Raises `InvalidConfiguration` if a mode cannot run."""
    return [kind(conf) for kind in _kinds(conf, _works_with_nova(conf))]


def attach(modes: list[Mode], components: Components) -> Additions:
    additions = Additions()
    for mode in modes:
        mode.attach(components, additions)
    return additions


def check_database(components: Components) -> None:
    """Raises if the database was filled under other modes. The caller must hold the store."""
    refuse_other_owner(components.agents, components.routers)


def examine(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    """Reports on every service that the configuration names, for `moorage doctor`."""
    is_for_neutron = conf.neutron_scheduler.enabled or conf.l3.serve_neutron_agents
    # A plain nova.conf is examined too, so that an operator can look before turning the mode on.
    with_nova = _works_with_nova(conf) or conf.api_database.connection or not is_for_neutron
    for kind in _kinds(conf, bool(with_nova)):
        yield from kind.examine(conf)


def _works_with_nova(conf: cfg.ConfigOpts) -> bool:
    return bool(conf.nova_scheduler.enabled or conf.nova_moves.enabled)


def _kinds(conf: cfg.ConfigOpts, with_nova: bool) -> Iterator[type[Mode]]:
    """Imports only the modes in use, since keystoneauth and openstacksdk are slow to import."""
    if with_nova:
        from moorage.openstack.nova.mode import NovaMode

        yield NovaMode
    yield L3AgentsMode if conf.l3.serve_neutron_agents else LeftoverPortsMode
    if conf.neutron_scheduler.enabled:
        from moorage.openstack.neutron.mode import NeutronMode

        yield NeutronMode
    if conf.servers.backend == "openstack":
        from moorage.openstack.servers.mode import ServersMode

        yield ServersMode
