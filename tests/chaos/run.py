"""One run: start everything, follow the schedule, let it settle, and judge."""

import collections
import contextlib
import dataclasses
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from moorage.agents.records import COMPUTE
from moorage_rpc.client import Client
from tests.chaos import checker, faults, hypervisors, moves
from tests.chaos.agents import AGENTS, Agents
from tests.chaos.caller import backlog
from tests.chaos.cluster import FENCE_LOG, LOCK_WATCH_SECONDS, SERVER, Cluster
from tests.chaos.history import ABSENCE, OUTAGE, History, Trouble
from tests.chaos.load import Load, furnish
from tests.integration.programs import cli
from tests.integration.rig import wait

REPLACEMENT_SECONDS = 15
_PATIENCE_SECONDS = 60
_MOVES = {"moves": True}


@dataclasses.dataclass
class Report:
    history: History = dataclasses.field(default_factory=History)
    replacements: list = dataclasses.field(default_factory=list)  # (kind of fault, seconds)
    breaches: list = dataclasses.field(default_factory=list)


def run(folder, database, steps, seed, is_clustered=False, command=SERVER):
    """Leaves the daemons' logs and `report.json` in the folder."""
    report = Report()
    with contextlib.ExitStack() as undo:
        undo.callback(_save, report, folder)
        cluster = Cluster(folder, database, is_clustered, command, undo)
        wait(cluster.is_whole, 2 * _PATIENCE_SECONDS)
        zone = hypervisors.Hypervisors(report.history, seed, folder / FENCE_LOG)
        served = dict.fromkeys(moves.AGENT_HOSTS, moves.ComputeAgent(report.history, seed))
        served |= {host: hypervisors.Agent(zone, host, f"{seed}{host}") for host in zone.machines}
        undo.enter_context(moves.serving(cluster.broker.url, served))
        with Client.from_config(cluster.config) as client:
            furnish(client)
            moves.furnish(client, report.history)
            hypervisors.furnish(client, report.history)
            for host in served:  # before any move, which would else be the caller's
                client.report_state({"host": host, "agent_type": COMPUTE, "configurations": _MOVES})
        threads, stop = undo.enter_context(ThreadPoolExecutor(40)), threading.Event()
        mover = moves.Mover(report.history, seed)
        load = Load(cluster.broker.url, report.history, [mover, zone], seed, stop)
        agents = Agents(cluster, report.history, seed, stop)
        saboteur = Saboteur(cluster, agents, report, threads)
        undo.callback(stop.set)
        undo.callback(saboteur.calm.set)
        clients = [threads.submit(load.run), *(threads.submit(agents.report, a) for a in AGENTS)]
        for host in served:
            machine = zone.machines.get(host)
            clients.append(threads.submit(agents.report, host, COMPUTE, machine, **_MOVES))
        wait(lambda: all(map(cluster.routers_on, AGENTS)) or clients[0].done(), _PATIENCE_SECONDS)

        saboteur.follow(steps)

        load.is_asking = mover.is_asking = zone.is_asking = False
        try:
            wait(
                lambda: (mover.is_done() and zone.is_done()) or clients[0].done(),
                3 * _PATIENCE_SECONDS,
            )
            _settle(cluster)
        except AssertionError as error:  # the checker says what is left
            report.breaches.append(f"unsettled: {error}")
        state, audit = _inspect(cluster)
        stop.set()
        for client in clients:
            client.result()
        report.breaches += checker.breaches(report.history, state) + audit
    return report


