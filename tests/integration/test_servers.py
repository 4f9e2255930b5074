"""Servers under a real daemon, with a stock client and a stock compute agent."""

from tests.harness import host
from tests.integration.rig import refused, wait

FLAVOR = {"vcpus": 1, "memory_mb": 1024, "root_gb": 1}
FIXED = {"network": "front", "fixed_ip": "10.0.0.7", "floating_ip": "f"}


class ComputeAgent:
    def __init__(self):
        self.running = set()

    def build_instance(self, context, server):
        if server["image"] == "broken":
            raise RuntimeError("no such image")
        self.running.add(server["id"])

    def terminate_instance(self, context, server_id):
        self.running.discard(server_id)


def furnished(cloud):
    cloud.call("update_inventory", hosts=[host("cmp-1")])
    for name, cidr in [("front", "10.0.0.0/24"), ("public", "203.0.113.0/24")]:
        network = {"name": name, "external": name == "public", "subnets": [{"cidr": cidr}]}
        cloud.call("create_network", network=network)
    cloud.call("create_floating_ip", network="public", id="f")
    return cloud


def apply(cloud, networks, image="one"):
    server = {"name": "web", "flavor": FLAVOR, "image": image, "networks": networks}
    cloud.call("apply_server", server=server)
    wait(lambda: cloud.call("show_server", name="web")["status"] in ("ACTIVE", "ERROR"))
    return cloud.call("show_server", name="web")


def devices(cloud):
    return {port["name"]: port["device_id"] for port in cloud.call("list_ports")}


def test_owned_ports_come_and_go_and_supplied_ones_stay(start):
    cloud = furnished(start())
    cloud.call("create_port", port={"network": "front", "name": "mine"})
    server = apply(cloud, [FIXED, {"port": "mine"}])
    assert devices(cloud) == {"web-port-0": server["id"], "mine": server["id"]}
    with refused("PortInUse"):
        cloud.call("delete_port", port="mine")
    cloud.call("delete_server", name="web")
    wait(lambda: not cloud.call("list_servers"))
    assert (devices(cloud), cloud.used()) == ({"mine": ""}, {"cmp-1": 0})
    assert cloud.call("list_floating_ips")[0]["port_id"] is None


def test_replacement_hands_the_addresses_over_and_failure_hands_them_back(start):
    cloud = furnished(start())
    cloud.serve("moorage_compute", "cmp-1", agent := ComputeAgent())
    cloud.agent("cmp-1", "compute")
    old, new, back = (apply(cloud, [FIXED], image) for image in ("one", "two", "broken"))
    assert new["id"] != old["id"]
    assert new["nics"] == old["nics"]
    assert "no such image" in back["fault"]
    assert back | {"fault": None} == new
    assert (devices(cloud), agent.running) == ({"web-port-0": new["id"]}, {new["id"]})
    assert cloud.used() == {"cmp-1": 1024}
