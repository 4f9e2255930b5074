"""A daemon's router components under random faults, on a clock that counts ticks."""

import collections
import contextlib
import random
import types

import sqlalchemy as sa

from moorage.agents.probes import ConsumerState, Rounds
from moorage.agents.records import L3, AgentState
from moorage.agents.registry import Agents
from moorage.db.database import Head
from moorage.db.store import DatabaseUnavailable, Store
from moorage.failover.pause import Pause
from moorage.networks.ipam import Networks
from moorage.networks.ports import Ports
from moorage.queues.queues import Queues
from moorage.queues.runner import Runner
from moorage.routers.failover import Failover
from moorage.routers.maintenance import Maintenance
from moorage.routers.queries import Routers
from moorage.routers.records import RouterSpec
from moorage.routers.scheduling import Scheduling
from moorage_rpc.exceptions import Conflict

DOWN_TIME = 4
STATES = {host: AgentState(host, L3) for host in "abcd"}
ROUTERS = [*(RouterSpec(f"plain{number}") for number in range(4)), RouterSpec("ha", ha=True)]
# In a backlog messages are late. A thief is a stray consumer that swallows some.
OUTAGES = ["broker", "backlog", "thief", "database", "daemon"]
BINDING_EVENTS = "router.bound", "router.unbound"


class MemoryDatabase:
    """What a `Store` needs of a `Database`."""

    def __init__(self, on_commit):
        self.head_read_at = 0
        self.session = types.SimpleNamespace(answered_at=0.0)
        self.now, self.is_up, self._on_commit = 1000.0, True, on_commit
        self._revision = self._sequence = 0
        self._tables, self._written = collections.defaultdict(dict), None

    def head(self, lock):
        if not self.is_up:
            raise sa.exc.OperationalError("", None, OSError("the database is away"))
        return Head(self._revision, self._sequence, "id", self.now)

    def records(self, table):
        rows = self._tables[table].items()
        return [(key, records.row(record)["record"]) for key, (records, record) in rows]

    def write(self, tx, changes):
        self._written = tx, changes

    def commit(self):
        if self._written:
            (tx, changes), self._written = self._written, None
            self._revision, self._sequence = tx.revision, tx.sequence
            for records, key, _, new in changes:
                self._tables[records.table][key] = records, new
                if new is None:
                    del self._tables[records.table][key]
            self._on_commit(tx)

    def rollback(self, error=None):
        self._written = None

    abandon = disconnect = rollback


class Daemon:
    def __init__(self, conf, database, fence):
        self.store = store = Store(database)
        self.agents = agents = Agents(store, conf)
        self.queues, networks = Queues(store, conf), Networks(store)
        self.routers = routers = Routers(store, conf, agents, networks, Ports(networks))
        self.scheduling = Scheduling(conf, agents, routers)
        self.maintenance = Maintenance(agents, routers, self.queues)
        self.pause = Pause(store)
        self.failover = Failover(conf, agents, routers, self.queues, self.pause, fence)
        self.runner, self.rounds, self.working = Runner(self.queues), Rounds(0), []
        self.listening_since = self.settled_at = database.now
        self._listening = store.listening(self.runner.on_commit)
        self._listening.__enter__()

    def work(self, now):
        """Slow work takes a tick, so that things can happen while a fence runs."""
        while self.working:
            self.working[-1].do_work()
            self.runner.resumable.append(self.working.pop())
        while (at := self.runner.next_turn_at()) is not None and at <= now:
            with self.store.writing() as tx:
                self.working += self.runner.turn(tx, has_time=lambda: False)


