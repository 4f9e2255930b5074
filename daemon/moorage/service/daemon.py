"""Builds the daemon from its parts, and starts and stops them in order."""

import contextlib
import functools
import gc
import os
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from oslo_config import cfg
from oslo_log import log

from moorage import threads
from moorage.components import Components
from moorage.db import engine, history, schema
from moorage.db.database import Database
from moorage.db.leadership import Membership, Term
from moorage.db.store import DatabaseUnavailable, Store
from moorage.messaging.amqp.admission import OtherDatabase
from moorage.messaging.amqp.borrowed_queues import BorrowedQueues
from moorage.messaging.amqp.consumer import Consumer
from moorage.messaging.amqp.publisher import Publisher
from moorage.messaging.dispatcher import Dispatcher
from moorage.messaging.sender import Sender
from moorage.messaging.socket.hub import Hub
from moorage.messaging.transports import MessageSink, RequestSource
from moorage.openstack import modes
from moorage.placement.policy import Policy
from moorage.queues.worker import Worker
from moorage.service import endpoints
from moorage.service.leader import Leader
from moorage.service.liveness import LivenessCheck
from moorage.service.monitoring.health import Health
from moorage.service.monitoring.http import HttpServer
from moorage.service.monitoring.metrics import Metrics
from moorage_rpc.exceptions import InvalidConfiguration
from moorage_rpc.local.socket import SOCKET_NAME
from moorage_rpc.rabbit.broker import Broker

LOG = log.getLogger(__name__)

_STOP_SECONDS = 12.0
_PRUNE_SECONDS = 10.0
_UNSETTLED_SECONDS = 15.0
_STUCK_SECONDS = 60
_EXCLUDED_SECONDS = 12.0  # long enough for the broker to drop the connection of a dead daemon


