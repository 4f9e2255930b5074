"""`template apply` and `template delete`, on a daemon in this process."""

import io
import json
import random
import time

import pytest

from moorage.cli.command import Session
from tests.harness import AppClient
from tests.servers.rig import FLAVOR, Site

NETWORK = """
net: {type: OS::Neutron::Net}
sub: {type: OS::Neutron::Subnet, properties: {network: {get_resource: net}, cidr: 10.7.0.1/24}}
port: {type: OS::Neutron::Port, properties: {network: {get_resource: net}}}
ip: {type: OS::Neutron::FloatingIP,
  properties: {floating_network: public, port_id: {get_resource: port}}}
"""
ON_PORT = "networks: [{port: {get_resource: port}}]"
IN_FRONT = "networks: [{network: front}]"


def server(name, properties="", image="one", keys=""):
    fields = f"flavor: small, image: {image}, {properties}"
    return f"{name}: {{type: OS::Nova::Server, properties: {{{fields}}}, {keys}}}\n"


class Shop(Site):
    """A site with the stack `shop`. Time passes whenever the command sleeps."""

    def __init__(self, make_app, moorage, folder):
        super().__init__(make_app)
        self.moorage, self.folder, self.built = moorage, folder, {}
        (folder / "flavors.json").write_text(json.dumps({"small": FLAVOR}))
        build = self.compute.build

        def record(host, given):
            self.built[given["name"]] = given
            build(host, given)

        self.compute.build = record

    def words(self, resources, *more, outputs="{}"):
        body = "".join(f"  {line}\n" for line in resources.splitlines())
        text = f"heat_template_version: rocky\nresources:\n{body}outputs: {outputs}"
        (file := self.folder / "shop.yaml").write_text(text)
        return "template", "apply", file, "--flavors", self.folder / "flavors.json", *more

    def apply(self, resources, *more, **sections):
        return self.moorage.json(*self.words(resources, "--wait", *more, **sections))

    def everything(self):
        kinds = "servers", "networks", "ports", "floating_ips", "server_groups", "stacks"
        return [self.call(f"list_{kind}") for kind in kinds]

    def members(self):
        return sorted((m["kind"], m["resource"]) for m in self.stack()["members"])

    def stack(self):
        return self.moorage.json("template", "show", "shop")


@pytest.fixture
def shop(make_app, moorage, tmp_path, monkeypatch):
    site = Shop(make_app, moorage, tmp_path)
    monkeypatch.setattr(Session, "client", property(lambda _: AppClient(site.app)))
    monkeypatch.setattr(time, "sleep", lambda _: site.app.settle(1))
    monkeypatch.setattr("sys.stdin", io.StringIO())
    return site


def answer(monkeypatch, text):
    terminal = io.StringIO(text)
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", terminal)


def joined(*values):
    return f"user_data: {{list_join: [' ', [{', '.join(values)}]]}}"


def test_each_resource_gets_the_addresses_of_those_made_before_it(shop):
    own = joined(
        "{get_attr: [port, subnets, 0, gateway_ip]}", "{get_attr: [ip, floating_ip_address]}"
    )
    theirs = joined("{get_attr: [db, networks, shop-net, 0]}", "{get_resource: db}")
    resources = server("web", f"{IN_FRONT}, {theirs}") + server("db", f"{ON_PORT}, {own}") + NETWORK
    outputs = "{at: {value: {get_attr: [web, first_address]}}}"
    result = shop.apply(resources, outputs=outputs)
    assert shop.built["shop-db"]["user_data"] == "10.7.0.1 203.0.113.4"
    assert shop.built["shop-web"]["user_data"] == f"10.7.0.2 {result['servers']['db']['id']}"
    assert result["outputs"] == shop.stack()["outputs"] == {"at": "10.0.0.2"}
    shop.restart()
    before = shop.everything()
    assert shop.apply(resources, outputs=outputs) == result
    assert (shop.everything(), len(shop.compute.builds)) == (before, 2)


def test_a_server_follows_the_new_address_of_the_one_that_it_needs(shop):
    web = server("web", joined("{get_attr: [db, first_address]}"))
    for network, address in ("front", "10.0.0.2"), ("back", "10.1.0.2"):
        shop.apply(web + server("db", f"networks: [{{network: {network}}}]"))
        assert shop.built["shop-web"]["user_data"] == address


def test_nothing_is_built_on_a_server_that_has_failed(shop):
    web = server("web", joined("{get_attr: [db, first_address]}"))
    error = shop.moorage.error(*shop.words(web + server("db", IN_FRONT, "broken")))
    assert "resource db: no such image" in error
    assert (list(shop.built), shop.stack()["status"]) == (["shop-db"], "ERROR")


