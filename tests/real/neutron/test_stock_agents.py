"""Unmodified neutron-l3-agents, served by moorage alone."""

import contextlib
import json
import re
import subprocess

import pytest

from tests.harness import host
from tests.integration import rig
from tests.openstack.l3_agents.stock_agent import EDGE, PRIVATE, PUBLIC, SERVING, server
from tests.real.neutron.stack import real_neutron

HOSTS = ("net-1", "net-2")
ROUTE = {"destination": "192.0.2.0/24", "nexthop": "10.0.0.9"}


class Site:
    """moorage, two agents, and a look into their namespaces."""

    def __init__(self, neutron, cloud):
        self.neutron, self.cloud, self.call = neutron, cloud, cloud.call

    def create(self, router_id, **fields):
        [made] = self.call("create_routers", routers=[{"id": router_id, **fields}])
        return made["hosts"]

    def update(self, router_id, **fields):
        self.call("update_router", router_id=router_id, router=fields)

    def inside(self, name, router_id, *command):
        """What the command prints in the router's namespace; nothing while there is none."""
        words = ["nsenter", f"--net={self.namespace(name, router_id)}", *command]
        return subprocess.run(words, capture_output=True, text=True).stdout

    def namespace(self, name, router_id):
        pid = (self.neutron.folder / f"agent-{name}.pid").read_text().split()[0]
        return f"/proc/{pid}/root/run/netns/qrouter-{router_id}"

    def ip(self, name, router_id, *words):
        return json.loads(self.inside(name, router_id, "ip", "-j", *words) or "[]")

    def addresses(self, name, router_id):
        """Without those of the loopback and the HA network."""
        return {
            f"{address['local']}/{address['prefixlen']}"
            for device in self.ip(name, router_id, "-4", "address")
            for address in device["addr_info"]
            if device["ifname"].startswith(("qr-", "qg-"))
        }

    def routes(self, name, router_id):
        routes = self.ip(name, router_id, "route")
        return {route["dst"]: route["gateway"] for route in routes if "gateway" in route}

    def addresses_due(self, router_id):
        return {
            f"{port['fixed_ips'][0]['ip_address']}/24"
            for port in self.call("list_ports")
            if port["device_id"] == router_id and port["name"] != "HA port"
        }

    def runs(self, router_id):
        return [name for name in HOSTS if router_id in self.neutron.namespaces(name)]

    def join_ha_ports(self, router_id):
        """Does an L2 agent's work: bridges the loose ends of the two replicas' HA ports."""
        ends = [f"xha-{agent['ha_port']['id'][:11]}" for agent in self._replicas(router_id)]
        first, second = HOSTS
        there = self.namespace(first, router_id)
        self.inside(second, router_id, "ip", "link", "set", ends[1], "netns", there)
        self.inside(first, router_id, "ip", "link", "add", "l2", "up", "type", "bridge")
        for end in ends:
            self.inside(first, router_id, "ip", "link", "set", end, "master", "l2", "up")

    def ha_states(self, router_id):
        return [str(agent["ha_state"]) for agent in self._replicas(router_id)]

    def logged(self, pattern):
        logs = [(self.neutron.folder / f"agent-{name}.log").read_text() for name in HOSTS]
        return re.findall(pattern, "".join(logs))

    def tell(self, name, method, **arguments):
        agent = self.cloud.client.prepare(exchange="neutron", topic="l3_agent", server=name)
        agent.cast({}, method, **arguments)

    def _replicas(self, router_id):
        return sorted(self.cloud.hosting(router_id), key=lambda agent: agent["host"])


def until(look, expected, seconds=90):
    with contextlib.suppress(AssertionError):
        rig.wait(lambda: look() == expected, seconds)
    assert look() == expected


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moorage")
    with real_neutron() as neutron:
        sections = {"l3": SERVING, "DEFAULT": {"agent_down_time": 20}}
        with contextlib.closing(rig.Cloud(folder, neutron.broker, **sections)) as cloud:
            cloud.start()
            for name in HOSTS:
                neutron.start_agent(name)
            until(lambda: len(cloud.call("list_agents")), len(HOSTS))
            for network in (PUBLIC, PRIVATE):
                cloud.call("create_network", network=network)
            cloud.call("update_inventory", hosts=[host("compute")])
            yield Site(neutron, cloud)


@pytest.fixture
def site(stack):
    yield stack
    assert stack.call("audit") == []
    for router in stack.call("list_routers"):
        stack.call("delete_router", router_id=router["id"])
    assert stack.logged("(?:Failed to process compatible|Error while initializing) router.*") == []


