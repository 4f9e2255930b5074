"""The requests of a Neutron 29 L3 agent and neutron-server's replies, as captured."""

import json

from tests import DATA

CAPTURES = DATA / "neutron-agent"
SERVING = {"serve_neutron_agents": True}
PUBLIC = {"id": "public", "external": True, "subnets": [{"id": "out", "cidr": "203.0.113.0/24"}]}
PRIVATE = {
    "id": "private",
    "subnets": [{"id": "a", "cidr": "10.0.0.0/24"}, {"id": "b", "cidr": "10.0.1.0/24"}],
}
EDGE = {"external_gateway_info": {"network_id": "public"}, "subnet_ids": ["a"]}


def capture(name, **arguments):
    found = json.loads((CAPTURES / f"{name}.json").read_text())
    found["args"] |= arguments
    return found


def report(host, agent_type="L3 agent", **configurations):
    """Without the captured counts of routers and ports, unless they are given."""
    found = capture("report_state.alive")
    state = found["args"]["agent_state"]["agent_state"]
    settings = {k: v for k, v in state["configurations"].items() if type(v) is not int}
    state |= {"host": host, "agent_type": agent_type, "configurations": settings | configurations}
    return found


def server(floating_ip=None, subnet="a"):
    item = {"subnet": subnet} | ({"floating_ip": floating_ip} if floating_ip else {})
    flavor = {"vcpus": 1, "memory_mb": 512, "root_gb": 1}
    return {"name": "web", "flavor": flavor, "image": "one", "networks": [item]}
