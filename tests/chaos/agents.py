"""The agents' heartbeats, and the deaths and short silences that the run gives L3 agents."""

import contextlib
import random
import time

from moorage_rpc.rabbit.link import ERRORS
from tests.chaos.caller import Sender
from tests.chaos.history import Silence

AGENTS = [f"network-{number}" for number in range(5)]

_BEAT_SECONDS = 0.5
_EXPIRING = AGENTS[::2]  # their heartbeats expire, as those that are calls do
_PATIENCE_SECONDS = 180
_LONGEST_FLAP_SECONDS = 4  # under the down time


class Agents:
    """At most one is dead and one flaps, so the brake never holds, and each router has a place."""

    def __init__(self, cluster, history, seed, stop):
        self._cluster, self._history, self._stop = cluster, history, stop
        self._random, self._silent = random.Random(seed), {}

    def report(self, host, agent_type="L3 agent", machine=None, **configurations):
        """Each agent has a connection of its own, so one can lose its node while others do not."""
        state = {"host": host, "agent_type": agent_type, "configurations": configurations}
        expiry = {"expiration": "2000"} if host in _EXPIRING else {}
        while not self._stop.wait(_BEAT_SECONDS):
            with contextlib.suppress(*ERRORS), Sender(self._cluster.broker.url) as sender:
                while not self._stop.is_set():
                    if host not in self._silent and not (machine and machine.is_silent):
                        sender.publish("report_state", {"agent_state": state}, **expiry)
                    sender.link.receive(_BEAT_SECONDS)

    def keep_dying(self, calm):
        while not calm.wait(self._random.uniform(0.5, 2)):
            self.die()

    def keep_flapping(self, calm):
        while not calm.wait(self._random.uniform(2, 6)):
            with self._silenced(self._random.choice(AGENTS)) as silence:
                if silence:
                    time.sleep(self._random.uniform(1, _LONGEST_FLAP_SECONDS))

    def die(self):
        """Silences the fullest agent until its routers are gone. Says whether there was one."""
        routers_on = self._cluster.routers_on
        host = max(set(AGENTS) - self._silent.keys(), key=lambda host: len(routers_on(host) or ()))
        with self._silenced(host) as silence:
            if not (silence and routers_on(host)):
                return False
            silence.is_death, deadline = True, time.monotonic() + _PATIENCE_SECONDS
            while (
                not (silence.has_lost_all or self._stop.wait(0.3)) and time.monotonic() < deadline
            ):
                silence.has_lost_all = routers_on(host) == []
        return True

    @contextlib.contextmanager
    def _silenced(self, host):
        """Gives None if the agent is silent already."""
        silence = Silence(host, time.time())
        if self._silent.setdefault(host, silence) is not silence:
            yield None
            return
        self._history.silences.append(silence)
        try:
            yield silence
        finally:
            del self._silent[host]
            silence.end = time.time()
