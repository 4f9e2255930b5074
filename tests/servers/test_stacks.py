"""Whose a server is, and that a refused stack changes nothing."""

import json

import pytest

from moorage_rpc.exceptions import Conflict, InvalidRequest, IpAddressInUse
from tests.integration.programs import write_tree
from tests.servers.rig import Site, spec


def apply(site, server=None, name="shop", **fields):
    stack = {"name": name, "template": "/a/shop.yaml", "servers": {"vm": server or spec()}}
    reply = site.call("apply_stack", stack=stack | fields)
    site.app.settle()
    return reply


def parts(prefix):
    return {
        "networks": {"net": {"id": f"{prefix}-net", "subnets": [{"cidr": "10.7.0.0/24"}]}},
        "ports": {"port": {"id": f"{prefix}-port", "network": f"{prefix}-net"}},
        "floating_ips": {"ip": {"id": f"{prefix}-ip", "network": "public"}},
    }


def everything(site):
    return [site.call(f"list_{kind}") for kind in ("servers", "networks", "ports", "floating_ips")]


def stored_without_a_maker(site, **fields):
    server = site.apply(**fields)
    records = site.app.components.servers.records
    with site.app.store.writing() as tx:
        tx.update(records, records.by_id[server["name"]], is_standalone=False)
    return server


def test_another_stack_is_refused_and_makes_nothing(site):
    apply(site)
    site.restart()
    before = everything(site)
    with pytest.raises(Conflict, match=r"resource vm: .* belongs to the stack shop"):
        apply(site, spec(image="two"), "staging", adopt=["web"], **parts("staging"))
    assert everything(site) == before
    assert site.show()["stack"] == "shop"


def test_a_refusal_by_the_last_server_leaves_nothing_behind(site):
    before = everything(site)
    with pytest.raises(IpAddressInUse, match="resource vm"):
        apply(site, spec([{"network": "back", "fixed_ip": "10.1.0.99"}]), **parts("shop"))
    assert everything(site) == before
    site.check()


def test_a_server_of_a_stack_is_not_applied_by_hand_until_it_is_deleted(site):
    apply(site)
    with pytest.raises(Conflict, match="belongs to the stack shop"):
        site.ask(image="two")
    site.call("delete_server", name="web")
    assert site.apply(image="two")["stack"] is None
    site.call("delete_server", name="web")
    apply(site)
    assert site.show()["stack"] == "shop"
    site.check()


def test_a_server_made_by_hand_is_taken_only_on_request(site):
    server = site.apply()
    with pytest.raises(Conflict, match="made by hand; give --adopt web"):
        apply(site)
    apply(site, adopt=["web"])
    assert site.show() == server | {"stack": "shop"}


def test_a_modules_server_is_never_taken(make_app, tmp_path):
    release = json.dumps({"servers": [spec()]})
    modules = write_tree(tmp_path / "modules", {"edge/templates/web.yaml": release})
    site = Site(make_app, modules={"modules_dir": str(modules)})
    site.app.settle()
    with pytest.raises(Conflict, match=r"belongs to .*edge"):
        apply(site, adopt=["web"])
    site.delete()  # it leaves the release, so its name is free
    apply(site)
    site.call("configure_module", name="edge", enabled=False)
    site.app.settle()
    assert (site.show()["stack"], site.show()["status"]) == ("shop", "ACTIVE")


@pytest.mark.parametrize("kind", ["servers", "networks", "ports", "floating_ips"])
def test_another_file_of_the_same_name_is_not_the_same_stack(site, kind):
    made = parts("shop") | {"ports": {"p": {"id": "p", "network": "back"}}}
    only = {"servers": {}, kind: made.get(kind, {"vm": spec()})}
    apply(site, is_named=False, **only)
    with pytest.raises(Conflict, match=r"made from /a/shop\.yaml; give --stack shop"):
        apply(site, template="/b/shop.yaml", is_named=False, **only)
    apply(site, template="/b/shop.yaml", **only)
    apply(site, template="/b/shop.yaml", is_named=False, **only)


