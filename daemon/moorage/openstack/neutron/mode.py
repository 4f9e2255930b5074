"""The mode beside neutron-server, which owns the routers. moorage moves them through its API."""

from oslo_config import cfg

from moorage.agents.records import L3
from moorage.components import Components
from moorage.openstack.mode import Additions, Mode
from moorage.openstack.neutron import doctor
from moorage.openstack.neutron.api import connect
from moorage.openstack.neutron.mirror import Mirror
from moorage.openstack.neutron.mover import NeutronMover
from moorage.openstack.neutron.ownership import failover_mode
from moorage.openstack.neutron.watch import Watch

_OPTION = "[neutron_scheduler] enabled"


class NeutronMode(Mode):
    examine = staticmethod(doctor.examine)

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf, self._api = conf, connect(conf)
        conf.set_default("mode", failover_mode(conf), "failover")  # for `moorage config check`

    def attach(self, components: Components, additions: Additions) -> None:
        agents, routers, failover = components.agents, components.routers, components.failover
        mirror = Mirror(agents, routers, self._conf.enable_services_on_agents_with_admin_state_down)
        limit = self._conf.neutron_scheduler.max_concurrent_moves
        mover = NeutronMover(self._api, mirror, components.queues, limit)
        routers.hand_over(mover, f"Neutron owns the routers and L3 agents ({_OPTION}); use its API")
        agents.refuse_reports(L3, f"L3 agents report to Neutron ({_OPTION})")
        failover.mode = failover_mode(self._conf)
        self.watch = Watch(self._conf, self._api, mirror, mover, failover)
        additions.duties["Neutron watch"] = self.watch.run
        additions.checks.append(Watch.NAME)
