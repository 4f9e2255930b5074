"""Takes nova-scheduler's place on the broker, with its side jobs."""

import functools
import threading

import oslo_messaging
from oslo_config import cfg
from oslo_log import log

from moorage.openstack.mode import Additions
from moorage.openstack.nova.endpoint import BaseEndpoint, SchedulerEndpoint
from moorage.openstack.nova.notifications import Notifications
from moorage.openstack.nova.recorder import Recorder
from moorage.openstack.nova.scheduler import TOPIC, NovaScheduler, exchange_of
from moorage.openstack.nova.upkeep import Upkeep
from moorage_rpc.transport import get_rpc_transport

LOG = log.getLogger(__name__)


class Server:
    """Serves Nova's requests with oslo.messaging's own server."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        scheduler: NovaScheduler,
        recorder: Recorder,
        is_consuming: threading.Event,
        additions: Additions,
    ) -> None:
        self._conf, self._scheduler, self._is_consuming = conf, scheduler, is_consuming
        self._recorder, self._additions = recorder, additions
        self._notifications = Notifications(conf)
        upkeep = Upkeep(conf, scheduler.state, is_consuming)
        additions.standalone |= upkeep.threads
        additions.standalone["Nova notifier"] = self._notifications.backlog.run
        additions.troubles += [self._notifications.backlog.troubles, upkeep.troubles]

    def run(self, stop: threading.Event) -> None:
        # It acknowledges first, which is safe: each caller waits, and Placement holds the claims.
        transport = get_rpc_transport(
            self._conf, is_consuming=self._is_consuming, keeps_fanout=True
        )
        target = oslo_messaging.Target(exchange_of(self._conf), TOPIC, server=self._conf.host)
        count = functools.partial(self._additions.count_request, "nova")
        endpoint = SchedulerEndpoint(self._scheduler, self._recorder, self._notifications, count)
        endpoints = [endpoint, BaseEndpoint()]
        server = oslo_messaging.get_rpc_server(transport, target, endpoints, "threading")
        server.start()
        LOG.info("Serving as nova-scheduler for %d nodes", len(self._scheduler.state.nodes))
        stop.wait()
        server.stop()
        server.wait()
        transport.cleanup()
        self._recorder.finish()
        self._notifications.backlog.flush()