class Daemon:
    """One moorage-server. The constructor raises `InvalidConfiguration` if it could not run."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        enabled_modes = modes.build(conf)
        self._locks = contextlib.ExitStack()
        self._engine = engine.create_engine(engine.database_url(conf))
        serving_engine = engine.create_engine(self._engine.url, engine.SILENCE_SECONDS)
        self.store = Store(Database(serving_engine))
        self._components = components = Components(self.store, conf)
        self._additions = additions = modes.attach(enabled_modes, components)
        topology = additions.topology
        membership = Membership(self.store, f"{conf.host}.{uuid.uuid4().hex[:8]}", conf.host)
        membership.trouble_sources = additions.troubles
        components.reports.has_peers = lambda: len(membership.records.all()) > 1
        methods = endpoints.methods(components, membership) | additions.methods
        self._dispatcher = dispatcher = Dispatcher(self.store, methods, additions.apis)

        self._hub: Hub | None = None
        self._source: RequestSource
        new_sink: Callable[[], MessageSink]
        if conf.transport_url:
            broker = Broker(conf, conf.transport_url)
            borrowed = BorrowedQueues(topology, components.origins.note_predecessor)
            self._source = Consumer(broker, dispatcher, membership, borrowed)
            new_sink = functools.partial(Publisher, broker, topology)
        else:
            folder = engine.make_state_path(conf)
            self._locks.enter_context(engine.lock_file(folder / SOCKET_NAME))
            self._source = self._hub = hub = Hub(folder, dispatcher)
            new_sink = lambda: hub  # noqa: E731

        duties = {
            "sender": Sender(conf, new_sink, components.kept_notifications, topology).run,
            "queue worker": Worker(components.queues).run,
            "liveness check": LivenessCheck(conf, components, membership, new_sink, topology).run,
            "pruner": self._prune,
            **additions.duties,
        }
        parts = [("broker", self._broker_problem), ("duties", self._duties_problem)]
        checks = [LivenessCheck.NAME, *additions.checks]
        health = Health(membership, components.agents, checks, parts + additions.health)
        check_outbox = functools.partial(dispatcher.check_outbox, conf.limits.outbox)
        self._leader = Leader(membership, self._source, duties, check_outbox, health.note_renewal)
        self._http: HttpServer | None = None
        if conf.http.bind:
            metrics = Metrics(components, membership, health, additions.gauges)
            self._http = HttpServer(conf.http.bind, health, metrics)
            dispatcher.on_answer = additions.count_request = metrics.count_request
        self._stop_serving, self._stop_leading = threading.Event(), threading.Event()
        self._serving: list[threading.Thread] = []
        self._leading: threading.Thread | None = None
        self._standalone: list[threading.Thread] = []
        self._awaits_database = False

    def prepare_database(self) -> None:
        """Checks the database, and waits while its server is down. A wrong schema raises.

        A daemon with standalone threads does not wait: it starts them, and the rest later.
        """
        if self._http:  # first, so that a health check is answered during the wait
            self._http.start()
        if not self.store.database.is_shared:
            self._locks.enter_context(engine.lock_file(Path(self._engine.url.database or "")))
        while not self._stop_serving.is_set():
            try:
                return self._check_database()
            except schema.Unreachable as error:
                if self._additions.standalone:
                    LOG.warning("%s; starting without it", error)
                    self._awaits_database = True
                    break
                if not self.store.database.is_shared:
                    raise
                LOG.warning("%s; waiting", error)
                self._stop_serving.wait(2)
        return None

    def _check_database(self) -> None:
        if self.store.database.is_shared:
            with schema.connect(self.store.database.engine) as connection:
                schema.check(connection)
        else:
            schema.sync(self._engine)
        with contextlib.suppress(DatabaseUnavailable), self.store.reading():
            modes.check_database(self._components)

    def start(self) -> None:
        stop, standalone = self._stop_serving, dict(self._additions.standalone)
        if self._awaits_database:
            standalone["wait for the database"] = self._start_with_database
        self._standalone = [_start(name, work, stop) for name, work in standalone.items()]
        if not self._awaits_database:
            self._start_own_work()

    def _start_with_database(self, stop: threading.Event) -> None:
        while not stop.wait(2):
            try:
                self._check_database()
            except InvalidConfiguration as error:  # even a wrong schema must not stop Nova now
                LOG.warning("%s; waiting", error)
            else:
                LOG.info("The database can be used now")
                self._start_own_work()
                return

    def _start_own_work(self) -> None:
        with contextlib.suppress(DatabaseUnavailable), self.store.reading():
            gc.freeze()  # what has just been loaded will stay, so no collection need visit it
        if self._hub:
            self._hub.open()
        serving = {"consumer": self._source.serve, **self._additions.threads}
        self._serving = [_start(name, work, self._stop_serving) for name, work in serving.items()]
        self._leading = _start("lease", self._leader.run, self._stop_leading)
        if self.store.database.is_shared:
            _start("poller", self._leader.poll, self._stop_leading)
            _start("journal reader", self._leader.read_journal, self._stop_leading)
        _start("watchdog", self._exit_if_stuck, self._stop_leading)

    def wait_until_serving(self) -> None:
        """Waits until it consumes. Raises if a daemon of another database holds the queue."""
        began_at = time.monotonic()
        while self._source.session is None and not self._stop_serving.wait(0.05):
            since = self._source.excluded_since
            if self._additions.standalone:  # health tells what is missing
                if self._awaits_database or time.monotonic() - began_at > _EXCLUDED_SECONDS:
                    return
            elif since and time.monotonic() - since > _EXCLUDED_SECONDS:
                # If it went on waiting, it would take over when the other daemon restarts.
                raise InvalidConfiguration(str(OtherDatabase()))

    def prepare_reload(self, conf: cfg.ConfigOpts) -> list[Callable[[], None]]:
        """Checks a new configuration, and returns the steps that apply it."""
        policy, weighers = self._components.placement.scheduler.policy, Policy(conf).weighers
        of_modes = [prepare(conf) for prepare in self._additions.reloads]
        return [lambda: policy.weigh_with(weighers), *of_modes]

    def stop(self) -> None:
        """Finishes the messages that it holds and sends what they caused, unless that hangs."""
        stopping = threading.Thread(target=self._stop_in_order, name="stop", daemon=True)
        stopping.start()
        stopping.join(_STOP_SECONDS)
        LOG.info("Stopped, with work left for another daemon" if stopping.is_alive() else "Stopped")

    def _stop_in_order(self) -> None:
        self._stop_serving.set()
        for each in self._standalone:  # first, since one of them may still start the others
            each.join()
        for each in self._serving:
            each.join()
        self._stop_leading.set()
        if self._leading:
            self._leading.join()
            with contextlib.suppress(DatabaseUnavailable):
                self._leader.resign()
            self.store.close()
        if self._hub and self._serving:
            self._hub.flush()
        self._locks.close()

    def _prune(self, term: Term) -> None:
        while not term.over.wait(_PRUNE_SECONDS):
            with term.writing() as tx:
                history.prune(term.store.database.connection, tx)
                self._dispatcher.tries.prune(tx)
                self._components.instances.forget_long_missing(tx)
                self._components.plans.prune(tx)

    def _exit_if_stuck(self, stop: threading.Event) -> None:
        """Ends the process if a request hangs, since its thread would hold the store for ever."""
        seen, seconds = None, 0
        while not stop.wait(1):  # counted in waits, so that a freeze of the daemon adds only one
            running = self._dispatcher.running
            seen, seconds = running, seconds + 1 if running and running is seen else 0
            if seconds > _STUCK_SECONDS:
                LOG.critical("One request has run for %d s, so the daemon exits", seconds)
                stop.wait(1)  # for the log
                os._exit(os.EX_SOFTWARE)

    def _duties_problem(self) -> str | None:
        failing = self._leader.failing_duties()
        return f"the {' and the '.join(failing)} keeps failing; see the log" if failing else None

    def _broker_problem(self) -> str | None:
        if self._source.excluded_since:
            return str(OtherDatabase())
        if self._dispatcher.why_paused:
            return self._dispatcher.why_paused
        if not self._source.session:
            return "the daemon is not consuming its queue"
        if (lag := self.store.clock() - self._source.settled_at) > _UNSETTLED_SECONDS:
            return f"the daemon has held messages for {lag:.0f} s"
        return None


def _start(
    name: str, work: Callable[[threading.Event], None], stop: threading.Event
) -> threading.Thread:
    return threads.start(name, functools.partial(work, stop), stop)
