"""What was asked, what was answered and what was announced. Times are the machine's."""

import dataclasses
import datetime
import math
import time

ACKNOWLEDGED = "acknowledged"  # a daemon replied with a result
REFUSED = "refused"  # a daemon replied with an error
QUEUED = "queued"  # the broker confirmed it and no reply came, as for any cast; it must be applied
UNKNOWN = "unknown"  # not even the broker confirmed it; it may be applied, once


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


@dataclasses.dataclass
class History:
    requests: dict = dataclasses.field(default_factory=dict)
    notifications: list = dataclasses.field(default_factory=list)  # as they came, repeats too
    silences: list = dataclasses.field(default_factory=list)

    def asked(self, method):
        return [request for request in self.requests.values() if request.method == method]

    def by_subject(self, method):
        return {name: request for request in self.asked(method) for name in request.subjects}

    def events(self, *prefixes):
        """Payloads with their `type` and time `at`, without repeats, in the order of commits."""
        events = {
            each["payload"]["event_id"]: each["payload"]
            | {"type": each["event_type"], "at": _seconds(each["timestamp"])}
            for each in self.notifications
            if each["event_type"].startswith(prefixes)
        }
        return sorted(events.values(), key=lambda event: event["sequence"])


def _seconds(timestamp):
    return datetime.datetime.fromisoformat(f"{timestamp}Z").timestamp()