class Saboteur:
    def __init__(self, cluster, agents, report, threads):
        self._cluster, self._agents, self._report, self._threads = cluster, agents, report, threads
        self._under_way = {}  # by the part that is broken
        self._silencers, self.calm = [], threading.Event()

    def follow(self, steps):
        for step in steps:
            if isinstance(step, faults.Spell):
                self._quiet_spell(step.kind)
            else:
                self._let_agents_fail()
                self._begin(step)
                time.sleep(step.pause)
        self._mend()

    def _let_agents_fail(self):
        if not self._silencers:
            self.calm.clear()
            jobs = self._agents.keep_dying, self._agents.keep_flapping
            self._silencers = [self._threads.submit(job, self.calm) for job in jobs]

    def _begin(self, fault):
        """Waits, if every part that the fault could break is broken already."""
        part, node = wait(lambda: next(self._targets(fault), None), 2 * _PATIENCE_SECONDS)

        def suffer():
            with self._inflicted(fault.kind, node):
                time.sleep(fault.seconds)

        if earlier := self._under_way.get(part):
            earlier.result()
        self._under_way[part] = self._threads.submit(suffer)

    def _targets(self, fault):
        nodes = collections.deque(self._cluster.nodes)
        leader = self._cluster.leader() if fault.prefers_leader else None
        nodes.rotate(-(nodes.index(leader) if leader else fault.victim))
        name = faults.KINDS[fault.kind].part
        for node in (each for each in nodes if each.has_served()):
            part = node.name + name if name.startswith(".") else name
            if part not in self._under_way or self._under_way[part].done():
                yield part, node

    @contextlib.contextmanager
    def _inflicted(self, kind, node):
        troubles = self._report.history.troubles
        troubles.append(
            trouble := Trouble(kind.__name__, faults.KINDS[kind].effect, node.name, time.time())
        )
        with kind(self._cluster, node):
            if kind is faults.freeze_in_transaction:  # it may take many tries to find its moment
                trouble.start = time.time() - LOCK_WATCH_SECONDS
            if kind in faults.NODE_LOSSES:  # its queues elect another leader, or are made anew
                troubles.append(Trouble("", OUTAGE, None, trouble.start, time.time()))
            yield
        if kind in (faults.kill, faults.freeze_then_kill):
            wait(node.has_served, 2 * _PATIENCE_SECONDS)
        trouble.end = time.time()

    def _mend(self):
        self.calm.set()
        for each in [*self._under_way.values(), *self._silencers]:
            each.result()
        self._silencers = []
        wait(self._cluster.is_whole, _PATIENCE_SECONDS)

    def _quiet_spell(self, kind):
        self._mend()
        leader = wait(self._cluster.leader)
        with self._inflicted(kind, leader):
            death = self._threads.submit(wait, self._agents.die)
            if faults.KINDS[kind].effect == ABSENCE:
                self._time_replacement(leader, kind.__name__)
            death.result()

    def _time_replacement(self, leader, kind):
        began = time.monotonic()
        while self._cluster.leader() in (None, leader):
            if time.monotonic() - began > _PATIENCE_SECONDS:
                break
            time.sleep(0.1)
        self._report.replacements.append((kind, seconds := time.monotonic() - began))
        if seconds > REPLACEMENT_SECONDS:
            self._report.breaches.append(
                f"slow_replacement: {leader.name} after {kind}: {seconds:.1f} s"
            )


def _settle(cluster):
    """The broker does not count what a daemon has in hand, so the calm must last a while."""

    def stays_calm():
        for _ in range(8):
            if cluster.has_work() or backlog(cluster.broker.url):
                return False
            time.sleep(0.25)
        return True

    wait(stays_calm, _PATIENCE_SECONDS)


def _inspect(cluster):
    with Client.from_config(cluster.config) as client:
        state = checker.State(
            *(getattr(client, f"list_{name}")() for name in checker.State._fields)
        )
        # Each daemon audits its own cache, and the broker picks which one is asked.
        audit = sorted({f"audit: {breach}" for _ in range(12) for breach in client.audit()})
    offline = cli("--config-file", cluster.config, "audit")
    if offline.returncode:
        audit.append(f"audit: {offline.stdout}{offline.stderr}")
    return state, audit


def _save(report, folder):
    (folder / "report.json").write_text(json.dumps(dataclasses.asdict(report)))
