"""A cloud for one test: daemons on a real broker, and the words to drive and watch them."""

import concurrent.futures
import contextlib
import json
import os
import threading
import time
import uuid
from urllib.parse import urlsplit

import kombu
import oslo_messaging
import pytest
from oslo_config import cfg

from tests.harness import request
from tests.integration import services
from tests.integration.link import Link
from tests.integration.programs import Daemon, cli, write_config

EXCHANGE = kombu.Exchange("moorage", "topic", durable=False)
TAP = kombu.Queue(
    "tap",
    durable=False,
    bindings=[kombu.binding(EXCHANGE, key) for key in ("l3_agent.#", "notifications.#")],
)


def new_id():
    return str(uuid.uuid4())


def group(policy):
    return {"uuid": new_id(), "name": policy, "policy": policy, "rules": {}, "members": []}


def envelope(method, unique_id=None, **arguments):
    """The body of a cast, as oslo.messaging would send it."""
    message = {"method": method, "args": arguments, "_unique_id": unique_id or uuid.uuid4().hex}
    return json.dumps({"oslo.version": "2.0", "oslo.message": json.dumps(message)})


def wait(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


@contextlib.contextmanager
def refused(name, saying=""):
    with pytest.raises(oslo_messaging.RemoteError) as caught:
        yield
    assert caught.value.exc_type.endswith(name), caught.value
    assert saying in caught.value.value


@contextlib.contextmanager
def running(server):
    """Runs a stock RPC server or notification listener."""
    server.start()
    try:
        yield server
    finally:
        server.stop()
        server.wait()


@contextlib.contextmanager
def repeating(action, pause):
    """Repeats the action in a thread until the block ends, and then raises what it raised."""
    over = threading.Event()

    def repeat():
        while not over.wait(pause):
            action()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        repeats = pool.submit(repeat)
        try:
            yield
        finally:
            over.set()
        repeats.result()


class Cloud:
    """Daemons, their database, a stock client, and a record of all that they publish."""

    beat_interval = 0.4

    def __init__(self, folder, url, database="sqlite", linked=False, **sections):
        self.folder, self.url = folder, url
        self.daemons, self.published, self.beating = [], [], {}
        self.closed, self.amqp = threading.Event(), services.amqp_connection(url)
        # AMQP cannot list queues, so those to clear are noted here.
        self.queues = {"moorage", TAP.name, "notifications.info", "notifications.error"}
        with contextlib.ExitStack() as undo:
            self.cleanups = undo
            self._clear_vhost()  # a run that was killed may have left something
            self.cleanups.callback(self._clear_vhost)
            self._configure(database, linked, sections)
            self._connect()
            self.cleanups = undo.pop_all()
        self.threads = [threading.Thread(target=job) for job in (self._record, self._beat)]
        for thread in self.threads:
            thread.start()

    def _clear_vhost(self):
        with self.amqp.clone() as connection:
            for name in self.queues | {key for key, _ in self.published}:
                connection.default_channel.queue_delete(name)
            EXCHANGE(connection).delete()

    def _configure(self, database, linked, sections):
        url = self.linked_broker() if linked else self.url
        own = {"transport_url": url, "state_path": self.folder}
        sections["DEFAULT"] = own | sections.get("DEFAULT", {})
        if database != "sqlite":
            sections["moorage_database"] = {"connection": self._new_database(database, linked)}
        self.config = write_config(self.folder / "moorage.conf", sections)
        if database != "sqlite":
            synced = cli("--config-file", self.config, "db", "sync")
            assert synced.returncode == 0, synced.stderr

    def _link(self, port, hostname):
        return self.cleanups.enter_context(contextlib.closing(Link(port, hostname)))

    def linked_broker(self):
        url = urlsplit(self.url)
        self.broker_link = self._link(url.port or 5672, url.hostname)
        login, at, _ = url.netloc.rpartition("@")
        return url._replace(netloc=f"{login}{at}127.0.0.1:{self.broker_link.port}").geturl()

    def _new_database(self, kind, linked):
        self.database = url = self.cleanups.enter_context(services.database(kind))
        if linked:
            self.database_link = self._link(url.port, url.host)
            url = url.set(host="127.0.0.1", port=self.database_link.port)
        return url.render_as_string(hide_password=False)

    def _connect(self):
        self.conf = cfg.ConfigOpts()
        self.conf([])
        self.transport = oslo_messaging.get_rpc_transport(self.conf, self.url)
        self.cleanups.callback(self.transport.cleanup)
        target = oslo_messaging.Target("moorage", "moorage", version="1.0")
        self.client = oslo_messaging.get_rpc_client(self.transport, target, timeout=30)
        with self.amqp.clone() as connection:
            EXCHANGE(connection).declare()
            TAP(connection).declare()

    def _record(self):
        def keep(body, message):
            key = message.delivery_info["routing_key"]
            self.published.append((key, json.loads(body["oslo.message"])))

        with self.amqp.clone() as link, link.Consumer(TAP, callbacks=[keep], no_ack=True):
            while not self.closed.is_set():
                with contextlib.suppress(TimeoutError):
                    link.drain_events(timeout=0.1)

    def _beat(self):
        while not self.closed.wait(self.beat_interval):
            for state in list(self.beating.values()):
                self.cast("report_state", agent_state=state)

    def spawn(self, **variables):
        environment = os.environ | variables
        with (self.folder / f"daemon-{len(self.daemons)}.log").open("w") as log:
            self.daemons.append(Daemon(self.config, stdout=log, stderr=log, env=environment))
        return self.daemons[-1]

    def start(self):
        daemon = self.spawn()

        def answers():
            assert daemon.poll() is None, "the daemon exited"
            with contextlib.suppress(oslo_messaging.MessagingTimeout):
                return self.client.prepare(timeout=0.5).call({}, "ping")

        wait(answers, 60)
        return daemon

    def restart_on_an_empty_database(self):
        self.daemons[-1].terminate()
        self.daemons[-1].wait()
        for file in self.folder.glob("moorage.sqlite*"):
            file.unlink()
        self.start()

    def close(self):
        self.closed.set()
        for thread in self.threads:
            thread.join()
        for daemon in self.daemons:
            daemon.kill()
            daemon.wait()
        for log in sorted(self.folder.glob("daemon-*.log")):  # pytest shows it after a failure
            print(log.name, log.read_text(errors="replace")[-3000:], sep="\n")
        self.cleanups.close()

    def call(self, method, **arguments):
        return self.client.call({}, method, **arguments)

    def cast(self, method, **arguments):
        self.client.cast({}, method, **arguments)

    def send_raw(self, body, **properties):
        with self.amqp.clone() as connection:
            connection.Producer(exchange=EXCHANGE, routing_key="moorage").publish(
                body, content_type="application/json", content_encoding="utf-8", **properties
            )

    def backlog(self):
        """How many messages the broker has yet to hand to a daemon."""
        with self.amqp.clone() as connection:
            return connection.channel().queue_declare("moorage", passive=True).message_count

    def serve(self, topic, server, endpoint):
        """A stock RPC server, as an agent would run it."""
        self.queues |= {topic, f"{topic}.{server}"}
        target = oslo_messaging.Target("moorage", topic, server=server)
        stock = oslo_messaging.get_rpc_server(self.transport, target, [endpoint], "threading")
        self.cleanups.enter_context(running(stock))

    def agent(self, name, agent_type="L3 agent", zone="nova", **configurations):
        """Registers an agent, which then reports until `silence`."""
        self.beating[name] = state = {
            "host": name,
            "agent_type": agent_type,
            "availability_zone": zone,
            "configurations": configurations,
        }
        self.call("report_state", agent_state=state)
        return next(a["id"] for a in self.call("list_agents") if a["host"] == name)

    def silence(self, *names):
        for name in names:
            del self.beating[name]

    def routers(self, count=1, **fields):
        ids = [new_id() for _ in range(count)]
        self.call("create_routers", routers=[{"id": i, "project_id": "p", **fields} for i in ids])
        return ids

    def hosting(self, router_id):
        return self.call("list_l3_agents_hosting_router", router_id=router_id)["agents"]

    def hosts_of(self, router_id):
        return sorted(agent["host"] for agent in self.hosting(router_id))

    def routers_on(self, name):
        return set(self.call("list_router_ids_on_host", host=name))

    def place(self, *words, **fields):
        return [d["host"] for d in self.call("select_destinations", **request(*words, **fields))]

    def used(self, field="memory_mb_used"):
        return {record["host"]: record[field] for record in self.call("list_hosts")}

    def events(self, event_type):
        return [m["payload"] for _, m in list(self.published) if m.get("event_type") == event_type]

    def told(self, name, method):
        sent = [m for key, m in list(self.published) if key == f"l3_agent.{name}"]
        return [m["args"] for m in sent if m["method"] == method]