class World:
    """One seeded run. It is also the fence, and checks every commit."""

    def __init__(self, conf, seed):
        self.conf, self.random = conf, random.Random(seed)
        self.probes = []  # each with the time at which it expires
        self.database = MemoryDatabase(self._check_commit)
        self.outage, self.outage_ends, self.inbox = None, 0, []
        self.silent_until = dict.fromkeys(STATES, 0)
        self.silence = dict.fromkeys(STATES, 0)  # ticks since the agent last tried to report
        self.was_dead, self.fenced = set(), set()  # both since its last recorded heartbeat
        self.seen = collections.Counter()
        self._start_daemon()
        with self.daemon.store.writing() as tx:
            for state in STATES.values():
                self.daemon.agents.report(tx, state)
            self.daemon.scheduling.create(tx, ROUTERS)

    def run(self):
        for _ in range(16):
            self._upset()
            self._tick()
        self._calm_down()
        return self.seen

    def obstacle(self, stage):
        return None

    def inspect(self, run):
        yield from ()

    def fence(self, run, stage, agent):
        if not (yield lambda: self.random.random() < 0.8):
            raise Conflict("The machine did not switch off")
        self.fenced.add(agent["host"])

    def _start_daemon(self):
        self.daemon = Daemon(self.conf, self.database, self)
        self.probes = []

    def _upset(self):
        now, roll, host = self.database.now, self.random.random(), self.random.choice("abcd")
        if roll < 0.25:  # a short silence is a flap, and a long one a death
            self.silent_until[host] = now + self.random.choice([1, 2, 3, 4, 6, 12])
        elif roll < 0.35 and not self.outage:
            self.outage = self.random.choice(OUTAGES)
            self.outage_ends = now + self.random.randint(1, 5)
            self.seen[self.outage] += 1
        elif roll < 0.5 and self.outage not in ("database", "daemon"):
            self._operate(host)

    def _operate(self, host):
        maintenance, rate = self.daemon.maintenance, self.random.choice([None, 1])
        with self.daemon.store.writing() as tx:
            agent = self.daemon.agents.on_host(L3, host)
            if not agent.admin_state_up or self.random.random() < 0.2:
                maintenance.restore(tx, agent, rate)
            elif self.random.random() < 0.7:
                maintenance.drain(tx, agent, rate)
            else:
                maintenance.rebalance(tx, rate)

    def _tick(self):
        now = self.database.now = self.database.now + 1
        if self.outage and now > self.outage_ends:
            self._end_outage()
        self.database.is_up = self.outage != "database"
        self._send_heartbeats(now)
        if self.outage != "daemon":
            with contextlib.suppress(DatabaseUnavailable):
                self._lead(now)
                self.daemon.work(now)

    def _end_outage(self):
        if self.outage == "daemon":
            self._start_daemon()
        if self.outage in ("broker", "database"):  # it consumes again, on a new connection
            self.daemon.listening_since = self.database.now
        if self.outage == "database":
            self.daemon.rounds, self.probes = Rounds(0), []
        if self.outage in ("broker", "daemon"):  # agents come back one by one
            for host, until in self.silent_until.items():
                late = self.database.now + self.random.randrange(DOWN_TIME)
                self.silent_until[host] = max(until, late)
        self.outage = None

    def _send_heartbeats(self, now):
        for host, until in self.silent_until.items():
            self.silence[host] = self.silence[host] + 1 if now < until else 0
            if self.silence[host] >= DOWN_TIME:
                self.was_dead.add(host)
            is_lost = self.outage in ("broker", "daemon") or (self.outage, host) == ("thief", "a")
            if now >= until and not is_lost:
                self.inbox.append(host)

    def _lead(self, now):
        daemon = self.daemon
        self._probe(now)
        with daemon.store.writing() as tx:
            if self.outage not in ("broker", "backlog"):
                for host in self.inbox:
                    daemon.agents.report(tx, STATES[host])
                    self.fenced.discard(host)
                    if not self.silence[host]:
                        self.was_dead.discard(host)
                arrived = [number for number, expiry in self.probes if now < expiry]
                daemon.rounds.note_applied(now, "daemon", arrived)
                self.inbox, self.probes, daemon.settled_at = [], [], now
            state = ConsumerState(daemon.listening_since, daemon.settled_at)
            daemons = {} if self.outage == "broker" else {"daemon": state}
            proof = daemon.rounds.judge(daemon.agents.proof("heartbeats", 1), now, daemons)
            daemon.agents.declare_deaths(tx, tx.put(daemon.agents.proofs, proof))
            daemon.failover.check(tx, proof)

    def _probe(self, now):
        if self.outage == "broker":
            self.daemon.rounds.note_disconnection(None)
            return
        sent = self.daemon.rounds.begin(now, 2 if self.outage == "thief" else 1)
        probes = [(n, now + 60) for n in sent.lasting] + [(n, now + 2) for n in sent.expiring]
        self.probes += probes[:: sent.consumers]

    def _check_commit(self, tx):
        events = [each for each in tx.messages if getattr(each, "event_type", "") in BINDING_EVENTS]
        for event in events:
            host, reason = event.payload["host"], event.payload["reason"]
            self.seen[reason] += 1
            if (event.event_type, reason) == ("router.unbound", "failover"):
                assert host in self.was_dead, "a router left an agent that kept reporting"
                assert host in self.fenced, "a router left an agent that was not fenced"
        for router in ROUTERS if events else ():
            count = len(self.daemon.routers.bindings.of_router[router.id])
            assert count, "a router lost its last binding"
            assert count == 1 or router.ha, "a plain router has two agents"

    def _calm_down(self):
        """One agent never returns. The others do, and are opened."""
        lost = self.random.choice("abcd")
        self.silent_until = {host: float("inf") if host == lost else 0 for host in STATES}
        self.outage_ends = 0
        self._tick()
        daemon = self.daemon
        with daemon.store.writing() as tx:
            for host in STATES:
                if host != lost:
                    daemon.agents.change(tx, daemon.agents.on_host(L3, host), admin_state_up=True)
            daemon.maintenance.cancel(tx, lost)
        for _ in range(60):
            self._tick()
            if not (daemon.routers.bindings.on_host[lost] or daemon.queues.records.all()):
                return
        raise AssertionError("a router is still on the dead agent, or a task never ends")
