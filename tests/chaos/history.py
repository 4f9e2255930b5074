"""What was asked, what was answered and what was announced. Times are the machine's."""

import dataclasses
import datetime
import math
import time

ACKNOWLEDGED = "acknowledged"  # a daemon replied with a result
REFUSED = "refused"  # a daemon replied with an error
QUEUED = "queued"  # the broker confirmed it and no reply came, as for any cast; it must be applied
UNKNOWN = "unknown"  # not even the broker confirmed it; it may be applied, once

CLOCK_STEP_SECONDS = 600  # the database's clock is stepped by multiples of this

# What a fault may cost a failover.
HARMLESS = "harmless"  # nothing
DOUBT = "doubt"  # the count of silence may pause
ABSENCE = "absence"  # the same, and the daemon hears nothing; if all are absent, it is an outage
OUTAGE = "outage"  # the count may begin again


@dataclasses.dataclass
class Request:
    id: str
    method: str
    subjects: list  # the instances, router or server that it makes or removes
    group: str | None = None
    outcome: str = UNKNOWN
    answers: list = dataclasses.field(default_factory=list)  # a redelivery may be answered again
    sent_at: float = dataclasses.field(default_factory=time.time)

    @property
    def is_promised(self):
        return self.outcome in (ACKNOWLEDGED, QUEUED)


@dataclasses.dataclass
class Silence:
    host: str
    start: float
    end: float = math.inf
    is_death: bool = False  # the agent has routers, and stays silent until they are gone
    has_lost_all: bool = False


@dataclasses.dataclass
class Trouble:
    """A fault as it came about."""

    kind: str
    effect: str
    node: str | None
    start: float
    end: float = math.inf


@dataclasses.dataclass
class Arrival:
    """An instance has truly begun to run on a host with this size, whatever moorage believes."""

    move_id: str | None  # None for its first host
    uuid: str
    host: str
    memory_mb: int


@dataclasses.dataclass
class History:
    requests: dict = dataclasses.field(default_factory=dict)
    notifications: list = dataclasses.field(default_factory=list)  # as they came, repeats too
    silences: list = dataclasses.field(default_factory=list)
    troubles: list = dataclasses.field(default_factory=list)
    arrivals: list = dataclasses.field(default_factory=list)
    agent_calls: list = dataclasses.field(default_factory=list)  # the id of each one's move
    harms: list = dataclasses.field(default_factory=list)  # what the hypervisors have suffered

    def running(self):
        """The last arrival of each instance that moves."""
        return {each.uuid: each for each in self.arrivals}

    def moves_made(self):
        return {each.move_id: each for each in self.arrivals if each.move_id}

    def asked(self, method):
        return [request for request in self.requests.values() if request.method == method]

    def by_subject(self, method):
        return {name: request for request in self.asked(method) for name in request.subjects}

    def events(self, *prefixes):
        """Payloads with their `type` and time `at`, without repeats, in the order of commits."""
        events = {
            each["payload"]["event_id"]: each["payload"]
            | {"type": each["event_type"], "at": _time_of(each)}
            for each in reversed(self.notifications)
            if each["event_type"].startswith(prefixes)
        }
        return sorted(events.values(), key=lambda event: event["sequence"])


def _time_of(notification):
    """The timestamp is by the database's clock, so the steps of that are taken out."""
    stamp = datetime.datetime.fromisoformat(f"{notification['timestamp']}Z").timestamp()
    steps = round((stamp - notification["received_at"]) / CLOCK_STEP_SECONDS)
    return stamp - steps * CLOCK_STEP_SECONDS