def test_a_refusal_of_a_later_step_comes_before_any_change(shop):
    web = server("web", "networks: [{network: nowhere}], " + joined("{get_resource: db}"))
    before = shop.everything()
    assert "nowhere" in shop.moorage.error(*shop.words(NETWORK + server("db", ON_PORT) + web))
    assert shop.everything() == before


def test_a_random_string_lasts_until_its_properties_change(shop):
    def password(properties):
        resources = f"secret: {{type: OS::Heat::RandomString, properties: {{{properties}}}}}\n"
        outputs = "{it: {value: {get_attr: [secret, value]}}}"
        result = shop.apply(
            resources + server("db", joined("{get_resource: secret}")), outputs=outputs
        )
        assert shop.built["shop-db"]["user_data"] == result["outputs"]["it"]
        return result["outputs"]["it"]

    first = password("length: 12")
    shop.restart()
    assert (len(first), password("length: '12'"), len(shop.compute.builds)) == (12, first, 1)
    assert password("length: 12, salt: new") != first
    assert "generated" not in shop.stack()


def test_outputs_wait_for_servers_only_on_request(shop):
    words = shop.words(
        server("web", IN_FRONT), outputs="{at: {value: {get_attr: [web, networks]}}}"
    )
    _, out, err = shop.moorage.run(*words)
    assert ("<web.networks>" in out, "give --wait" in err) == (True, True)
    shop.app.settle()
    assert shop.moorage.json(*words)["outputs"] == {"at": {"front": ["10.0.0.2"]}}


def test_members_of_an_anti_affinity_group_run_apart(shop):
    member = server("resource_def", "scheduler_hints: {group: {get_resource: apart}}").strip()
    resources = "apart: {type: OS::Nova::ServerGroup}\n"
    resources += f"g: {{type: OS::Heat::ResourceGroup, properties: {{count: 3, {member}}}}}"
    assert {each["host"] for each in shop.apply(resources)["servers"].values()} == {"a", "b", "c"}
    shop.moorage.text("template", "delete", "shop", "--yes", "--wait")
    assert shop.call("list_server_groups") == []


def test_what_has_left_is_shown_and_stays_until_someone_says_so(shop, monkeypatch):
    empty = shop.everything()
    shop.apply(NETWORK + server("db", ON_PORT) + server("web", IN_FRONT))
    before, words = shop.everything(), shop.words(server("web", IN_FRONT), "--wait")
    planned = shop.moorage.json(*words, "--dry-run")
    assert (planned["actions"], len(planned["left"])) == ({"web": "none"}, 5)
    status, _, err = shop.moorage.run(*words)
    assert (status, "the server shop-db (resource db) has left the template" in err) == (0, True)
    answer(monkeypatch, "\n")
    status, _, err = shop.moorage.run(*words)
    assert (status, "the floating IP 203.0.113.4" in err, shop.everything()) == (1, True, before)
    answer(monkeypatch, "y\n")
    shop.moorage.text(*words)
    assert shop.members() == [("server", "web")]
    shop.check()
    monkeypatch.setattr("sys.stdin", io.StringIO())
    assert "give --yes" in shop.moorage.error("template", "delete", "shop")
    shop.moorage.text("template", "delete", "shop", "--yes", "--wait")
    assert shop.everything() == empty


def test_a_subnet_joins_and_leaves_a_network(shop):
    second = (
        "two: {type: OS::Neutron::Subnet, properties: {network: shop-net, cidr: 10.8.0.0/24}}\n"
    )
    base = NETWORK + server("db", ON_PORT)
    shop.apply(base)
    before = shop.everything()
    assert shop.apply(base + second + server("web", "networks: [{subnet: shop-two}]"))
    shop.apply(base, "--yes")
    assert shop.everything() == before


def test_nothing_is_deleted_when_its_successor_fails(shop):
    shop.apply(server("old"))
    status, _, err = shop.moorage.run(*shop.words(server("new", image="broken"), "--yes", "--wait"))
    assert (status, "Nothing more was deleted" in err) == (1, True)
    assert shop.show("shop-old")["status"] == "ACTIVE"


def test_a_network_that_someone_else_uses_stays_and_is_named(shop):
    shop.apply(NETWORK + server("db", ON_PORT))
    shop.call("create_port", port={"id": "theirs", "network": "shop-net"})
    status, _, err = shop.moorage.run("template", "delete", "shop", "--yes", "--wait")
    assert (status, "in use by theirs" in err) == (1, True)
    assert (shop.stack()["status"], shop.members()) == (
        "ERROR",
        [("network", "net"), ("subnet", "net")],
    )
    shop.call("delete_port", port="theirs")
    shop.moorage.text("template", "delete", "shop", "--yes", "--wait")
    assert shop.call("list_stacks") == []


