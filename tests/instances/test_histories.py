"""Random histories against hosts that really run the instances, and report them late."""

import contextlib
import random
from collections import Counter

import pytest

from moorage_rpc.exceptions import Conflict
from tests.harness import host
from tests.instances.rig import aggregates, confirm, load, move, place, revert, show

HOSTS = {
    name: {"memory_mb": 8192, "resources": {"VGPU": 2} if name in "ad" else {}} for name in "abcde"
}
RACKS = {"left": "abc", "right": "de"}
APART = {"uuid": "g", "policy": "anti-affinity", "rules": {"scope": "rack"}}


class History:
    def __init__(self, make_app, seed):
        self.make_app, self.random, self.app = make_app, random.Random(seed), make_app()
        self.runs, self.members, self.placed = {}, set(), 0  # by uuid: host, MB and GPUs
        self.snapshots = {}  # reports that are on their way
        records = [host(name, **fields) for name, fields in HOSTS.items()]
        load(self.app, *records, aggregates=aggregates("rack", **RACKS), server_groups=[APART])

    def flavor(self):
        gpus = self.random.choice([0, 0, 1])
        return self.random.choice([1024, 2048, 4096]), {"resources:VGPU": str(gpus)}

    def some(self):
        return self.random.sample(sorted(self.runs), min(1, len(self.runs)))

    def adopt(self, uuid):
        shown = show(self.app, uuid)
        self.runs[uuid] = shown["host"], shown["memory_mb"], shown["resources"].get("VGPU", 0)

    def place(self):
        self.placed += 1
        uuid, (memory_mb, specs) = f"vm-{self.placed}", self.flavor()
        hints = self.random.choice([{}, {}, {"group": "g"}])
        place(self.app, uuid, specs, memory_mb=memory_mb, scheduler_hints=hints)
        self.adopt(uuid)
        self.members |= {uuid} if hints else set()

    def begin(self):
        memory_mb, specs = self.flavor()
        flavor = self.random.choice([None, {"memory_mb": memory_mb, "extra_specs": specs}])
        for uuid in self.some():
            move(self.app, uuid, flavor=flavor)

    def end(self):
        for each in self.app.call("list_instances", state="moving")[:1]:
            self.deliver_all()  # so that no report is older than a whole move
            self.random.choice([confirm, revert])(self.app, each["uuid"])
            self.adopt(each["uuid"])

    def release(self):
        for uuid in self.some():
            self.app.call("release_instances", instance_uuids=[uuid])
            del self.runs[uuid]

    def report(self):
        name = self.random.choice(sorted(HOSTS))
        if earlier := self.snapshots.pop(name, None):
            load(self.app, earlier)
        here = {uuid: run for uuid, run in self.runs.items() if run[0] == name}
        use = {"memory_mb_used": sum(run[1] for run in here.values())}
        use["resources_used"] = {"VGPU": sum(run[2] for run in here.values())}
        stated = self.random.choice([use, {}])
        self.snapshots[name] = host(name, instances=list(here), **HOSTS[name], **stated)

    def deliver_all(self):
        load(self.app, *self.snapshots.values())
        self.snapshots = {}

    def restart(self):
        before = self.app.call("list_hosts"), self.app.call("list_instances")
        self.app.store.close()
        self.app = self.make_app()
        assert (self.app.call("list_hosts"), self.app.call("list_instances")) == before

    def check(self):
        assert self.app.call("audit") == []
        listed = self.app.call("list_instances")
        assert [(e["uuid"], e["host"]) for e in listed] == sorted(
            (u, r[0]) for u, r in self.runs.items()
        )
        for record in self.app.call("list_hosts"):
            here = [run for run in self.runs.values() if run[0] == record["host"]]
            memory_mb, gpus = sum(run[1] for run in here), sum(run[2] for run in here)
            assert memory_mb <= min(record["memory_mb"], record["memory_mb_used"])
            assert gpus <= min(
                record["resources"].get("VGPU", 0), record["resources_used"].get("VGPU", 0)
            )
        racks = Counter(self.runs[u][0] in RACKS["left"] for u in self.members & self.runs.keys())
        assert max(racks.values(), default=0) <= 1


@pytest.mark.parametrize("seed", range(12))
def test_no_host_is_overfilled_and_no_instance_is_lost_or_doubled(make_app, seed):
    history = History(make_app, seed)
    steps = {"place": 6, "begin": 6, "end": 5, "report": 8, "release": 2, "restart": 0.5}
    for name in history.random.choices(list(steps), list(steps.values()), k=120):
        with contextlib.suppress(Conflict):
            getattr(history, name)()
        history.check()
    assert history.app.events("instance.move.end")
