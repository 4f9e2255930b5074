"""Random requests, failures and crashes leave just what the surviving servers declare."""

import contextlib
import random

import pytest

from moorage_rpc.exceptions import Conflict, InvalidRequest
from tests.servers.rig import HOSTS, with_mac

NAMES = ("x", "y", "z")
ITEMS = [
    *({"network": name} for name in ("front", "front", "back", "tiny", "six")),
    *({"network": "front", "fixed_ip": f"10.0.0.{number}"} for number in (2, 3, 4)),
    {"subnet": "front-1"},
    {"port": "mine"},
    with_mac(subnet="front-0"),
    with_mac(subnet="front-1"),
]
FLOATING = {"f1": "203.0.113.2", "f2": "203.0.113.3", None: None}


class Model:
    """Knows which requests were accepted. Each item's tag says which request it came with."""

    def __init__(self, site, seed):
        self.site, self.random = site, random.Random(seed)
        self.requests, self.latest = [], {}

    def apply(self):
        name, number = self.random.choice(NAMES), len(self.requests)
        items = [
            item | {"tag": str(number), "floating_ip": self.random.choice([*FLOATING, *[None] * 6])}
            for item in self.random.choices(ITEMS, k=self.random.randint(1, 3))
        ]
        with contextlib.suppress(Conflict, InvalidRequest):
            self.site.ask(items, name, image=self.random.choice(["one", "one", "two", "broken"]))
            self.requests.append(items)
            self.latest[name] = number

    def delete(self):
        if self.latest:
            name = self.random.choice(sorted(self.latest))
            self.site.call("delete_server", name=name)
            del self.latest[name]

    def step(self):
        for _ in range(self.random.randint(1, 4)):
            self.site.step()

    def fail(self):
        self.site.compute.failing_builds = self.random.randint(0, 3)
        self.site.compute.unreachable = set(self.random.sample(HOSTS, self.random.randint(0, 2)))

    def crash(self):
        self.site.app.turn()
        self.site.restart()

    def skip(self):
        """Not a deletion or a termination: skipping those leaves an instance, as it is meant to."""
        for task in self.site.app.tasks():
            server = self.site.app.components.servers.records.get(task["target"])
            if task["type"] == "ServerApply" and server and not server.is_deleting:
                self.site.call("skip_task", task_id=task["id"])

    def check(self):
        self.site.compute.unreachable = set()
        self.site.app.settle(3600)
        self.site.check()
        servers, ports = self.site.call("list_servers"), self.site.ports()
        assert [server["name"] for server in servers] == sorted(self.latest)
        for server in servers:
            if server["status"] == "ACTIVE":
                number = int(server["nics"][0]["tag"])
                assert server["fault"] or number == self.latest[server["name"]]
                for index, item in enumerate(self.requests[number]):
                    nic = server["nics"][index]
                    check_item(item, nic, ports[nic["port_id"]], f"{server['name']}-port-{index}")
                assert len(server["nics"]) == len(self.requests[number])


def check_item(item, nic, port, owned_name):
    [place] = port["fixed_ips"]
    real = {
        "network": port["network_id"],
        "subnet": place["subnet_id"],
        "fixed_ip": place["ip_address"],
        "port": port["id"],
        "port_extra_properties": {"mac_address": port["mac_address"]},
        "tag": nic["tag"],
        "floating_ip": next(key for key in FLOATING if FLOATING[key] == nic["floating_ip"]),
    }
    assert {key: real[key] for key in item} == item
    assert port["name"] == ("" if "port" in item else owned_name)


@pytest.mark.parametrize("seed", range(8))
def test_what_exists_is_what_the_servers_declare(site, seed):
    model = Model(site, seed)
    weights = {"apply": 12, "step": 12, "delete": 2, "fail": 2, "crash": 1, "skip": 1, "check": 3}
    for action in model.random.choices(list(weights), list(weights.values()), k=120):
        getattr(model, action)()
    model.check()
    while model.latest:
        model.delete()
    model.check()
    # No promise outlives its server.
    site.call("delete_port", port="mine")
    for floating_id in ("f1", "f2"):
        site.call("delete_floating_ip", id=floating_id)
    for network in site.call("list_networks"):
        site.call("delete_network", network=network["id"])