def test_a_retained_resource_only_leaves_the_stack(shop):
    keys = "deletion_policy: Retain"
    shop.apply(server("db", keys=keys) + f"ip: {{type: OS::Nova::FloatingIP, {keys}}}")
    shop.moorage.text("template", "delete", "shop", "--wait")
    assert (shop.show("shop-db")["stack"], len(shop.call("list_floating_ips"))) == (None, 3)
    assert shop.call("list_stacks") == []


def test_a_dry_run_does_not_trust_an_address_that_is_about_to_change(shop):
    def actions(db):
        return shop.moorage.json(*shop.words(web + server("db", db), "--dry-run"))["actions"]

    web = server("web", joined("{get_attr: [db, first_address]}"))
    assert actions(IN_FRONT) == {"db": "create", "web": "create"}
    shop.apply(web + server("db", IN_FRONT))
    assert actions(f"{IN_FRONT}, tags: [new]") == {"db": "update", "web": "none"}
    for item in "{network: back}", "{network: front, floating_ip: f1}":
        assert actions(f"networks: [{item}]") == {"db": "update", "web": "not known yet"}


def test_a_server_gains_a_network_and_another_uses_its_address_at_once(shop):
    shop.apply(server("db", IN_FRONT))
    db = server("db", "networks: [{network: front}, {network: back}]")
    shop.apply(db + server("web", joined("{get_attr: [db, networks, back, 0]}")))
    assert shop.built["shop-web"]["user_data"] == "10.1.0.2"


def test_attributes_are_the_same_before_and_after_their_resource_is_made(shop):
    paths = "sub, cidr", "sub, allocation_pools", "sub, network_id", "net, subnets"
    text = joined(*(f"{{get_attr: [{each}]}}" for each in paths))
    resources = NETWORK + server("db", f"{ON_PORT}, {text}")
    assert shop.apply(resources) == shop.apply(resources)
    assert shop.built["shop-db"]["user_data"].startswith("10.7.0.0/24 ")


def test_a_floating_ip_stays_on_an_only_port_whatever_its_network_is_called(shop):
    port = "{get_attr: [db, addresses, private, 0, port]}"
    resources = server("db", IN_FRONT) + server("web", joined("{get_resource: db}"))
    resources += f"ip: {{type: OS::Neutron::FloatingIP, properties: {{port_id: {port},\n"
    resources += "  floating_network: public}}"
    for _ in range(2):
        assert shop.apply(resources, "--yes")["servers"]["db"]["nics"][0]["floating_ip"]


def test_members_that_share_a_name_come_and_go(shop):
    def names(properties):
        member = server("resource_def", "name: web").strip()
        group = f"g: {{type: OS::Heat::ResourceGroup, properties: {{{properties}, {member}}}}}"
        return {key: each["name"] for key, each in shop.apply(group, "--yes")["servers"].items()}

    assert names("count: 2") == {"g.0": "web", "g.1": "shop-g-1"}
    removed = "count: 2, removal_policies: [resource_list: [0]]"
    assert names(removed) == names(removed) == {"g.1": "shop-g-1", "g.2": "shop-g-2"}
    assert len(shop.compute.running) == 2


def test_a_retained_server_is_not_replaced_and_only_it_can_become_external(shop):
    retain = "deletion_policy: Retain"
    made = shop.apply(server("db"))["servers"]["db"]
    external = f"db: {{type: OS::Nova::Server, external_id: {made['id']}}}"
    assert "the stack's own" in shop.moorage.error(*shop.words(external, "--yes"))
    shop.apply(server("db", keys=retain))
    for keys in retain, "":
        assert "Retain" in shop.moorage.error(*shop.words(server("db", image="two", keys=keys)))
    shop.apply(external)
    assert shop.show("shop-db") == made | {"stack": None}


@pytest.mark.parametrize("seed", range(5))
def test_the_last_template_decides_whatever_was_under_way(shop, seed):
    rng, empty = random.Random(seed), shop.everything()
    parts = {
        "db": NETWORK + server("db", ON_PORT),
        "web": server("web", IN_FRONT),
        "app": server("app", joined("{get_attr: [cache, first_address]}"))
        + server("cache", IN_FRONT),
    }
    for _ in range(6):
        chosen = rng.sample(sorted(parts), rng.randrange(1, 4))
        resources = "".join(parts[each] for each in chosen)
        shop.moorage.text(*shop.words(resources, "--yes"))
        if rng.random() < 0.3:
            shop.call("delete_stack", name="shop")
        for _ in range(rng.randrange(6)):
            shop.step()
        if rng.random() < 0.3:
            shop.restart()
    result = shop.apply(resources, "--yes")
    shop.app.settle(1)
    assert {each["name"] for each in shop.call("list_servers")} == {
        each["name"] for each in result["servers"].values()
    }
    assert (shop.stack()["status"], shop.call("audit")) == ("ACTIVE", [])
    shop.moorage.text("template", "delete", "shop", "--yes", "--wait")
    assert shop.everything() == empty
