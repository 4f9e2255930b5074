"""The mode in which servers are made through Nova's and Neutron's APIs."""

from oslo_config import cfg

from moorage.components import Components
from moorage.openstack.mode import Additions, Mode
from moorage.openstack.servers.connection import connect


class ServersMode(Mode):
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf, self._connection = conf, connect(conf)

    def attach(self, components: Components, additions: Additions) -> None:
        # These need openstacksdk, so they come after `connect`, which says how to install it.
        from moorage.openstack.servers.api import Api
        from moorage.openstack.servers.backend import OpenStackBackend

        backend = OpenStackBackend(Api(self._connection), self._conf, components.networks)
        components.servers.use(backend)