@pytest.mark.parametrize("kind", ["networks", "ports", "floating_ips"])
def test_another_stack_does_not_take_a_network_port_or_floating_ip(site, kind):
    apply(site, servers={}, **parts("shop"))
    with pytest.raises(Conflict, match="belongs to the stack shop"):
        apply(site, name="staging", servers={}, **{kind: parts("shop")[kind]})


@pytest.mark.parametrize(
    ("name", "change", "is_named", "is_taken"),
    [
        ("web", {"flavor_update_policy": "RESIZE"}, False, True),
        ("web", {"image": "two"}, True, False),
        ("web", {"tags": ["new"]}, True, False),
        ("shop-vm", {"tags": ["new"]}, False, True),
        ("shop-vm", {"image": "two"}, False, False),
        ("shop-vm", {"user_data": "new"}, True, False),
    ],
)
def test_a_server_stored_without_a_maker(site, name, change, is_named, is_taken):
    server = stored_without_a_maker(site, name=name)
    if is_taken:
        apply(site, spec(name=name, **change), is_named=is_named)
    else:
        with pytest.raises(Conflict, match="has no recorded stack"):
            apply(site, spec(name=name, **change), is_named=is_named)
    assert site.show(name) == server | {"stack": "shop" if is_taken else None}


def test_a_new_name_is_refused_and_a_server_that_has_left_is_named(site):
    apply(site)
    with pytest.raises(Conflict, match="web cannot be renamed to www"):
        apply(site, spec(name="www"))
    assert apply(site, servers={})["left"][0]["name"] == "web"
    assert site.show()["status"] == "ACTIVE"


@pytest.mark.parametrize("image", ["one", "broken"])
def test_a_server_waits_for_the_one_that_it_depends_on(site, image):
    servers = {"vm": spec(), "db": spec(name="db", image=image)}
    stack = {"name": "shop", "template": "/t", "servers": servers, "depends_on": {"vm": ["db"]}}
    site.call("apply_stack", stack=stack)
    while site.show("db")["status"] == "BUILD":
        assert len(site.compute.running) <= 1
        site.step()
    site.app.settle(1)
    assert site.show()["status"] == site.show("db")["status"]
    assert ("depends on the server db" in str(site.show()["fault"])) == (image == "broken")
    site.check()


def test_an_immutable_parameter_keeps_its_value(site):
    apply(site, immutable={"image": "1"})
    apply(site, spec(description="new"), immutable={"image": "1", "zone": "2"})
    before = everything(site)
    with pytest.raises(Conflict, match="the parameter image is immutable"):
        apply(site, spec(image="two"), immutable={"image": "2"})
    assert everything(site) == before


def test_two_first_applies_cannot_give_a_stack_two_passwords(site):
    apply(site, generated={"secret": {"value": "one", "digest": "same"}})
    with pytest.raises(Conflict, match="someone else has just applied"):
        apply(site, generated={"secret": {"value": "two", "digest": "same"}})


def test_nothing_is_deleted_before_the_last_step(site):
    apply(site)
    remove = [{"kind": "server", "id": "web"}]
    apply(site, servers={}, later=["db"], remove=remove)
    assert (site.show()["status"], site.call("list_stacks")[0]["status"]) == (
        "ACTIVE",
        "INCOMPLETE",
    )
    apply(site, servers={"db": spec(name="db")})
    site.app.settle(2)
    assert [each["name"] for each in site.call("list_servers")] == ["db"]


def test_an_adopted_server_is_taken_to_have_the_templates_rules(site):
    server = stored_without_a_maker(site, name="shop-vm", security_groups=["g"])
    wanted = spec(name="shop-vm", security_groups=["g"], security_group_rules={"g": [{}]})
    with pytest.raises(InvalidRequest, match="security_group_rules"):
        apply(site, wanted)
    apply(site, wanted, adopt=["shop-vm"])
    apply(site, wanted)
    assert site.show("shop-vm") == server | {"stack": "shop"}
