"""Tests that run twice: on the fake cloud in CI, and on real Nova and Neutron in tests/real."""

import json

import pytest

from tests.integration.programs import Daemon, cli, cli_error, cli_json, write_config
from tests.integration.rig import wait
from tests.openstack.servers.fake import IMAGES
from tests.openstack.servers.rig import sections

FULL = [
    {"network": "front", "fixed_ip": "10.0.1.7", "floating_ip": "f1"},
    {"port": "mine", "floating_ip": "f2"},
    {"subnet": "back-0"},
]
MAC = "02:00:00:00:00:01"


def port_ids(server):
    return [nic["port_id"] for nic in server["nics"]]


def give(site, port_id, device_id):
    site.tenant.neutron("PUT", f"/ports/{port_id}", {"port": {"device_id": device_id}})


def just_before(site, method, ending, act):
    """Acts once, between moorage's look and its call."""
    left = [act]

    def trouble(called, path):
        if left and called == method and path.endswith(ending):
            left.pop()()

    site.front.trouble = trouble
    return left


def lead(site, name, port_id, **fields):
    body = {"floatingip": {"port_id": port_id, **fields}}
    site.tenant.neutron("PUT", f"/floatingips/{site.tenant.ids[name]}", body)


class Scenarios:
    def test_a_server_is_made_replaced_and_deleted(self, site):
        assert site.ask(FULL)["status"] == "BUILD"
        assert site.front.calls == []
        site.rest()
        old = site.show()
        assert (old["status"], old["fault"], old["host"]) == ("ACTIVE", None, "compute-1")
        assert old["nics"][0]["ip_address"] == "10.0.1.7"
        site.check()

        new = site.apply(FULL[:2], image=IMAGES["other"], user_data="#!/bin/sh\n")
        assert new["id"] != old["id"]
        assert (new["fault"], new["nics"]) == (None, old["nics"][:2])
        site.check()

        site.delete()
        site.check()
        for event, server in ("create", old), ("update", new), ("delete", new):
            assert [each["id"] for each in site.app.events(f"server.{event}.end")] == [server["id"]]

    def test_a_failed_replacement_gives_everything_back(self, site):
        old = site.apply(FULL)
        names = {key: port["name"] for key, port in site.tenant.ports().items()}
        back = site.apply([{"network": "front"}, *FULL], flavor=site.tenant.name("huge"))
        assert "No valid host" in back["fault"]
        assert back | {"fault": None} == old
        assert {key: port["name"] for key, port in site.tenant.ports().items()} == names
        assert len(site.app.events("server.error")) == 1
        site.check()

    def test_an_update_keeps_the_instance_and_the_ports_that_fit(self, site):
        old = site.apply([FULL[0], {"network": "back", "floating_ip": "f2"}, {"network": "front"}])
        items = [{"subnet": "back-0", "floating_ip": "f1"}, FULL[0] | {"floating_ip": "f2"}]
        new = site.apply([*items, {"port": "mine"}])
        assert (new["id"], new["fault"]) == (old["id"], None)
        assert port_ids(new) == [*port_ids(old)[1::-1], site.tenant.ids["mine"]]
        assert site.tenant.ports()[port_ids(new)[0]]["name"] == f"{new['name']}-port-0"
        site.check()
        site.front.calls.clear()
        assert site.apply([*items, {"port": "mine"}]) == new
        assert site.front.changes() == []

    def test_properties_of_a_port_are_set_and_taken_back(self, site):
        old = site.apply([{"network": "back"}])
        [port_id] = port_ids(old)
        plain = site.tenant.ports()[port_id]
        extra = {"mac_address": MAC, "allowed_address_pairs": [{"ip_address": "10.1.0.200"}]}
        item = {"network": "back", "port_extra_properties": extra}
        assert site.apply([item], security_groups=[site.tenant.name("web")])["fault"] is None
        port = site.tenant.ports()[port_id]
        assert (port["mac_address"], port["security_groups"]) == (MAC, [site.tenant.ids["web"]])
        assert port["allowed_address_pairs"] == [{"ip_address": "10.1.0.200", "mac_address": MAC}]
        site.check()
        assert site.apply([{"network": "back"}])["fault"] is None
        port = site.tenant.ports()[port_id]
        assert port["security_groups"] == plain["security_groups"]
        assert port["allowed_address_pairs"] == []

    def test_tags_and_metadata_change_beside_those_of_others(self, site):
        sizes = {"vcpus": 1, "memory_mb": 512, "root_gb": 1}
        common = {"name": "a.*(b", "flavor": sizes}
        old = site.apply(tags=["a"], metadata={"a": 1}, description="old", **common)
        path = f"/servers/{old['id']}"
        site.tenant.nova("PUT", f"{path}/metadata", {"metadata": {"a": "1", "theirs": "x"}})
        assert site.apply(tags=["b"], metadata={"b": [2]}, **common) == old
        seen = site.tenant.nova("GET", path)["server"]
        assert (seen["metadata"], seen["description"]) == ({"theirs": "x", "b": "[2]"}, None)
        assert [tag[:8] for tag in sorted(seen["tags"])] == ["b", "moorage-"]

    def test_a_port_has_one_address_of_the_oldest_subnet_with_room(self, site):
        site.tenant.network("tiny", "10.2.0.0/30", "2001:db8::/64")
        first, second = site.apply([{"network": "tiny"}] * 2)["nics"]
        assert first["ip_address"] == "10.2.0.2"
        assert second["ip_address"].startswith("2001:db8::")
        site.check()

    def test_what_only_the_cloud_knows_comes_as_a_fault(self, site):
        tenant = site.tenant
        [taken] = tenant.ports()[tenant.ids["mine"]]["fixed_ips"]
        good = {"network": "front"}
        for items, fields, words in [
            ([{"network": "nowhere"}], {}, "networks[0]: there is no network nowhere"),
            ([good | {"subnet": "back-0"}], {}, "is not in the network"),
            ([good | {"fixed_ip": "10.9.0.1"}], {}, "10.9.0.1 is outside"),
            ([good | {"floating_ip": "f3"}], {}, "there is no floating IP f3"),
            ([good | {"port": "mine"}], {}, "is not in front"),
            ([good, {"network": "back", "fixed_ip": taken["ip_address"]}], {}, "already allocated"),
            ([good | {"port_extra_properties": {"hue": 1}}], {}, "Unrecognized attribute"),
            ([good], {"flavor": "vast"}, "there is no flavor vast"),
            ([good], {"flavor": {"vcpus": 7, "memory_mb": 1, "root_gb": 1}}, "with 7 vcpus"),
            ([good], {"image": "pla.*"}, "there is no image pla.*"),
            ([good], {"image": IMAGES["plain"].replace("a", "b")}, "not find requested image"),
            ([good], {"security_groups": ["none"]}, "there is no security group none"),
        ]:
            server = site.apply(items, **fields)
            assert server["status"] == "ERROR"
            assert words in server["fault"]
        site.check()

    @pytest.mark.parametrize("trouble", ["unanswered", "lost"])
    def test_every_call_that_changes_something_may_time_out(self, site, trouble):
        calls = []

        def first_of_each(method, path):
            is_repeat = trouble == "lost" and len(calls) % 2
            if method != "GET":
                calls.append((method, path))
                return None if is_repeat else trouble
            return None

        site.front.trouble = first_of_each
        old = site.apply(FULL[:1])
        new = site.apply(FULL[:1], image="other")
        assert (new["fault"], new["nics"]) == (None, old["nics"])
        site.check()
        site.delete()
        site.check()
        tries = 2 if trouble == "lost" else 1
        assert calls.count(("POST", "/ports")) == tries
        assert calls.count(("POST", "/servers")) == 2 * tries

    def test_a_deletion_during_the_build_spares_the_supplied_port(self, site):
        site.ask(FULL)
        site.until(lambda: ("POST", "/servers") in site.front.calls)
        site.delete()
        assert site.call("list_servers") == []
        site.check()

    def test_applying_again_makes_what_was_deleted_behind_its_back(self, site):
        old = site.apply(FULL)
        site.tenant.nova("DELETE", f"/servers/{old['id']}")
        site.until(lambda: not site.tenant.servers())
        site.tenant.neutron("DELETE", f"/ports/{port_ids(old)[2]}")
        new = site.apply(FULL)
        assert (new["fault"], new["nics"][:2]) == (None, old["nics"][:2])
        site.check()

    def test_a_template_on_a_daemon_that_is_killed_in_the_hand_over(self, site, tmp_path):
        tenant, secret = site.tenant, "a-token-that-no-output-may-hold"
        url = getattr(site.cloud, "url", site.front.url)  # a real cloud is called directly
        login = {"auth_type": "admin_token", "token": secret, "endpoint": url("compute")}
        options = sections(url, poll_interval=0.5, settle_time=5, **login)
        options["DEFAULT"] = {"state_path": tmp_path / "state", "debug": True}
        config = write_config(tmp_path / "moorage.conf", options)
        flag, log = ["--config-file", config], tmp_path / "moorage.log"

        def template(resources=(), **fields):
            web = {"type": "OS::Nova::Server", "properties": tenant.spec(FULL, **fields)}
            hot = {"heat_template_version": "2018-08-31", "resources": dict(resources, web=web)}
            (path := tmp_path / "stack.json").write_text(json.dumps(hot))
            return *flag, "template", "apply", path

        def settled():
            site.cloud.pass_time()
            servers = cli_json(*flag, "server", "list")
            return servers[0]["status"] in ("ACTIVE", "ERROR") and servers[0]

        def is_handing_over():
            site.cloud.pass_time()
            return any(not port["device_id"] for port in tenant.ports().values())

        with log.open("w") as output, Daemon(config, stdout=output, stderr=output):
            wait(lambda: cli(*flag, "server", "list").returncode == 0, 120)
            assert "make this in Neutron" in cli_error(
                *template({"n": {"type": "OS::Neutron::Net"}})
            )
            cli_json(*template())
            old = wait(settled, 240)
            cli_json(*template(image="other"))
            wait(is_handing_over, 120)
        with log.open("a") as output, Daemon(config, stdout=output, stderr=output):
            wait(lambda: cli(*flag, "server", "list").returncode == 0, 120)
            new = wait(settled, 240)
            assert cli(*flag, "audit").returncode == 0
        assert new["id"] != old["id"]
        assert (new["fault"], new["nics"]) == (None, old["nics"])
        tenant.check([new])
        assert secret not in json.dumps(cli_json(*flag, "config", "check")) + log.read_text()

    @pytest.mark.parametrize("method", ["DELETE", "PUT"])
    def test_a_port_that_is_taken_after_the_look_is_left_alone(self, site, method):
        [port_id] = port_ids(site.apply([FULL[2]]))
        left = just_before(
            site, method, f"/ports/{port_id}", lambda: give(site, port_id, "stranger")
        )
        if method == "DELETE":
            site.delete()
        else:
            down = FULL[2] | {"port_extra_properties": {"admin_state_up": False}}
            assert "stranger has taken it" in site.apply([down])["fault"]
        port = site.tenant.ports()[port_id]
        assert (left, port["device_id"], port["admin_state_up"]) == ([], "stranger", True)

    def test_a_floating_ip_that_is_taken_after_the_look_is_left_alone(self, site):
        ids = site.tenant.ids
        just_before(site, "PUT", ids["f1"], lambda: lead(site, "f1", ids["mine"]))
        assert "now leads to the port" in site.apply([FULL[0]])["fault"]
        assert site.tenant.floating_ips()[ids["f1"]]["port_id"] == ids["mine"]

    def test_a_harmless_change_after_the_look_only_costs_another_look(self, site):
        [port_id] = port_ids(site.apply([FULL[2]]))
        path = f"/ports/{port_id}"
        just_before(
            site, "DELETE", path, lambda: site.tenant.neutron("PUT", path, {"port": {"name": "x"}})
        )
        site.delete()
        assert site.front.changes().count(("DELETE", path)) == 2
        site.check()
