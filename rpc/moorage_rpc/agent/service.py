"""Puts the agent's parts together, and starts and stops them."""

import threading
from collections.abc import Callable
from typing import Any

import oslo_messaging
from oslo_config import cfg

from moorage_rpc import targets
from moorage_rpc.agent.endpoints import ComputeEndpoint, L3Endpoint
from moorage_rpc.agent.executables import Executables
from moorage_rpc.agent.memory import RouterStore
from moorage_rpc.agent.migrations import Migrations
from moorage_rpc.agent.reporter import Reporter, report_timeout
from moorage_rpc.agent.routers import RouterSync
from moorage_rpc.agent.settings import COMPUTE, L3, MIGRATE, Settings
from moorage_rpc.client import Client
from moorage_rpc.config import state_path
from moorage_rpc.transport import get_rpc_transport

_LAST_REPLIES_SECONDS = 3.0


class Agent:
    """The RPC servers, reporters and router sync of one agent process."""

    def __init__(self, conf: cfg.ConfigOpts, settings: Settings) -> None:
        self._conf, self._settings = conf, settings
        self._sync: RouterSync | None = None
        self._transport = get_rpc_transport(conf, self._resync_after_gap)
        self._executables = Executables(settings.executables, settings.timeouts)
        self._servers: list[Any] = []
        self._loops: list[Callable[[], None]] = []
        if L3 in settings.roles:
            self._add_l3()
        if COMPUTE in settings.roles:
            self._add_compute()

    def start(self) -> None:
        """Starts listening, which waits for the broker, and only then starts reporting."""
        for server in self._servers:
            server.start()
        for loop in self._loops:
            _in_background(loop)

    def stop(self) -> None:
        """Lets running executables finish, but does not wait long for a broker that is away."""
        closing = _in_background(self._close_servers)
        self._executables.close()
        closing.join(_LAST_REPLIES_SECONDS)

    def _close_servers(self) -> None:
        for server in self._servers:
            server.stop()
        for server in self._servers:
            server.wait()

    def _add_l3(self) -> None:
        store = RouterStore(state_path(self._conf), self._settings.host)
        sync = RouterSync(self._settings, Client(self._transport), self._executables, store)
        self._sync = sync
        self._loops.append(sync.run_forever)
        self._serve(targets.L3_AGENT_TOPIC, L3Endpoint(sync.hint))
        self._report(L3, sync.resync)

    def _add_compute(self) -> None:
        migrations = None
        if MIGRATE in self._settings.executables:
            migrations = Migrations(self._executables, state_path(self._conf), self._settings.host)
        self._serve(targets.COMPUTE_AGENT_TOPIC, ComputeEndpoint(self._executables, migrations))
        self._report(COMPUTE)

    def _resync_after_gap(self) -> None:
        if self._sync:
            self._sync.resync(take_unbound=False)

    def _serve(self, topic: str, endpoint: object) -> None:
        exchange, host = self._conf.control_exchange, self._settings.host
        target = oslo_messaging.Target(exchange, topic, server=host)
        self._servers.append(oslo_messaging.get_rpc_server(self._transport, target, [endpoint]))

    def _report(self, role: str, resync: Callable[[bool], None] | None = None) -> None:
        interval = self._settings.report_interval
        daemon = Client(self._transport, report_timeout(interval))
        reporter = Reporter(daemon, self._settings.state(role), interval, resync)
        self._loops.append(reporter.run_forever)


def _in_background(job: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=job, daemon=True)
    thread.start()
    return thread
