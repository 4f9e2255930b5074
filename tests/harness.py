"""The daemon's components on a real database, with no thread, broker or real clock."""

import functools
import json
import tempfile
import uuid
from pathlib import Path

import msgspec
import sqlalchemy

import moorage.conf
from moorage.components import Components
from moorage.db import engine, outbox, schema, tables
from moorage.db.database import Database
from moorage.db.leadership import Membership
from moorage.db.store import Store
from moorage.messaging import wire
from moorage.messaging.dispatcher import Dispatcher
from moorage.openstack import modes
from moorage.queues.runner import Runner
from moorage.service import endpoints
from moorage_rpc import exceptions
from moorage_rpc.client import Client
from moorage_rpc.events import COMMON_FIELDS, EVENTS


def configuration(**sections):
    conf = moorage.conf.new()
    conf([], default_config_files=[])
    for section, options in sections.items():
        for name, value in options.items():
            conf.set_override(name, value, None if section == "DEFAULT" else section)
    return conf


def host(name, **fields):
    return {"host": name, "vcpus": 32, "memory_mb": 65536, "local_gb": 1000, **fields}


def request(count=1, vcpus=1, memory_mb=1024, root_gb=1, ids=None, **filter_properties):
    flavor = {"vcpus": vcpus, "memory_mb": memory_mb, "root_gb": root_gb}
    ids = ids or [str(uuid.uuid4()) for _ in range(count)]
    return {
        "request_spec": {"instance_uuids": ids, "instance_type": flavor},
        "filter_properties": filter_properties,
    }


def message(method, is_call=True, unique_id=None, **arguments):
    text = {"method": method, "args": arguments, "_unique_id": unique_id or uuid.uuid4().hex}
    return json.dumps(text | ({"_msg_id": "m"} if is_call else {})).encode()


def result_of(outcome):
    outcome = json.loads(outcome)
    if failure := outcome["failure"] and json.loads(outcome["failure"]):
        raise getattr(exceptions, failure["class"])(*failure["args"])
    return outcome["result"]


class StoppedClockDatabase(Database):
    now = 1000.0

    def head(self, lock):
        return super().head(lock)._replace(now=self.now, skew=0.0)


class InlineStore(Store):
    """Makes no snapshot, which would hide a plug-in's effects from its test."""

    def on_snapshot(self, compute):
        with self.reading():
            return compute()


@functools.cache
def _empty_database():
    with tempfile.TemporaryDirectory() as folder:
        made = engine.create_engine(sqlalchemy.make_url(f"sqlite:///{folder}/empty.sqlite"))
        schema.sync(made)
        made.dispose()
        return Path(made.url.database).read_bytes()


def _engine_with_schema(url):
    """Copies a new SQLite database, since the migrations would take most of a short test's time."""
    if url.get_backend_name() != "sqlite" or Path(url.database).exists():
        schema.sync(made := engine.create_engine(url))
        return made
    Path(url.database).write_bytes(_empty_database())
    with (made := engine.create_engine(url)).begin() as connection:
        connection.execute(tables.revision.update().values(database_id=uuid.uuid4().hex))
    return made


class App:
    def __init__(self, url, compute=None, **sections):
        self.conf = configuration(**sections)
        self.engine = _engine_with_schema(url)
        self.database = StoppedClockDatabase(self.engine)
        self.store = InlineStore(self.database)
        self.components, self.runner = Components(self.store, self.conf, compute), None
        self.membership = Membership(self.store, uuid.uuid4().hex, "test")
        if self.conf.l3.serve_neutron_agents:  # that mode insists on a broker, which is never used
            self.conf.set_default("transport_url", "rabbit://unused.invalid/")
        self.modes = modes.build(self.conf)
        self.serve(modes.attach(self.modes, self.components))

    def serve(self, additions):
        methods = endpoints.methods(self.components, self.membership) | additions.methods
        self.dispatcher = Dispatcher(self.store, methods, additions.apis)

    def deliver(self, *bodies):
        """Applies messages as one batch, and gives their outcomes."""
        batch = [self.dispatcher.prepare(wire.read_request(body)) for body in bodies]
        done = 0
        while done < len(batch):
            done += self.dispatcher.apply(batch[done:])
        for pending in batch:
            if pending.is_long_read:
                self.dispatcher.read(pending)
        return [pending.outcome for pending in batch]

    def call(self, method, /, **arguments):
        return result_of(*self.deliver(message(method, **arguments)))

    def turn(self):
        """One turn of the queues. Gives the attempts that have slow work to do."""
        if self.runner is None:
            self.runner = Runner(self.components.queues)
            self._listening = self.store.listening(self.runner.on_commit)
            self._listening.__enter__()
        with self.store.writing() as tx:
            return self.runner.turn(tx, has_time=lambda: False)

    def settle(self, seconds=0.0, turns=10_000):
        """Runs the queues in this thread until nothing is due, while the clock moves on."""
        end = self.database.now + seconds
        for _ in range(turns):
            for attempt in self.turn():
                attempt.do_work()
                self.runner.resumable.append(attempt)
            if (at := self.runner.next_turn_at()) is None or at > end:
                self.database.now = end
                return
            self.database.now = max(self.database.now, at)

    def tasks(self):
        return [task for queue in self.call("list_queues") for task in queue["tasks"]]

    def place(self, *words, **fields):
        return [d["host"] for d in self.call("select_destinations", **request(*words, **fields))]

    def used(self, field="memory_mb_used"):
        return {record["host"]: record[field] for record in self.call("list_hosts")}

    def agent(self, name, agent_type="L3 agent", zone=None, **configurations):
        state = {"host": name, "agent_type": agent_type, "availability_zone": zone}
        self.call("report_state", agent_state=state | {"configurations": configurations})
        filters = {"host": [name], "agent_type": [agent_type]}
        return self.call("list_agents", filters=filters)[0]["id"]

    def routers(self, *ids, **fields):
        self.call("create_routers", routers=[{"id": each, **fields} for each in ids])

    def bindings(self):
        return {router["id"]: router["hosts"] for router in self.call("list_routers")}

    def sent(self):
        with self.store.reading():
            messages = outbox.oldest(self.database.connection, enough=10**6, after=0)
        for each in messages:  # so every test keeps the reference of notifications true
            if isinstance(each, outbox.Notification):
                assert each.payload.keys() >= {*COMMON_FIELDS, *EVENTS[each.event_type].fields}
        return messages

    def forget_sent(self):
        with self.store.writing() as tx:
            tx.execute(outbox.FORGET, through=tx.sequence)

    def events(self, event_type):
        return [m.payload for m in self.sent() if getattr(m, "event_type", None) == event_type]

    def told(self, name):
        casts = [m for m in self.sent() if isinstance(m, outbox.Cast) and m.server == name]
        return [(cast.method, *msgspec.to_builtins(cast.arguments).values()) for cast in casts]


class AppClient(Client):
    """The real client, with an `App` in place of its transport."""

    def __init__(self, app):
        self.call = app.call
