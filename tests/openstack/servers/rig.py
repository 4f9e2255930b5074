"""moorage on an OpenStack cloud, fake or real, and what must be true of both at rest."""

import uuid
from pathlib import Path

from moorage.openstack.servers.validation import MARK_PREFIX
from moorage.service import audit
from tests.openstack.servers.front import VERSIONS

SUBNETS = {"front": ["10.0.0.0/24", "10.0.1.0/24"], "back": ["10.1.0.0/24"]}
SETTLE_TIME = 20


class Tenant:
    """What a user has made in the cloud. Names get a suffix, for a real cloud is used again."""

    def __init__(self, cloud):
        self.cloud, self.suffix, self.ids = cloud, uuid.uuid4().hex[:8], {}
        public = self.network("public", "203.0.113.0/24", **{"router:external": True})
        gateway = {"network_id": public}
        router = self.create("router", "router", external_gateway_info=gateway)
        for name, cidrs in SUBNETS.items():
            self.network(name, *cidrs)
            for index in range(len(cidrs)):
                cloud.route(router, self.ids[f"{name}-{index}"])
        self.create("port", "mine", network_id=self.ids["back"])
        self.create("security-group", "web")
        for name in ("f1", "f2"):
            body = {"floatingip": {"floating_network_id": public}}
            self.ids[name] = self.neutron("POST", "/floatingips", body)["floatingip"]["id"]
        flavor = {"id": self.name("huge"), "name": self.name("huge"), "ram": 512, "disk": 1}
        self.nova("POST", "/flavors", {"flavor": flavor | {"vcpus": 100_000}})

    def name(self, word):
        return f"{word}-{self.suffix}"

    def neutron(self, *call, **query):
        return self._expect("network", *call, **query)

    def nova(self, *call, **query):
        return self._expect("compute", *call, **query)

    def _expect(self, service, method, path, body=None, **query):
        status, answer = self.cloud.answer(service, method, path, body, query)
        assert status < 300, answer
        return answer

    def create(self, kind, word, **fields):
        key = kind.replace("-", "_")
        made = self.neutron("POST", f"/{kind}s", {key: {"name": self.name(word), **fields}})
        self.ids[word] = made[key]["id"]
        return self.ids[word]

    def network(self, word, *cidrs, **fields):
        network_id = self.create("network", word, **fields)
        for index, cidr in enumerate(cidrs):
            fields = {"cidr": cidr, "ip_version": 6 if ":" in cidr else 4, "enable_dhcp": False}
            self.create("subnet", f"{word}-{index}", network_id=network_id, **fields)
        return network_id

    def every(self, service, path, **query):
        kind, found = path.split("/")[1], {}
        while True:
            page = self._expect(service, "GET", path, **query)
            found |= {each["id"]: each for each in page[kind]}
            if not any(link["rel"] == "next" for link in page.get(f"{kind}_links", ())):
                return found
            query["marker"] = [page[kind][-1]["id"]]

    def ports(self):
        ports = self.every("network", "/ports", network_id=list(self.ids.values()))
        return {k: p for k, p in ports.items() if not p["device_owner"].startswith("network:")}

    def servers(self):
        servers = self.every("compute", "/servers/detail")
        return {key: each for key, each in servers.items() if self.suffix in each["name"]}

    def floating_ips(self):
        return self.every("network", "/floatingips", id=[self.ids["f1"], self.ids["f2"]])

    def spec(self, networks=(), name="web", **fields):
        """Short words stand for this tenant's things."""

        def value(key, word):
            if key in ("network", "subnet", "port"):
                return word if word in self.ids.values() else self.name(word)
            return self.ids.get(word, word) if key == "floating_ip" else word

        items = [{key: value(key, word) for key, word in item.items()} for item in networks]
        spec = {"name": self.name(name), "flavor": "small", "image": "plain", "networks": items}
        return spec | fields

    def check(self, servers):
        """The cloud has what moorage shows, and the user's things, and nothing else."""
        assert {server["status"] for server in servers} <= {"ACTIVE", "ERROR"}
        active = [server for server in servers if server["status"] == "ACTIVE"]
        assert {key: each["status"] for key, each in self.servers().items()} == {
            server["id"]: "ACTIVE" for server in active
        }
        nics = [(server["id"], nic) for server in active for nic in server["nics"]]
        ports, floating_ips = self.ports(), self.floating_ips()
        assert {key: port["device_id"] for key, port in ports.items()} == {self.ids["mine"]: ""} | {
            nic["port_id"]: server_id for server_id, nic in nics
        }
        for _, nic in nics:
            port = ports[nic["port_id"]]
            assert [each["ip_address"] for each in port["fixed_ips"]] == [nic["ip_address"]]
            assert port["mac_address"] == nic["mac_address"]
            assert port["description"].startswith(MARK_PREFIX) == (port["id"] != self.ids["mine"])
        assert len(floating_ips) == 2
        assert {
            f["floating_ip_address"]: f["port_id"] for f in floating_ips.values() if f["port_id"]
        } == {nic["floating_ip"]: nic["port_id"] for _, nic in nics if nic["floating_ip"]}


def sections(url, **options):
    """`url` gives a service's endpoint."""
    endpoints = {f"{service}_endpoint_override": url(service) for service in VERSIONS}
    return {
        "servers": {"backend": "openstack"},
        "openstack": {"settle_time": SETTLE_TIME} | endpoints | options,
    }


def name_the_cloud(monkeypatch):
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(Path(__file__).with_name("clouds.yaml")))


class Site:
    def __init__(self, make_app, front):
        self.front, self.cloud, self.tenant = front, front.cloud, Tenant(front.cloud)
        self._make_app, self.sections = make_app, sections(front.url, cloud="lab")
        self.app = make_app(**self.sections)

    def call(self, method, /, **arguments):
        return self.app.call(method, **arguments)

    def restart(self):
        """As after `kill -9`: only what was committed is left."""
        now, self.app = self.app.database.now, self._make_app(**self.sections)
        self.app.database.now = now

    def tick(self, seconds=2):
        self.cloud.pass_time()
        self.app.database.now += seconds
        self.app.settle()

    def until(self, is_so):
        self.app.settle()
        for _ in range(300):
            if is_so():
                return
            self.tick()
        raise AssertionError(self.app.tasks())

    def rest(self):
        self.until(lambda: not self.app.tasks())

    def ask(self, *words, **fields):
        return self.call("apply_server", server=self.tenant.spec(*words, **fields))

    def plan(self, *words, **fields):
        return self.call("plan_server", server=self.tenant.spec(*words, **fields))

    def apply(self, *words, **fields):
        name = self.ask(*words, **fields)["name"]
        self.rest()
        return self.call("show_server", name=name)

    def show(self, name="web"):
        return self.call("show_server", name=self.tenant.name(name))

    def delete(self, name="web"):
        self.call("delete_server", name=self.tenant.name(name))
        self.rest()

    def check(self):
        assert self.app.tasks() == []
        self.tenant.check(self.call("list_servers"))
        self.audit()

    def audit(self):
        with self.app.store.reading():
            assert audit.breaches(self.app.components) == []
