"""One run: start everything, follow the schedule, let it settle, and judge."""

import collections
import contextlib
import dataclasses
import json
import time
from concurrent.futures import ThreadPoolExecutor

from moorage_rpc.client import Client
from tests.chaos import checker, faults
from tests.chaos.caller import backlog
from tests.chaos.cluster import SERVER, Cluster
from tests.chaos.history import History
from tests.chaos.load import AGENTS, Load, furnish
from tests.integration.programs import cli
from tests.integration.rig import wait

REPLACEMENT_SECONDS = 15
_PATIENCE_SECONDS = 60


@dataclasses.dataclass
class Report:
    history: History = dataclasses.field(default_factory=History)
    faults: list = dataclasses.field(default_factory=list)  # (time, kind, node, seconds)
    replacements: list = dataclasses.field(default_factory=list)  # (kind of fault, seconds)
    breaches: list = dataclasses.field(default_factory=list)


def run(folder, database, steps, seed, command=SERVER):
    """Leaves the daemons' logs and `report.json` in the folder."""
    report = Report()
    with contextlib.ExitStack() as undo:
        undo.callback(_save, report, folder)
        cluster = Cluster(folder, database, command, undo)
        wait(cluster.is_whole, 2 * _PATIENCE_SECONDS)
        with Client.from_config(cluster.config) as client:
            furnish(client)
        threads = undo.enter_context(ThreadPoolExecutor(16))
        load = Load(cluster.broker.url, report.history, seed)
        undo.callback(load.stop.set)
        loading = threads.submit(load.run)
        wait(lambda: cluster.routers_on(AGENTS[-1]) or loading.done(), _PATIENCE_SECONDS)

        Saboteur(cluster, load, report, threads).follow(steps)

        load.is_asking = False
        _settle(cluster)
        state, audit = _inspect(cluster)
        load.stop.set()
        loading.result()
        report.breaches += checker.breaches(report.history, state) + audit
    return report


class Saboteur:
    def __init__(self, cluster, load, report, threads):
        self._cluster, self._load, self._report, self._threads = cluster, load, report, threads
        self._under_way = {}  # by the part that is broken

    def follow(self, steps):
        for step in steps:
            if isinstance(step, faults.Spell):
                self._quiet_spell(step.kind)
            else:
                self._begin(step)
                time.sleep(step.pause)
        self._mend()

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
        if fault.kind in faults.SERVER_FAULTS:
            targets = [(faults.SERVER_FAULTS[fault.kind], None)]
        else:
            nodes = collections.deque(self._cluster.nodes)
            leader = self._cluster.leader() if fault.prefers_leader else None
            nodes.rotate(-(nodes.index(leader) if leader else fault.victim))
            is_cut = fault.kind in (faults.cut_broker_link, faults.cut_database_link)
            targets = [((fault.kind, n) if is_cut else n, n) for n in nodes if n.has_served()]
        for part, node in targets:
            if part not in self._under_way or self._under_way[part].done():
                yield part, node

    @contextlib.contextmanager
    def _inflicted(self, kind, node):
        with kind(self._cluster, node):
            began = time.time()
            try:
                yield
            finally:
                record = began, kind.__name__, node and node.name, time.time() - began
                self._report.faults.append(record)

    def _mend(self):
        for fault in self._under_way.values():
            fault.result()
        wait(self._cluster.is_whole, _PATIENCE_SECONDS)

    def _quiet_spell(self, kind):
        cluster = self._cluster
        self._mend()
        agent = max(AGENTS, key=lambda host: len(cluster.routers_on(host)))
        leader = wait(cluster.leader)
        with self._load.silenced(agent):
            with self._inflicted(kind, leader):
                seconds = self._expect(
                    lambda: cluster.leader() not in (None, leader),
                    REPLACEMENT_SECONDS,
                    f"slow_replacement: {leader.name} after {kind.__name__}",
                )
                self._report.replacements.append((kind.__name__, seconds))
            self._expect(
                lambda: not cluster.routers_on(agent),
                _PATIENCE_SECONDS,
                f"no_failover: the silent {agent} kept its routers",
            )

    def _expect(self, condition, limit, breach):
        began = time.monotonic()
        while not condition() and time.monotonic() - began < _PATIENCE_SECONDS:
            time.sleep(0.1)
        if (seconds := time.monotonic() - began) > limit:
            self._report.breaches.append(f"{breach}: {seconds:.1f} s")
        return seconds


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
