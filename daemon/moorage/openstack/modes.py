"""Looks at whatever a configuration has moorage work with."""

from collections.abc import Iterator

from oslo_config import cfg

from moorage.openstack.l3_agents import doctor
from moorage.openstack.mode import Finding
from moorage.openstack.neutron import doctor as neutron
from moorage.openstack.nova import doctor as nova
from moorage.openstack.nova.mode import examine_broker


def examine(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    is_for_neutron = conf.neutron_scheduler.enabled or conf.l3.serve_neutron_agents
    # A nova.conf is looked at as it is, before anything has been switched on.
    if conf.nova_scheduler.enabled or conf.api_database.connection or not is_for_neutron:
        yield from nova.examine(conf)
    if conf.neutron_scheduler.enabled:
        yield from neutron.examine(conf)
    yield from examine_broker(conf)
    yield from doctor.examine(conf)