def test_a_namespace_is_built_changed_moved_and_removed(site):
    [first] = site.create("edge", **EDGE, routes=[ROUTE])
    until(lambda: site.addresses(first, "edge"), {"10.0.0.1/24", "203.0.113.2/24"})
    routes = {"default": "203.0.113.1", "192.0.2.0/24": "10.0.0.9"}
    until(lambda: site.routes(first, "edge"), routes)

    site.update("edge", subnet_ids=["b"], routes=[])
    until(lambda: site.addresses(first, "edge"), {"10.0.1.1/24", "203.0.113.2/24"})

    [second] = site.call("reschedule_router", router_id="edge")
    until(lambda: site.addresses(second, "edge"), {"10.0.1.1/24", "203.0.113.2/24"})
    until(lambda: site.runs("edge"), [second])

    site.update("edge", admin_state_up=False)
    until(lambda: site.runs("edge"), [])
    site.update("edge", admin_state_up=True)
    until(lambda: site.addresses(second, "edge"), {"10.0.1.1/24", "203.0.113.2/24"})

    site.call("delete_router", router_id="edge")
    until(lambda: site.runs("edge"), [])


def test_a_floating_ip_comes_and_goes_with_its_server(site):
    [name] = site.create("nat", **EDGE)
    own = site.addresses_due("nat")
    until(lambda: site.addresses(name, "nat"), own)
    address = site.call("create_floating_ip", network="public", id="f")["floating_ip_address"]
    site.call("apply_server", server=server("f"))
    until(lambda: site.addresses(name, "nat"), own | {f"{address}/32"})
    rule = f"-d {address}/32 -j DNAT --to-destination 10.0.0.2"
    until(lambda: rule in site.inside(name, "nat", "iptables-save", "-t", "nat"), True)

    site.call("delete_server", name="web")
    until(lambda: site.addresses(name, "nat"), own)


def test_keepalived_elects_one_replica_of_an_ha_router(site):
    site.create("ha", **EDGE, ha=True, routes=[ROUTE])
    until(lambda: site.ha_states("ha"), ["active", "active"])  # they cannot hear each other yet
    site.join_ha_ports("ha")
    until(lambda: sorted(site.ha_states("ha")), ["active", "standby"])
    active, standby = HOSTS if site.ha_states("ha")[0] == "active" else reversed(HOSTS)
    until(lambda: site.addresses(active, "ha"), site.addresses_due("ha"))
    until(lambda: site.routes(active, "ha"), {"default": "203.0.113.1", "192.0.2.0/24": "10.0.0.9"})
    until(lambda: site.addresses(standby, "ha"), set())

    site.call("router_removed_from_agent", router_id="ha", host=active)
    until(lambda: site.addresses(standby, "ha"), site.addresses_due("ha"))
    site.call("delete_router", router_id="ha")
    until(lambda: site.runs("ha"), [])


def test_a_restart_of_moorage_removes_nothing(site):
    [name] = site.create("steady", **EDGE)
    until(lambda: site.addresses(name, "steady"), site.addresses_due("steady"))
    devices = site.ip(name, "steady", "link")
    site.cloud.daemons[-1].kill()
    site.cloud.daemons[-1].wait()
    site.cloud.start()

    updates = len(site.logged("Finished a router update for steady"))
    site.tell(name, "agent_updated", payload={})  # a full sync
    rig.wait(lambda: len(site.logged("Finished a router update for steady")) > updates, 90)
    assert site.ip(name, "steady", "link") == devices
    assert site.addresses(name, "steady") == site.addresses_due("steady")
    assert site.cloud.events("agent.down") == []


def test_an_agent_that_dropped_a_router_is_made_to_sync(site):
    [name] = site.create("lost", subnet_ids=["a"])
    until(lambda: site.addresses(name, "lost"), {"10.0.0.1/24"})
    site.tell(name, "router_deleted", router_id="lost")
    until(lambda: site.addresses(name, "lost"), set())
    until(lambda: site.addresses(name, "lost"), {"10.0.0.1/24"})


def test_a_dead_agents_router_is_rebuilt_on_the_other(site):
    [dead] = site.create("orphan", **EDGE)
    [survivor] = set(HOSTS) - {dead}
    until(lambda: site.addresses(dead, "orphan"), site.addresses_due("orphan"))
    site.neutron.kill_agent(dead)
    until(lambda: site.addresses(survivor, "orphan"), site.addresses_due("orphan"))
    assert site.cloud.hosts_of("orphan") == [survivor]

    site.neutron.start_agent(dead)
    until(lambda: [agent["alive"] for agent in site.call("list_agents")], [True, True])
    site.call("restore_agent", host=dead)
    until(lambda: site.runs("orphan"), [dead])
    until(lambda: site.addresses(dead, "orphan"), site.addresses_due("orphan"))


def test_a_distributed_router_runs_whole_on_its_snat_agent(site):
    site.neutron.start_agent("snat", agent_mode="dvr_snat")
    until(lambda: len(site.call("list_agents")), len(HOSTS) + 1)
    assert site.create("central", **EDGE, distributed=True) == ["snat"]
    until(lambda: site.addresses("snat", "central"), site.addresses_due("central"))
