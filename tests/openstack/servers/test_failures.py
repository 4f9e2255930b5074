"""Outages, refusals, skipped tasks and other people's things."""

import pytest

from moorage_rpc.exceptions import FloatingIpInUse, InvalidRequest, PortInUse
from tests.openstack.servers.rig import SETTLE_TIME
from tests.openstack.servers.scenarios import FULL, MAC, give, port_ids


def task(site):
    [only] = site.app.tasks()
    return only


def lock(site, server, action="lock"):
    site.tenant.nova("POST", f"/servers/{server['id']}/action", {action: None})


@pytest.fixture
def administrator(site, monkeypatch):
    """The fake lists every project's things, and its own are in the one called `project`."""
    monkeypatch.setattr("keystoneauth1.session.Session.get_project_id", lambda _: "project")
    return site


@pytest.mark.parametrize(
    ("items", "fields", "words"),
    [
        ([], {"image": None}, "image: .* needs an image's name or id"),
        ([], {"image": {"id": "x"}}, "image: "),
        ([], {"project_id": "theirs"}, "project_id: "),
        ([], {"tags": ["moorage-1"]}, "tags: "),
        ([], {"user_data": "é" * 24575}, "user_data: Nova takes at most 49149 bytes"),
        ([FULL[2] | {"port_extra_properties": {"description": "x"}}], {}, "cannot set description"),
        ([FULL[1], FULL[1]], {}, r"networks\[1\]: port .* is given twice"),
    ],
)
def test_refused_at_once(site, items, fields, words):
    with pytest.raises(InvalidRequest, match=words):
        site.ask(items, **fields)
    assert site.call("list_servers") == site.front.calls == []


def test_a_plan_comes_from_the_record(site):
    assert [port["action"] for port in site.plan(FULL)["ports"]] == ["create", "attach", "create"]
    site.apply(FULL)
    site.front.calls.clear()
    assert site.plan(FULL)["action"] == "none"
    plan = site.plan([FULL[0], {"network": "front"}], image="other")
    assert (plan["action"], plan["replaced_for"]) == ("replace", ["image"])
    assert [port["action"] for port in plan["ports"]] == ["keep", "create", "detach", "delete"]
    assert site.front.calls == []


def test_what_one_server_has_no_other_gets_even_in_a_hand_over(site):
    old, mine = site.apply(FULL), site.tenant.ids["mine"]
    with pytest.raises(FloatingIpInUse):
        site.ask(FULL[:1], name="thief")
    with pytest.raises(PortInUse):
        site.ask([{"port": mine}], name="thief")
    site.ask(FULL, image="other")
    site.until(lambda: not site.tenant.ports()[mine]["device_id"])
    site.ask([{"port": "mine"}], name="thief")
    site.rest()
    assert f"in use by {old['name']}" in site.show("thief")["fault"]
    site.check()


def test_what_a_stranger_has_is_neither_taken_nor_deleted(site):
    tenant, old = site.tenant, site.apply(FULL)
    theirs = tenant.create("port", "theirs", network_id=tenant.ids["back"], device_id="stranger")
    tenant.neutron("PUT", f"/floatingips/{tenant.ids['f1']}", {"floatingip": {"port_id": theirs}})
    give(site, port_ids(old)[2], "stranger")
    assert f"leads to the port {theirs}" in site.apply(FULL)["fault"]
    assert "in use by stranger" in site.apply([{"port": "theirs"}])["fault"]
    site.delete()
    assert tenant.ports().keys() == {theirs, port_ids(old)[2], tenant.ids["mine"]}
    assert tenant.floating_ips()[tenant.ids["f1"]]["port_id"] == theirs


def test_a_port_that_a_stranger_has_got_keeps_its_floating_ip(site):
    ports = port_ids(site.apply(FULL[:2]))
    for port_id in ports:
        give(site, port_id, "stranger")
    site.delete()
    assert [each["port_id"] for each in site.tenant.floating_ips().values()] == ports


def test_a_floating_ip_that_is_taken_during_the_build_is_a_fault(site):
    tenant = site.tenant
    site.ask(FULL[:1])
    site.until(tenant.servers)
    body = {"floatingip": {"port_id": tenant.ids["mine"]}}
    tenant.neutron("PUT", f"/floatingips/{tenant.ids['f1']}", body)
    site.rest()
    assert f"leads to the port {tenant.ids['mine']}" in site.show()["fault"]
    assert tenant.floating_ips()[tenant.ids["f1"]]["port_id"] == tenant.ids["mine"]


@pytest.mark.parametrize("change", ["update", "replacement"])
def test_a_rollback_gives_back_a_port_that_was_attached_by_hand(site, change):
    old, mine = site.apply([]), site.tenant.ids["mine"]
    give(site, mine, old["id"])
    site.front.once("refusal", "PUT", site.tenant.ids["f2"])
    back = site.apply([FULL[1]], image="plain" if change == "update" else "other")
    assert "refusal" in back["fault"]
    assert site.tenant.ports()[mine]["device_id"] == old["id"]


