"""Joins the view of Nova's cloud to a daemon."""

from oslo_config import cfg

from moorage.components import Components
from moorage.openstack.mode import Additions
from moorage.openstack.nova.agreement import Recent
from moorage.openstack.nova.scheduler import NovaScheduler
from moorage.openstack.nova.view import endpoint
from moorage.openstack.nova.view.monitor import Monitor


def attach_view(
    conf: cfg.ConfigOpts,
    scheduler: NovaScheduler,
    agreement: Recent,
    components: Components,
    additions: Additions,
) -> Monitor:
    monitor = Monitor(scheduler.caches, scheduler.policy.default_zone)
    components.overview = monitor.overview
    additions.methods |= endpoint.methods(conf, scheduler)
    additions.standalone["Nova monitor"] = monitor.poll
    additions.health += [
        ("nova_api_database", monitor.api_problem),
        ("cells", monitor.cells_problem),
    ]
    additions.gauges.append(monitor.gauges)
    if conf.nova_scheduler.enabled and conf.nova_scheduler.mode == "shadow":
        additions.troubles.append(agreement.troubles)
        additions.health.append(("shadow", agreement.problem))
        additions.gauges.append(agreement.gauges)
    return monitor
