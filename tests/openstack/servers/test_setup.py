"""Configuration, and changing the back end under stored servers."""

import json
import sys

import pytest

from moorage_rpc.exceptions import InvalidConfiguration, InvalidRequest, WrongBackend
from tests.harness import host
from tests.integration.programs import write_tree
from tests.openstack.servers.scenarios import FULL
from tests.servers.rig import FLAVOR

OPENSTACK = {"backend": "openstack"}


def switch(site, backend):
    site.sections["servers"] = {"backend": backend}
    site.restart()


def test_a_missing_sdk_names_the_extra(make_app, monkeypatch):
    monkeypatch.setitem(sys.modules, "openstack", None)
    for name in [name for name in sys.modules if name.startswith("moorage.openstack.servers.")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(InvalidConfiguration, match=r"moorage\[openstack\]"):
        make_app(servers=OPENSTACK)


@pytest.mark.parametrize(
    ("options", "words"), [({}, "either cloud or auth_type"), ({"cloud": "mist"}, "mist")]
)
def test_missing_credentials_stop_the_start(make_app, options, words):
    with pytest.raises(InvalidConfiguration, match=words):
        make_app(servers=OPENSTACK, openstack=options)


def test_the_built_in_back_end_knows_no_flavor_by_name(app):
    with pytest.raises(InvalidRequest, match="give the sizes of small"):
        app.call("apply_server", server={"name": "web", "flavor": "small"})


def test_a_server_in_openstack_waits_for_its_back_end(site):
    site.apply(FULL)
    site.ask(FULL, image="other")
    site.until(lambda: len(site.tenant.servers()) == 2)
    shown = site.show()
    switch(site, "builtin")
    for refused in lambda: site.ask(flavor=FLAVOR), lambda: site.plan(flavor=FLAVOR), site.delete:
        with pytest.raises(WrongBackend, match=r"is in OpenStack, but .* is builtin"):
            refused()
    site.tick()
    assert "is in OpenStack; set [servers] backend back" in site.app.tasks()[0]["last_error"]
    assert site.show() == shown
    site.audit()
    switch(site, "openstack")
    site.rest()
    assert site.show()["id"] != shown["id"]
    site.check()


def test_a_built_in_server_is_not_touched_in_openstack(site):
    switch(site, "builtin")
    site.call("update_inventory", hosts=[host("a")])
    server = site.apply(flavor=FLAVOR)
    switch(site, "openstack")
    for refused in site.ask, site.delete:
        with pytest.raises(WrongBackend, match="moorage's own networks"):
            refused()
    assert site.show() == server
    site.audit()


def test_a_server_that_holds_nothing_may_change_sides(site):
    switch(site, "builtin")
    assert site.apply(flavor=FLAVOR)["status"] == "ERROR"
    switch(site, "openstack")
    assert site.apply(FULL)["status"] == "ACTIVE"
    site.check()


def test_a_module_owns_servers_in_openstack(site, tmp_path):
    release = json.dumps({"servers": [site.tenant.spec(FULL)]})
    root = write_tree(tmp_path / "modules", {"010-shop/templates/web.yaml": release})
    site.sections["modules"] = {"modules_dir": str(root)}
    site.restart()
    site.rest()
    assert site.show()["status"] == "ACTIVE"
    site.call("configure_module", name="shop", enabled=False)
    site.rest()
    assert site.call("list_servers") == []
    site.check()