def test_a_rollback_does_not_insist_on_a_port_that_was_detached_before(site):
    lock(site, old := site.apply([FULL[2]]))
    give(site, port_ids(old)[0], "")
    assert "is locked" in site.apply([FULL[2]])["fault"]


def test_a_rollback_leaves_a_port_that_a_stranger_has_taken_meanwhile(site):
    [port_id] = port_ids(site.apply([FULL[2]]))
    site.ask([FULL[2] | {"port_extra_properties": {"mac_address": MAC}}], image="other")
    site.until(lambda: len(site.tenant.servers()) == 2)
    give(site, port_id, "stranger")
    taken = site.tenant.ports()[port_id]
    site.rest()
    assert site.show()["fault"]
    assert site.tenant.ports()[port_id] == taken


def test_a_port_whose_mac_nova_overwrites_is_unplugged_only_once(site):
    """Nova gives a port the MAC of the physical function that it passes through."""
    [port_id] = port_ids(site.apply([FULL[2]]))

    def overwrite(method, path):
        if method == "POST" and path.endswith("interface"):
            site.cloud.all["ports"][port_id]["mac_address"] = "02:00:00:00:00:ff"

    site.front.trouble = overwrite
    server = site.apply([FULL[2] | {"port_extra_properties": {"mac_address": MAC}}])
    assert (server["fault"], server["nics"][0]["mac_address"]) == (None, "02:00:00:00:00:ff")


def test_a_soft_deleted_instance_does_not_pass_for_applied(site):
    site.cloud.soft_deletes, old = True, site.apply(FULL)
    site.tenant.nova("DELETE", f"/servers/{old['id']}")
    site.tick()
    assert "restore or force-delete it" in site.apply(FULL)["fault"]
    site.tenant.nova("POST", f"/servers/{old['id']}/action", {"forceDelete": None})
    site.tick()
    assert site.apply(FULL)["fault"] is None
    site.check()


def test_an_ambiguous_name_is_a_fault(site):
    site.tenant.network("front", "10.7.0.0/24")
    assert "is ambiguous: 2 have it" in site.apply(FULL)["fault"]


def test_of_things_with_one_name_the_project_s_own_is_meant(administrator):
    site, tenant = administrator, administrator.tenant
    front, web = tenant.ids["front"], tenant.ids["web"]
    tenant.network("front", "10.7.0.0/24", project_id="theirs")
    tenant.create("security-group", "web", project_id="theirs")
    [port_id] = port_ids(site.apply([{"network": "front"}], security_groups=[tenant.name("web")]))
    port = site.cloud.all["ports"][port_id]
    assert (port["network_id"], port["security_groups"]) == (front, [web])


def test_a_name_never_means_what_another_project_keeps_to_itself(administrator):
    site, tenant = administrator, administrator.tenant
    private = {"project_id": "theirs", "shared": False}
    network = tenant.network("private", "10.7.0.0/24", **private)
    site.cloud.all["subnets"][tenant.ids["private-0"]]["project_id"] = "theirs"
    site.cloud.all["ports"][tenant.ids["mine"]]["project_id"] = "theirs"
    tenant.create("security-group", "open", **private)
    for kind, word in ("network", "private"), ("subnet", "private-0"), ("port", "mine"):
        assert f"there is no {kind} {word}" in site.apply([{kind: word}])["fault"]
    groups = [tenant.name("open")]
    assert "there is no security group" in site.apply([], security_groups=groups)["fault"]
    assert site.apply([{"network": network}])["fault"] is None
    site.cloud.all["networks"][network]["shared"] = True
    assert site.apply([{"network": "private"}, {"subnet": "private-0"}])["fault"] is None


def test_allocate_network_passes_over_those_of_other_projects(administrator):
    site, ids = administrator, administrator.tenant.ids
    site.cloud.all["networks"][ids["front"]] |= {"project_id": "theirs", "shared": False}
    [nic] = site.apply([{"allocate_network": "auto"}])["nics"]
    assert nic["network_id"] == ids["back"]


def test_allocate_network_takes_the_only_one_and_keeps_it(site):
    auto = [{"allocate_network": "auto"}]
    assert "there are 2" in site.apply(auto)["fault"]
    back = site.cloud.all["networks"].pop(site.tenant.ids["back"])
    server = site.apply(auto)
    assert server["nics"][0]["network_id"] == site.tenant.ids["front"]
    site.cloud.all["networks"][back["id"]] = back
    assert site.apply(auto) == server
    assert site.apply([{"allocate_network": "none"}])["nics"] == []
    site.check()


