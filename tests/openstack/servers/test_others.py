"""What other people do in the cloud, before a look or just after it, is not undone."""

import pytest

from moorage_rpc.exceptions import Conflict
from tests.openstack.servers.scenarios import FULL, give, lead, port_ids
from tests.openstack.servers.test_failures import lock, task


def test_a_port_that_a_trunk_has_is_not_free(site):
    site.cloud.all["ports"][site.tenant.ids["mine"]]["device_owner"] = "trunk:subport"
    assert "in use by trunk:subport" in site.apply([FULL[1]])["fault"]


def test_a_rollback_returns_a_floating_ip_to_its_address_of_several(site):
    site.apply([FULL[1]])
    mine, f2 = site.tenant.ids["mine"], site.tenant.ids["f2"]
    site.cloud.all["ports"][mine]["fixed_ips"].append({"subnet_id": "", "ip_address": "10.1.0.200"})
    lead(site, "f2", mine, fixed_ip_address="10.1.0.200")
    site.front.once("refusal", "PUT", site.tenant.ids["f1"])
    items = [{"port": "mine"}, FULL[2] | {"floating_ip": "f2"}, FULL[0]]
    assert "refusal" in site.apply(items)["fault"]
    floating = site.tenant.floating_ips()[f2]
    assert site.front.changes().count(("PUT", f"/floatingips/{f2}")) > 2
    assert (floating["port_id"], floating["fixed_ip_address"]) == (mine, "10.1.0.200")


def test_a_rollback_leads_no_floating_ip_to_a_strangers_port(site):
    first, _ = port_ids(site.apply([FULL[0], FULL[2]]))
    f1, f2 = site.tenant.ids["f1"], site.tenant.ids["f2"]

    def take_and_refuse(method, path):
        if method == "PUT" and path.endswith(f2):
            give(site, first, "stranger")
            return "refusal"
        return None

    site.front.trouble = take_and_refuse
    items = [FULL[2] | {"floating_ip": "f1"}, FULL[0] | {"floating_ip": "f2"}]
    assert site.apply(items)["fault"]
    assert site.tenant.floating_ips()[f1]["port_id"] is None


@pytest.mark.parametrize("kind", ["port", "volume"])
def test_a_replacement_loses_nothing_that_was_attached_by_hand(site, kind):
    old = site.apply([FULL[2]])
    if kind == "port":
        give(site, site.tenant.ids["mine"], old["id"])
    else:
        site.cloud.all["servers"][old["id"]]["os-extended-volumes:volumes_attached"] = [{"id": "v"}]
    site.front.calls.clear()
    assert f"would lose the {kind}" in site.apply([FULL[2]], image="other")["fault"]
    assert site.front.changes() == []


def test_a_lock_stops_an_administrator_too(site):
    site.cloud.ignores_locks = True
    lock(site, old := site.apply([FULL[2]]))
    assert "is locked" in site.apply([FULL[2]], image="other")["fault"]
    site.call("delete_server", name=old["name"])
    site.until(lambda: task(site)["failures"])
    assert list(site.tenant.servers()) == [old["id"]]


def test_a_server_is_not_taken_for_deleted_in_another_project(site, monkeypatch):
    project = ["project"]
    monkeypatch.setattr("keystoneauth1.session.Session.get_project_id", lambda _: project[0])
    server = site.apply([FULL[2]])
    project[0] = "other"
    site.call("delete_server", name=server["name"])
    site.until(lambda: task(site)["failures"])
    assert "is in the project project" in task(site)["last_error"]
    project[0] = "project"
    site.rest()
    site.check()


def test_the_tag_of_an_attached_port_cannot_change(site):
    site.apply([FULL[2]])
    assert "tag of an attached port" in site.apply([FULL[2] | {"tag": "new"}])["fault"]


def test_novas_words_quote_no_secret(site):
    site.ask(user_data="password: hunter2")
    site.until(site.tenant.servers)
    [server] = site.cloud.all["servers"].values()
    site.cloud.pass_time()
    server.update(status="ERROR", fault={"message": f"Bad value: {server['user_data']}"})
    site.rest()
    assert site.show()["fault"].endswith("Bad value: ******")


def test_a_stack_keeps_its_servers_and_their_order(site):
    servers = {name: site.tenant.spec(name=name) for name in ("web", "db")}
    stack = {"name": "shop", "template": "/t", "servers": servers}
    site.call("apply_stack", stack=stack | {"depends_on": {"web": [servers["db"]["name"]]}})
    site.until(site.tenant.servers)
    assert [each["name"] for each in site.tenant.servers().values()] == [servers["db"]["name"]]
    site.rest()
    for take in site.ask, lambda: site.call("apply_stack", stack=stack | {"name": "staging"}):
        with pytest.raises(Conflict, match="belongs to the stack shop"):
            take()
    assert site.show()["status"] == "ACTIVE"
    site.check()
