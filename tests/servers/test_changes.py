"""A change of a built server is applied as asked, or refused."""

import pytest

from moorage_rpc.exceptions import Conflict, InvalidRequest
from tests.servers.rig import FLAVOR, spec

APART = {"uuid": "apart", "policy": "anti-affinity"}


@pytest.mark.parametrize(
    "change",
    [
        {"scheduler_hints": {"group": "apart"}},
        {"project_id": "other"},
        {"key_name": "other"},
        {"config_drive": True},
    ],
)
def test_what_only_a_build_can_apply_needs_a_replacement(site, change):
    site.call("update_inventory", server_groups=[APART])
    old = site.apply()
    for method in ("plan_server", "apply_server"):
        with pytest.raises(InvalidRequest, match=f"{min(change)}: a server that is built cannot"):
            site.call(method, server=spec(**change))
    assert site.apply(image="two", **change)["id"] != old["id"]
    with pytest.raises(InvalidRequest, match=min(change)):
        site.ask(image="two")
    site.check()


def test_a_build_that_has_begun_counts_as_built(site):
    site.ask()
    site.step()
    with pytest.raises(InvalidRequest, match="key_name"):
        site.ask(key_name="other")


@pytest.mark.parametrize(
    ("key", "value", "policy"),
    [
        ("flavor", FLAVOR | {"vcpus": 2}, "RESIZE"),
        ("image", "two", "REBUILD"),
        ("image", "two", "REBUILD_PRESERVE_EPHEMERAL"),
        ("user_data", "new", "REBUILD"),
    ],
)
def test_a_policy_that_keeps_the_instance_never_replaces_it(site, key, value, policy):
    old = site.apply(**{f"{key}_update_policy": policy})
    with pytest.raises(InvalidRequest, match=f"{key}: moorage cannot change it by {policy}"):
        site.ask(**{key: value, f"{key}_update_policy": policy})
    assert site.apply(**{key: value, f"{key}_update_policy": "REPLACE"})["id"] != old["id"]


def test_ignored_user_data_replaces_nothing_then_or_later(site):
    old = site.apply(user_data="a")
    assert site.apply(user_data="b", user_data_update_policy="IGNORE") == old
    assert site.apply(user_data="b") == old
    assert len(site.compute.builds) == 1


def test_a_group_cannot_be_changed_against_its_running_servers(site):
    site.call("update_inventory", server_groups=[APART | {"policy": "affinity"}])
    ids = [site.apply(name=name, scheduler_hints={"group": "apart"})["id"] for name in "xy"]
    for group in APART, APART | {"uuid": "new", "members": ids}:
        with pytest.raises(Conflict, match="has 2 members on"):
            site.call("update_inventory", server_groups=[group])
    assert [each.policy for each in site.app.components.placement.groups.all()] == ["affinity"]
    site.call("update_inventory", server_groups=[APART | {"rules": {"max_server_per_host": 2}}])