def test_an_outage_is_retried(site):
    site.front.trouble = lambda *_: "outage"
    site.ask(FULL)
    site.until(lambda: task(site)["failures"] == 3)
    assert "Neutron answered 503" in task(site)["last_error"]
    assert (site.show()["status"], site.show()["fault"]) == ("BUILD", None)
    site.front.trouble = lambda *_: None
    site.rest()
    assert site.show()["status"] == "ACTIVE"


@pytest.mark.parametrize("calls_before", [0, 5])
def test_a_service_that_is_down_at_first_use_is_found_later(site, calls_before):
    def go_down(method, path):
        site.front.is_down = len(site.front.calls) == calls_before

    site.front.trouble, site.front.is_down = go_down, not calls_before
    site.ask(FULL)
    site.until(lambda: task(site)["failures"] == 2)
    assert "cannot be reached" in task(site)["last_error"]
    site.front.is_down = False
    site.rest()
    assert site.show()["status"] == "ACTIVE"


def test_a_call_that_times_out_is_found_and_not_repeated(site, monkeypatch):
    monkeypatch.setattr("moorage.openstack.sessions._TIMEOUT_SECONDS", 1)
    site.restart()
    site.front.once("slow", "POST", "/servers")
    assert site.apply(FULL)["fault"] is None
    assert "timed out" in site.app.events("task.failed")[0]["last_error"]
    assert site.front.calls.count(("POST", "/servers")) == 1


def test_a_lost_call_is_repeated_only_after_the_settle_time(site):
    site.front.once("lost", "POST", "/ports")
    began = site.app.database.now
    site.ask(FULL[:1])
    site.until(lambda: "may yet take effect" in (task(site)["waiting_for"] or ""))
    site.until(lambda: len(site.front.changes()) > 1)
    assert site.app.database.now - began >= SETTLE_TIME


@pytest.mark.parametrize("path", ["/ports", "/servers"])
def test_the_twin_of_a_call_that_lands_even_later_is_removed(site, path):
    site.front.once("late", "POST", path)
    site.ask([FULL[2]])
    site.until(lambda: ("POST", "/servers") in site.front.calls[1:] and site.tenant.servers())
    site.front.land()
    site.rest()
    assert site.show()["status"] == "ACTIVE"
    site.check()


def test_a_500_that_stays_rolls_back(site):
    old = site.apply(FULL[:1])
    site.front.trouble = lambda m, path: m == "POST" and path.endswith("interface") and "crash"
    back = site.apply(FULL)
    assert "Nova answered 500" in back["fault"]
    assert back["nics"] == old["nics"]
    site.check()


def test_a_build_that_takes_too_long_rolls_back(site):
    site.ask(FULL)
    site.app.settle(seconds=1)
    site.app.database.now += 1800
    site.app.settle()
    site.rest()
    assert "within 1800 s" in site.show()["fault"]
    site.check()


def test_a_refused_deletion_is_retried(site):
    lock(site, server := site.apply(FULL))
    site.call("delete_server", name=server["name"])
    site.until(lambda: task(site)["failures"] == 2)
    assert "is locked" in task(site)["last_error"]
    assert site.show()["status"] == "DELETING"
    lock(site, server, "unlock")
    site.rest()
    site.check()


def test_skipping_a_build_rolls_it_back(site):
    old = site.apply(FULL)
    site.ask([*FULL, {"network": "front"}], image="other")
    site.until(lambda: len(site.tenant.servers()) == 2)
    site.call("skip_task", task_id=task(site)["id"])
    site.audit()
    site.rest()
    assert site.show() == old | {"fault": "The task was skipped"}
    site.check()


def test_skipping_a_clean_up_names_what_is_left(site):
    lock(site, old := site.apply([FULL[2]]))
    site.ask([FULL[0]], image="other")
    site.until(lambda: task(site)["failures"])
    site.call("skip_task", task_id=task(site)["id"])
    site.rest()
    new = site.show()
    assert (new["status"], new["nics"][0]["ip_address"]) == ("ACTIVE", "10.0.1.7")
    assert new["fault"].endswith(f"left in the cloud: {old['id']}, {port_ids(old)[0]}")


def test_skipping_a_deletion_forgets_the_server(site, caplog):
    server = site.apply(FULL)
    site.call("delete_server", name=server["name"])
    site.call("skip_task", task_id=task(site)["id"])
    assert site.call("list_servers") == site.app.tasks() == []
    assert server["id"] in caplog.text
    assert server["id"] in site.tenant.servers()


def test_skipping_a_request_that_has_not_begun_drops_it(site):
    site.ask(FULL)
    site.call("skip_task", task_id=task(site)["id"])
    site.rest()
    assert (site.show()["status"], site.front.calls) == ("ERROR", [])
