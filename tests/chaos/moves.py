"""A zone whose instances keep moving: its hosts' reports, its compute agents and its caller."""

import contextlib
import random
import threading
import time

import oslo_messaging
from oslo_config import cfg

from moorage_rpc.targets import COMPUTE_AGENT_TOPIC, EXCHANGE
from moorage_rpc.transport import get_rpc_transport
from tests import harness
from tests.chaos.cluster import AGENT_TIMEOUT_SECONDS
from tests.chaos.history import REFUSED, Arrival, Request
from tests.integration import rig

AGENT_HOSTS = ["with-agent-0", "with-agent-1"]
HOSTS = [*AGENT_HOSTS, "without-agent-0", "without-agent-1"]
HOST_MB = 3072
APART = ["apart-0", "apart-1"]  # an anti-affinity group
INSTANCES = [*APART, *(f"mover-{number}" for number in range(6))]
ENDINGS = "instance.move.end", "instance.move.error"

_ZONE = "moving"
_SIZES_MB = 512, 1024, 1536
_REPORT_SECONDS, _RESEND_SECONDS = 1.5, 3
_RESIZE_SHARE, _FAILURE_SHARE, _LATE_SHARE = 0.4, 0.25, 0.2


def furnish(client, history):
    client.update_inventory(
        hosts=[harness.host(name, memory_mb=HOST_MB) for name in HOSTS],
        aggregates=[{"name": _ZONE, "hosts": HOSTS, "metadata": {"availability_zone": _ZONE}}],
        server_groups=[{"uuid": "apart", "policy": "anti-affinity", "members": APART}],
    )
    for uuid in INSTANCES:
        spec = harness.request(ids=[uuid], memory_mb=_SIZES_MB[1])["request_spec"]
        [place] = client.select_destinations(spec | {"availability_zone": _ZONE})
        history.arrivals.append(Arrival(None, uuid, place["host"], _SIZES_MB[1]))


class ComputeAgent:
    """Fails some moves, and answers some too late. A repeated call joins the first."""

    def __init__(self, history, seed):
        self._history, self._random = history, random.Random(seed)
        self._first_calls = {}  # by move: an event that is set when the call has ended

    @oslo_messaging.expected_exceptions(RuntimeError)
    def migrate_instance(self, context, instance, target):
        self.move(instance, target)

    def arrive(self, arrival):
        self._history.arrivals.append(arrival)

    def move(self, instance, target):
        move_id, done = instance["move_id"], threading.Event()
        self._history.agent_calls.append(move_id)
        if self._first_calls.setdefault(move_id, done) is done:
            self._take_time()
            if self._random.random() > _FAILURE_SHARE:
                size = instance["flavor"]["memory_mb"]
                self.arrive(Arrival(move_id, instance["uuid"], target, size))
            self._take_time()
            done.set()
        self._first_calls[move_id].wait()
        if move_id not in self._history.moves_made():
            raise RuntimeError("the migration has failed")

    def _take_time(self):
        is_late = self._random.random() < _LATE_SHARE / 2
        time.sleep(AGENT_TIMEOUT_SECONDS + 1 if is_late else self._random.uniform(0, 0.3))


@contextlib.contextmanager
def serving(url, agents):
    """Runs a stock RPC server for each agent, given by its host."""
    conf = cfg.ConfigOpts()
    conf([], default_config_files=[])
    oslo_messaging.TransportURL.parse(conf, url)  # registers the option
    conf.set_override("transport_url", url)
    with contextlib.ExitStack() as undo:
        transport = get_rpc_transport(conf)
        undo.callback(transport.cleanup)
        for host, agent in agents.items():
            target = oslo_messaging.Target(EXCHANGE, COMPUTE_AGENT_TOPIC, server=host)
            server = oslo_messaging.get_rpc_server(transport, target, [agent], "threading")
            undo.enter_context(rig.running(server))
        yield


class Mover:
    """Reports for the hosts, asks for moves, and carries out those that no agent does.

    Each host and each instance has a generator, which yields a call to send, or None to wait.
    """

    def __init__(self, history, seed):
        self._history, self._random = history, random.Random(seed)
        self.is_asking, self._busy = True, set(INSTANCES)
        self._reported_at = dict.fromkeys(HOSTS, 0)  # when the last answered report was made
        self._ended, self._read = set(), 0
        self._jobs = [*map(self._keep_reporting, HOSTS), *map(self._keep_moving, INSTANCES)]

    def is_done(self):
        return not self._busy

    def due_calls(self):
        news = self._history.notifications[self._read :]
        self._read += len(news)
        self._ended |= {n["payload"]["move_id"] for n in news if n["event_type"] in ENDINGS}
        return filter(None, (next(job, None) for job in self._jobs))

    def _keep_reporting(self, host):
        while self._busy:
            made_at = time.monotonic()
            here = {u: a.memory_mb for u, a in self._history.running().items() if a.host == host}
            use = {"instances": list(here), "memory_mb_used": sum(here.values())}
            record = harness.host(host, memory_mb=HOST_MB, **use)
            yield from call("update_inventory", hosts=[record])
            self._reported_at[host] = made_at
            yield from pause(_REPORT_SECONDS)

    def _keep_moving(self, uuid):
        """Waits for fresh reports after a move. An older one could seem to end the next move."""
        while True:
            ended_at = time.monotonic()
            while min(self._reported_at.values()) < ended_at:
                yield None
            if not self.is_asking:
                break
            yield from pause(self._random.uniform(0, 2))
            yield from self._move(self._history.running()[uuid])
        self._busy.remove(uuid)

    def _move(self, old):
        size, flavor = old.memory_mb, None
        if self._random.random() < _RESIZE_SHARE:
            size = self._random.choice([each for each in _SIZES_MB if each != size])
            flavor = {"memory_mb": size}
        move = yield from call("move_instance", instance_uuid=old.uuid, flavor=flavor)
        if move and old.host not in AGENT_HOSTS:
            yield from self._carry_out(old, Arrival(move["move_id"], old.uuid, move["host"], size))
        while move and move["move_id"] not in self._ended:
            yield None

    def _carry_out(self, old, new):
        """Ends the move by one call or two, or leaves that to the hosts' reports."""
        yield from pause(self._random.uniform(0, 2))
        has_failed = self._random.random() < _FAILURE_SHARE
        if not has_failed:
            self._history.arrivals.append(new)
        needs_call = has_failed or new.host == old.host
        for _ in range(self._random.randint(int(needs_call), 2)):
            method = "revert_move" if has_failed else "confirm_move"
            yield from call(method, instance_uuid=old.uuid, move_id=new.move_id)


def call(method, **arguments):
    """Sends one message again and again until it is answered. Returns None for an error."""
    request = Request(rig.new_id(), method, [])
    while not request.answers:
        resend_at = time.monotonic() + _RESEND_SECONDS
        yield request, arguments
        while not request.answers and time.monotonic() < resend_at:
            yield None
    return None if request.outcome == REFUSED else request.answers[0]


def pause(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        yield None
