"""A zone that is drained and evacuated in turns, while its compute agents and hosts fail."""

import contextlib
import dataclasses
import json
import random
import time

import oslo_messaging

from moorage_rpc.exceptions import OutcomeUnknown
from tests import harness
from tests.chaos import moves
from tests.chaos.cluster import AGENT_TIMEOUT_SECONDS
from tests.chaos.history import Arrival, Silence

HOSTS = [f"hypervisor-{number}" for number in range(5)]
INSTANCES = [f"kept-{number}" for number in range(7)]

_ZONE, _SIZE_MB = "kept", 1024
_LONGEST_RESTART_SECONDS = 3  # of an agent; under the down time


def furnish(client, history):
    client.update_inventory(
        hosts=[harness.host(name, memory_mb=moves.HOST_MB) for name in HOSTS],
        aggregates=[{"name": _ZONE, "hosts": HOSTS, "metadata": {"availability_zone": _ZONE}}],
    )
    for uuid in INSTANCES:
        spec = harness.request(ids=[uuid], memory_mb=_SIZE_MB)["request_spec"]
        [place] = client.select_destinations(spec | {"availability_zone": _ZONE})
        history.arrivals.append(Arrival(None, uuid, place["host"], _SIZE_MB))


@dataclasses.dataclass
class Machine:
    """The truth about one host."""

    has_hung: bool = False  # its agent is silent, and its instances run until it is fenced
    fences_before: int = 0  # how often it had been fenced when it hung
    agent_away_until: float = 0.0
    leftovers: set = dataclasses.field(default_factory=set)  # evacuated, and not yet forgotten

    @property
    def is_silent(self):
        return self.has_hung or time.monotonic() < self.agent_away_until


class Hypervisors:
    """The machines, and an operator who drains one or waits for its evacuation, and enables it."""

    def __init__(self, history, seed, fence_log):
        self.history, self._random, self._fence_log = history, random.Random(seed), fence_log
        self.machines = {name: Machine() for name in HOSTS}
        self.is_asking, self._is_busy = True, True
        self._reported_at = dict.fromkeys(HOSTS, 0)
        self._jobs = [*map(self._keep_reporting, HOSTS), self._operate()]

    def is_done(self):
        return not self._is_busy

    def due_calls(self):
        return filter(None, (next(job, None) for job in self._jobs))

    def fences(self, host):
        contexts = self._fence_log.read_text().splitlines() if self._fence_log.exists() else []
        return sum(json.loads(each)[0]["agent"]["host"] == host for each in contexts if each)

    def note_harm(self, text):
        self.history.harms.append(text)

    def _on(self, host):
        return [uuid for uuid, each in self.history.running().items() if each.host == host]

    def _keep_reporting(self, host):
        while self._is_busy:
            made_at, here = time.monotonic(), self._on(host)
            if not self.machines[host].has_hung:
                use = {"instances": here, "memory_mb_used": _SIZE_MB * len(here)}
                record = harness.host(host, memory_mb=moves.HOST_MB, **use)
                yield from moves.call("update_inventory", hosts=[record])
                self._reported_at[host] = made_at
            yield from moves.pause(1.5)

    def _operate(self):
        for is_death in (each % 2 for each in range(10**6)):
            ended_at = time.monotonic()  # an older report could seem to end the next move
            while min(self._reported_at.values()) < ended_at:
                yield None
            if not self.is_asking:
                break
            host = max(HOSTS, key=lambda name: (len(self._on(name)), self._random.random()))
            yield from self._lose(host) if is_death else self._drain(host)
            yield from moves.call("update_host", host=host, disabled=False)
        for host, machine in self.machines.items():
            if self.fences(host) != machine.fences_before:
                self.note_harm(f"{host} was fenced while it lived")
        self._is_busy = False

    def _drain(self, host):
        plan = yield from moves.call("drain_hosts", hosts=[host])
        yield from self._restart_an_agent(host)
        yield from self._until("plan.end", lambda event: event["plan_id"] == plan["plan_id"])

    def _lose(self, host):
        machine, uuids = self.machines[host], self._on(host)
        if self.fences(host) != machine.fences_before:
            self.note_harm(f"{host} was fenced while it lived")
        machine.has_hung, machine.fences_before = True, self.fences(host)
        self.history.silences.append(silence := Silence(host, time.time()))
        while self.fences(host) == machine.fences_before:
            yield from moves.pause(0.2)
        yield from self._restart_an_agent(self._random.choice(HOSTS))
        for uuid in uuids:
            while self.history.running()[uuid].host == host:
                yield None
            move_id = self.history.running()[uuid].move_id
            yield from self._until(moves.ENDINGS, lambda e, own=move_id: e["move_id"] == own)
        machine.has_hung, silence.end = False, time.time()
        while machine.leftovers:
            yield None
        machine.fences_before = self.fences(host)

    def _restart_an_agent(self, host):
        yield from moves.pause(self._random.uniform(0, 0.5))
        seconds = self._random.uniform(0, _LONGEST_RESTART_SECONDS)
        self.machines[host].agent_away_until = time.monotonic() + seconds

    def _until(self, types, is_meant):
        while not any(
            each["event_type"].startswith(types) and is_meant(each["payload"])
            for each in self.history.notifications[::-1]
        ):
            yield from moves.pause(0.3)


class Agent(moves.ComputeAgent):
    """One machine's agent. While it is silent, it loses its calls."""

    def __init__(self, zone, host, seed):
        super().__init__(zone.history, seed)
        self._zone, self._host, self._machine = zone, host, zone.machines[host]

    @oslo_messaging.expected_exceptions(RuntimeError, OutcomeUnknown)
    def migrate_instance(self, context, instance, target):
        with self._unless_silent():
            self.move(instance, target)

    @oslo_messaging.expected_exceptions(RuntimeError, OutcomeUnknown)
    def evacuate_instance(self, context, instance):
        with self._unless_silent():
            self.move(instance, self._host)

    @oslo_messaging.expected_exceptions(OutcomeUnknown)
    def forget_instance(self, context, instance_uuid):
        with self._unless_silent():
            if self._zone.history.running()[instance_uuid].host == self._host:
                self._zone.note_harm(
                    f"{self._host} was told to forget {instance_uuid}, which it runs"
                )
            self._machine.leftovers.discard(instance_uuid)

    def arrive(self, arrival):
        zone, source = self._zone, self._zone.history.running()[arrival.uuid].host
        if zone.machines[arrival.host].leftovers:
            zone.note_harm(f"{arrival.host} got {arrival.uuid} before it had forgotten the others")
        if arrival.host == self._host:  # an evacuation
            machine = zone.machines[source]
            if not (machine.has_hung and zone.fences(source) > machine.fences_before):
                zone.note_harm(f"{arrival.uuid} was rebuilt while it ran on {source}")
            machine.leftovers.add(arrival.uuid)
        elif source != self._host:
            zone.note_harm(f"{self._host} was told to move {arrival.uuid}, which runs on {source}")
        super().arrive(arrival)

    @contextlib.contextmanager
    def _unless_silent(self):
        self._lose_call_if_silent()
        yield
        self._lose_call_if_silent()

    def _lose_call_if_silent(self):
        if self._machine.is_silent:
            time.sleep(AGENT_TIMEOUT_SECONDS + 1)
            raise OutcomeUnknown("the agent was killed")
