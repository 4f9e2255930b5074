"""Looks at whatever a configuration has moorage work with."""

from collections.abc import Iterator

from oslo_config import cfg

from moorage.openstack.findings import Finding
from moorage.openstack.neutron import inspection as neutron
from moorage.openstack.nova import inspection as nova
from moorage.service.nova import examine_broker


def examine(conf: cfg.ConfigOpts) -> Iterator[Finding]:
    # A nova.conf is looked at as it is, before anything has been switched on.
    if conf.nova_scheduler.enabled or conf.api_database.connection:
        yield from nova.examine(conf)
    if conf.neutron_scheduler.enabled:
        yield from neutron.examine(conf)
    yield from examine_broker(conf)
