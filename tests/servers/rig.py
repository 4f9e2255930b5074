"""A small cloud with fake compute agents, and what must be true of it when it is at rest."""

from collections import Counter

from moorage_rpc.exceptions import ComputeAgentFailed
from tests.harness import host

FLAVOR = {"vcpus": 1, "memory_mb": 1024, "root_gb": 1}
HOSTS = ("a", "b", "c")
NETWORKS = {
    "front": ["10.0.0.0/24", "10.0.1.0/24"],
    "back": ["10.1.0.0/24"],
    "tiny": ["10.2.0.0/30"],  # room for one port
    "six": ["2001:db8::/64"],
    "public": ["203.0.113.0/24"],
}
MAC = "02:00:00:00:00:01"


class FakeCompute:
    """A build that fails has started its instance all the same, which is the harder case."""

    def __init__(self):
        self.running, self.builds = set(), []
        self.failing_builds, self.unreachable = 0, set()
        self.migrations, self.migration_errors = [], []
        self.last_built, self.kept_volumes = None, []

    def build(self, host, server):
        self.builds.append(host)
        self.last_built = server
        self.running.add((host, server["id"]))
        if self.failing_builds:
            self.failing_builds -= 1
            raise ComputeAgentFailed("the disk is full")
        if server["image"] == "broken":
            raise ComputeAgentFailed("no such image")

    def terminate(self, host, server_id, keep_volumes=()):
        if host in self.unreachable:
            raise ComputeAgentFailed(f"{host} does not answer")
        self.kept_volumes.append(list(keep_volumes))
        self.running.discard((host, server_id))

    def migrate(self, host, instance, target):
        self.migrations.append((host, instance, target))
        if self.migration_errors:
            raise self.migration_errors.pop(0)
        self.running.discard((host, instance["uuid"]))
        self.running.add((target, instance["uuid"]))

    def evacuate(self, host, instance):
        self.migrate(instance["host"], instance, host)
        self.running.add((instance["host"], instance["uuid"]))  # until that host forgets it

    def forget(self, host, instance_uuid):
        self.terminate(host, instance_uuid)


def spec(networks=(), name="web", **fields):
    return {"name": name, "flavor": FLAVOR, "image": "one", "networks": networks, **fields}


def with_mac(**item):
    return item | {"port_extra_properties": {"mac_address": MAC}}


class Site:
    def __init__(self, make_app, **sections):
        self.compute = FakeCompute()
        self._make = lambda: make_app(compute=self.compute, **sections)
        self.app = self._make()
        self.call("update_inventory", hosts=[host(name) for name in HOSTS])
        for name in HOSTS:
            self.app.agent(name, "compute")
        for name, cidrs in NETWORKS.items():
            subnets = [{"id": f"{name}-{i}", "cidr": cidr} for i, cidr in enumerate(cidrs)]
            network = {"id": name, "external": name == "public", "subnets": subnets}
            self.call("create_network", network=network)
        self.call("create_port", port={"id": "mine", "network": "back", "fixed_ip": "10.1.0.99"})
        for floating_id in ("f1", "f2"):
            self.call("create_floating_ip", network="public", id=floating_id)

    def call(self, method, /, **arguments):
        return self.app.call(method, **arguments)

    def restart(self):
        """As after `kill -9`: only what was committed is left."""
        now, self.app = self.app.database.now, self._make()
        self.app.database.now = now

    def step(self):
        """One commit of the queues, and then the calls to compute agents that follow it."""
        for attempt in self.app.turn():
            attempt.do_work()
            self.app.runner.resumable.append(attempt)

    def ask(self, *words, **fields):
        return self.call("apply_server", server=spec(*words, **fields))

    def apply(self, *words, **fields):
        name = self.ask(*words, **fields)["name"]
        self.app.settle()
        return self.show(name)

    def delete(self, name="web"):
        self.call("delete_server", name=name)
        self.app.settle()

    def show(self, name="web"):
        return self.call("show_server", name=name)

    def ports(self):
        return {port["id"]: port for port in self.call("list_ports")}

    def check(self):
        """Ports, addresses, floating IPs, claims and instances are the servers', and no more."""
        assert self.app.tasks() == []
        servers = self.call("list_servers")
        assert {server["status"] for server in servers} <= {"ACTIVE", "ERROR"}
        active = [server for server in servers if server["status"] == "ACTIVE"]
        places = {(server["host"], server["id"]) for server in active}
        assert self.compute.running == places
        assert {(c.host, c.id) for c in self.app.components.placement.instances.all()} == places
        nics = [(server, nic) for server in active for nic in server["nics"]]
        assert max(Counter(nic["port_id"] for _, nic in nics).values(), default=1) == 1
        self._check_ports(nics)
        floating_ips = self.call("list_floating_ips")
        assert {f["floating_ip_address"]: f["port_id"] for f in floating_ips if f["port_id"]} == {
            nic["floating_ip"]: nic["port_id"] for _, nic in nics if nic["floating_ip"]
        }

    def _check_ports(self, nics):
        ports = self.ports().values()
        assert {p["id"]: (p["device_id"], p["binding:host_id"]) for p in ports} == {
            "mine": ("", "")
        } | {nic["port_id"]: (server["id"], server["host"]) for server, nic in nics}
        taken = {port["fixed_ips"][0]["ip_address"] for port in ports}
        assert len(taken) == len({port["mac_address"] for port in ports}) == len(ports)
        # An address that had leaked would be passed over.
        networks = self.app.components.networks
        for subnet, prefix in [("front-0", "10.0.0"), ("front-1", "10.0.1"), ("back-0", "10.1.0")]:
            lowest = next(a for n in range(2, 255) if (a := f"{prefix}.{n}") not in taken)
            assert networks.allocate(networks.locate(None, subnet, None)) == (subnet, lowest)
