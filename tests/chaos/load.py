"""The mixed load, and the small cloud that it keeps nearly full."""

import contextlib
import random
import time

from moorage_rpc.rabbit.link import ERRORS
from tests import harness
from tests.chaos.caller import Caller
from tests.chaos.history import ACKNOWLEDGED, QUEUED, Request
from tests.integration import rig

HOSTS = [f"compute-{number}" for number in range(6)]
GROUPS = {f"{policy}-{n}": policy for policy in ("affinity", "anti-affinity") for n in range(2)}
SLOTS, INSTANCE_MB, SERVER_MB = 4, 1024, 1  # servers fit in what the slots leave over
UNDOING = {
    "select_destinations": "release_instances",
    "create_routers": "delete_router",
    "apply_server": "delete_server",
}

_REQUEST_SECONDS = 0.06
_ZONE = {"availability_zone": "nova"}  # the default one, which leaves out the hosts of `moves`
_ZONES = 300  # each has one host with no memory, only to make a report of capacity long
_KEPT = {"select_destinations": 13, "create_routers": 30, "apply_server": 10}
_CAST_SHARE = 0.25


def furnish(client):
    memory_mb = SLOTS * INSTANCE_MB + INSTANCE_MB // 2
    zones = [f"zone-{number}" for number in range(_ZONES)]
    client.update_inventory(
        hosts=[harness.host(name, memory_mb=memory_mb) for name in HOSTS]
        + [harness.host(zone, memory_mb=0) for zone in zones],
        aggregates=[{"name": z, "hosts": [z], "metadata": {"availability_zone": z}} for z in zones],
        server_groups=[rig.group(policy) | {"uuid": name} for name, policy in GROUPS.items()],
    )
    client.create_network({"name": "net", "subnets": [{"name": "net", "cidr": "10.0.0.0/22"}]})


class Load:
    """Several daemons promise no order, so a thing is removed only once it is known to exist."""

    def __init__(self, url, history, movers, seed, stop):
        self._url, self._history, self._random = url, history, random.Random(seed)
        self._made = {method: [] for method in UNDOING}
        self._announced, self._read = set(), 0
        self.is_asking, self._movers, self._stop = True, movers, stop

    def run(self):
        while not self._stop.wait(0.2):
            with contextlib.suppress(*ERRORS), Caller(self._url, self._history) as caller:
                self._drive(caller)

    def _drive(self, caller):
        ask_at = 0
        while not self._stop.is_set():
            if (now := time.monotonic()) >= ask_at and self.is_asking:
                ask_at = now + _REQUEST_SECONDS
                caller.send(*self._next(), wants_reply=self._random.random() > _CAST_SHARE)
            for call in (each for mover in self._movers for each in mover.due_calls()):
                caller.send(*call, wants_reply=True)
            caller.link.receive(0.02)

    def _next(self):
        [method] = self._random.choices(list(UNDOING), weights=(6, 2, 1))
        standing = self._standing(method)
        if len(standing) > self._random.uniform(0.7, 1.3) * _KEPT[method]:
            made = self._random.choice(standing)
            self._made[method].remove(made)
            return _removal(made)
        request, arguments = self._creation(method)
        self._made[method].append(request)
        return request, arguments

    def _standing(self, method):
        news = self._history.notifications[self._read :]
        self._read += len(news)
        for each in (each for each in news if not each["event_type"].endswith(".error")):
            self._announced |= {each["payload"]["request_id"], each["payload"].get("name")}
        return [
            made
            for made in self._made[method]
            if made.outcome == ACKNOWLEDGED
            or (made.outcome == QUEUED and {made.id, made.subjects[0]} & self._announced)
        ]

    def _creation(self, method):
        request = Request(rig.new_id(), method, [rig.new_id()])
        if method == "create_routers":
            router = {"id": request.subjects[0], "ha": self._random.random() < 0.2}
            return request, {"routers": [router | {"project_id": "p"}]}
        if method == "apply_server":
            flavor = {"vcpus": 1, "memory_mb": SERVER_MB, "root_gb": 1}
            server = {"flavor": flavor, "image": "cirros", "networks": [{"network": "net"}]}
            return request, {"server": server | _ZONE | {"name": request.subjects[0]}}
        request.subjects += [rig.new_id() for _ in range(self._random.randrange(3))]
        request.group = self._random.choice([None, None, None, *GROUPS])
        hints = {"group": request.group} if request.group else {}
        given = harness.request(ids=request.subjects, memory_mb=INSTANCE_MB, scheduler_hints=hints)
        given["request_spec"] |= _ZONE
        return request, given


def _removal(made):
    arguments = {
        "select_destinations": {"instance_uuids": made.subjects},
        "create_routers": {"router_id": made.subjects[0]},
        "apply_server": {"name": made.subjects[0]},
    }
    return Request(rig.new_id(), UNDOING[made.method], made.subjects), arguments[made.method]
