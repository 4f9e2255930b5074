"""Random histories, on which the array code must agree with the plain model."""

import json
import random

import pytest

from moorage_rpc.exceptions import HostInUse, InvalidRequest, NoValidHost
from tests.placement.model import FILTERS, WEIGHERS, Model

HOSTS = [f"cmp-{number}" for number in range(8)]
POLICIES = ["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"]
METADATA = {
    "availability_zone": ["east", "west"],
    "tier": ["gold", "gold, silver"],
    "instance_type": ["small", "small,large"],
    "filter_tenant_id": ["red", "red, blue"],
    "ram_allocation_ratio": ["0.7", "1.5", "lots"],
    "cpu_allocation_ratio": ["1", "2.5"],
    "disk_allocation_ratio": ["0.5", "2"],
    "max_instances_per_host": ["2", "20"],
    "max_io_ops_per_host": ["3", "12"],
    "ram_weight_multiplier": ["-2", "3"],
    "cpu_weight_multiplier": ["0", "-1"],
    "soft_affinity_weight_multiplier": ["5"],
}
QUERIES = [
    [">=", "$free_ram_mb", 2048],
    ["or", ["<", "$num_instances", 2], [">=", "$num_instances", 4]],
    ["and", ["<", "$num_instances", 5], [">=", "$free_ram_mb", 0]],
]


class History:
    """Does the same random things to an `App` and to a `Model`."""

    def __init__(self, make_app, seed):
        self.random = random.Random(seed)
        options = self.options()
        self.app, self.model = make_app(filter_scheduler=options), Model(options)
        self.uuids = []
        nodes = [(name, node) for name in HOSTS for node in "ab"[: self.pick(1, 1, 2)]]
        self.both("update_inventory", hosts=[self.host(*key) for key in nodes])
        for _ in range(4):
            self.change_aggregate()
        self.both("update_inventory", server_groups=[self.group(each) for each in POLICIES])

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, chance, choices):
        return {k: self.pick(*each) for k, each in choices.items() if self.random.random() < chance}

    def sample(self, items, count):
        return self.random.sample(items, min(count, len(items)))

    def new_uuids(self, count):
        new = [f"vm-{len(self.uuids) + number}" for number in range(count)]
        self.uuids += new
        return new

    def both(self, method, **arguments):
        self.app.call(method, **arguments)
        getattr(self.model, method)(**arguments)

    def options(self):
        enabled = [f for f in FILTERS if f.startswith("ServerGroup") or self.random.random() < 0.5]
        self.random.shuffle(enabled)
        multipliers = {name: self.pick(-2.0, -1.0, 0.0, 1.0, 1.5) for name in WEIGHERS}
        return {
            "enabled_filters": enabled,
            "max_io_ops_per_host": self.pick(4, 8),
            "max_instances_per_host": self.pick(5, 50),
        } | {
            f"{name}_weight_multiplier": abs(value) if name.startswith("soft") else value
            for name, value in multipliers.items()
        }

    def host(self, name, node):
        ratios = {f"{each}_allocation_ratio": [1.0, 1.3, 2.0] for each in ("cpu", "ram", "disk")}
        return self.some(0.3, ratios) | {
            "host": name,
            "hypervisor_hostname": node,
            "vcpus": self.pick(2, 8, 16),
            "memory_mb": self.pick(4096, 16384),
            "local_gb": self.pick(60, 200),
            "vcpus_used": self.pick(0, 0, 6),
            "memory_mb_used": self.pick(0, 512, 5000),
            "local_gb_used": self.pick(0, 0, 50),
            "host_ip": f"10.0.{self.pick(0, 1)}.{self.pick(0, 7, 255)}",
            "hypervisor_version": self.pick(6002000, 8000000),
            "supported_instances": [[self.pick("x86_64", "aarch64"), "kvm", "hvm"]],
            "stats": {"io_workload": self.pick(0, 0, 3), "failed_builds": self.pick(0, 0, 1)},
            "disabled": self.random.random() < 0.1,
            "instances": self.new_uuids(self.pick(0, 1, 2)),
        }

    def group(self, policy):
        share = self.pick(1, 2) if policy == "anti-affinity" else 1
        members = self.sample(self.uuids, self.pick(0, 1, 2))
        rules = {"max_server_per_host": share}
        return {"uuid": policy, "policy": policy, "members": members, "rules": rules}

    def request(self):
        specs = {
            "capabilities:hypervisor_version": [">= 7000000"],
            "aggregate_instance_extra_specs:tier": ["gold", "silver"],
        }
        flavor = {
            "name": self.pick("small", "large"),
            "vcpus": self.pick(1, 2, 4),
            "memory_mb": self.pick(512, 2048, 4096),
            "root_gb": self.pick(0, 10, 20),
            "ephemeral_gb": self.pick(0, 10),
            "swap": self.pick(0, 512),
            "extra_specs": self.some(0.1, specs),
        }
        hints = {
            "query": [json.dumps(query) for query in QUERIES],
            "build_near_host_ip": ["10.0.1.9"],
            "same_host": [self.sample(self.uuids, 4)],
            "different_host": [self.sample(self.uuids, 4)],
        }
        properties = {
            "ignore_hosts": [self.sample(HOSTS, 2)],
            "force_hosts": [self.sample(HOSTS, 2)],
            "retry": [{"hosts": [[name, "a"] for name in self.sample(HOSTS, 3)]}],
        }
        spec = {
            "instance_type": flavor,
            "instance_properties": {
                "project_id": self.pick("red", "blue"),
                "availability_zone": self.pick(*[None] * 6, "east", "nova"),
            },
            "image": {"properties": self.some(0.2, {"hw_architecture": ["x86_64", "aarch64"]})},
            "instance_uuids": self.new_uuids(self.pick(1, 1, 2, 5)),
        }
        chosen = self.some(0.15, hints) | self.some(0.5, {"group": POLICIES})
        return {
            "request_spec": spec,
            "filter_properties": self.some(0.1, properties) | {"scheduler_hints": chosen},
        }

    def select(self, asked):
        try:
            chosen = self.app.call("select_destinations", **asked)
        except NoValidHost:
            return None
        return [(each["host"], each["nodename"]) for each in chosen]

    def place(self):
        asked = self.request()
        ranking = {(h, n): weight for h, n, weight in self.app.call("explain", **asked)["ranking"]}
        assert ranking == pytest.approx(self.model.ranking(**asked), abs=1e-6), asked
        assert self.select(asked) == self.model.select_destinations(**asked), asked

    def report(self):
        key = self.pick(*HOSTS), self.pick("a", "a", "b")
        record = self.host(*key)
        record["instances"] += [u for u in self.model.claims_on(key) if self.pick(True, False)]
        self.both("update_inventory", hosts=[record])

    def change_aggregate(self):
        name, hosts = self.pick(*"pqrs"), self.sample(HOSTS, self.pick(0, 2, 4))
        aggregate = {"name": name, "hosts": hosts, "metadata": self.some(0.3, METADATA)}
        zone = aggregate["metadata"].get("availability_zone")
        if zone and any(
            each["metadata"].get("availability_zone", zone) != zone and {*each["hosts"]} & {*hosts}
            for each in (self.model.aggregates | {name: aggregate}).values()
        ):
            with pytest.raises(InvalidRequest, match="a host has one zone"):
                self.app.call("update_inventory", aggregates=[aggregate])
        else:
            self.both("update_inventory", aggregates=[aggregate])

    def replace_group(self):
        self.both("update_inventory", server_groups=[self.group(self.pick(*POLICIES))])

    def release(self):
        self.both("release_instances", instance_uuids=self.sample(self.uuids, len(self.uuids) // 2))

    def delete(self):
        for name, _ in self.sample(sorted(self.model.hosts), 1):
            if any(claim.key[0] == name for claim in self.model.claims.values()):
                with pytest.raises(HostInUse):
                    self.app.call("delete_hosts", hosts=[name])
            else:
                self.both("delete_hosts", hosts=[name])

    def run(self, steps):
        changes = self.report, self.change_aggregate, self.replace_group, self.release, self.delete
        for _ in range(steps):
            self.pick(self.report, *changes)()
            self.place()


@pytest.mark.parametrize("seed", range(25))
def test_every_answer_is_the_models(make_app, seed):
    History(make_app, seed).run(steps=25)


@pytest.mark.parametrize("seed", range(100, 115))
def test_the_capacity_is_placed_and_one_more_is_not(make_app, seed):
    history = History(make_app, seed)
    history.run(steps=4)
    for _ in range(8):
        asked = history.request()
        asked["filter_properties"].pop("force_hosts", None)  # nothing limits a forced host
        count = history.app.call("count_capacity", **asked)["count"]

        uuids = asked["request_spec"]["instance_uuids"] = [f"new-{n}" for n in range(count + 1)]
        assert history.select(asked) is None, asked
        uuids.pop()
        if uuids:
            assert len(history.select(asked)) == count, asked
            history.app.call("release_instances", instance_uuids=uuids)
