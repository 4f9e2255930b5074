import itertools

import pytest

from moorage_rpc import exceptions as errors
from tests.servers.rig import FLAVOR, HOSTS, MAC, spec, with_mac

FIXED = {"network": "front", "fixed_ip": "10.0.0.7", "floating_ip": "f1"}
OLD = [FIXED, {"port": "mine"}, {"network": "back"}]
NEW = [{"port": "mine", "floating_ip": "f1"}, FIXED | {"floating_ip": "f2"}, {"network": "six"}]


def addresses(server):
    return [(nic["ip_address"], nic["floating_ip"]) for nic in server["nics"]]


def skip(site):
    site.call("skip_task", task_id=site.app.tasks()[0]["id"])


@pytest.mark.parametrize(
    ("change", "action"),
    [
        ({}, "none"),
        ({"metadata": {"a": "b"}}, "update"),
        ({"image": "two"}, "replace"),
        ({"user_data": "#!/bin/sh"}, "replace"),
        ({"flavor": FLAVOR | {"vcpus": 2}}, "replace"),
        ({"availability_zone": "nova"}, "replace"),
    ],
    ids=str,
)
def test_a_change_does_what_its_plan_says_and_keeps_the_ports(site, change, action):
    old = site.apply(OLD)
    plan = site.call("plan_server", server=spec(OLD, **change))
    assert (plan["action"], site.show()) == (action, old)
    assert site.ask(OLD, **change)["status"] == "UPDATING"
    site.app.settle()
    new = site.show()
    assert (new["id"] != old["id"], new["fault"]) == (action == "replace", None)
    assert new["nics"] == old["nics"]
    site.check()


@pytest.mark.parametrize("is_call_made", [False, True], ids=["before-the-call", "after-the-call"])
@pytest.mark.parametrize(
    "work", ["create", "failed-create", "alternate", "replace", "failed-replace", "delete"]
)
def test_a_crash_after_any_step_leaves_nothing_behind(site, work, is_call_made):
    has_old = work in ("replace", "failed-replace", "delete")
    for steps in itertools.count():
        old, ports = site.apply(OLD) if has_old else None, site.ports()
        site.compute.failing_builds = int(work == "alternate")
        if work == "delete":
            site.call("delete_server", name="web")
        else:
            site.ask(NEW, image="broken" if "failed" in work else "two")
        for _ in range(steps):
            site.step()
        if not is_call_made:
            site.app.turn()
        had_ended = not site.app.tasks()
        site.restart()
        site.app.settle()
        site.check()
        if work == "delete":
            assert site.call("list_servers") == []
        elif "failed" in work:
            assert "no such image" in site.show()["fault"]
            assert site.ports() == ports
            assert site.show()["nics"] == (old["nics"] if old else [])
        else:
            assert addresses(site.show()) == [
                ("10.1.0.99", "203.0.113.2"),
                ("10.0.0.7", "203.0.113.3"),
                ("2001:db8::2", None),
            ]
        if work != "delete":
            site.delete()
        if had_ended:
            break
    assert steps > 0


@pytest.mark.parametrize(("failures", "status"), [(1, "ACTIVE"), (2, "ACTIVE"), (3, "ERROR")])
def test_a_failed_build_tries_each_alternate_once(site, failures, status):
    site.compute.failing_builds = failures
    assert site.apply(OLD)["status"] == status
    assert len(site.compute.builds) == len(set(site.compute.builds)) == min(failures + 1, 3)
    site.check()


def test_a_deleted_server_tries_no_alternate(site):
    site.ask(OLD, image="broken")
    site.step()
    site.delete()
    assert len(site.compute.builds) == 1
    site.check()


@pytest.mark.parametrize(
    ("items", "fields", "fault"),
    [
        pytest.param([{"network": "tiny"}] * 2, {}, "is full", id="update-in-a-full-subnet"),
        pytest.param([{"network": "tiny"}] * 2, {"image": "two"}, "is full", id="replace-likewise"),
        pytest.param(NEW, {"flavor": FLAVOR | {"memory_mb": 10**7}}, "host", id="no-host"),
    ],
)
def test_a_change_that_finds_no_room_changes_nothing(site, items, fields, fault):
    old, ports = site.apply(OLD), site.ports()
    after = site.apply(items, **fields)
    assert fault in after["fault"]
    assert after | {"fault": None} == old
    assert site.ports() == ports
    assert site.apply(OLD) == old
    site.check()


@pytest.mark.parametrize("image", ["one", "two", "broken"])
def test_a_mac_passes_to_the_port_with_the_new_address(site, image):
    site.apply([with_mac(network="front", fixed_ip="10.0.0.7")])
    [nic] = site.apply([with_mac(network="front", fixed_ip="10.0.0.8")], image=image)["nics"]
    assert nic["mac_address"] == MAC
    assert nic["ip_address"] == ("10.0.0.7" if image == "broken" else "10.0.0.8")
    site.check()


def test_a_port_that_stays_gives_up_a_mac_that_another_item_asks_for(site):
    [old] = site.apply([with_mac(subnet="front-0")])["nics"]
    new, kept = site.apply([with_mac(subnet="front-1"), {"subnet": "front-0"}])["nics"]
    assert (new["mac_address"], kept["port_id"]) == (MAC, old["port_id"])
    site.check()


def test_what_a_rollback_needs_stays_promised(site):
    site.apply(OLD)
    site.ask([], image="broken")
    site.step()
    for method, arguments in [
        ("delete_port", {"port": "mine"}),
        ("delete_floating_ip", {"id": "f1"}),
        ("create_port", {"port": {"network": "front", "fixed_ip": "10.0.0.7"}}),
    ]:
        with pytest.raises(errors.Conflict):
            site.call(method, **arguments)


def test_a_replaced_instance_keeps_its_claim_until_its_host_answers(site):
    site.compute.unreachable = {site.apply(OLD)["host"]}
    assert site.apply(OLD, image="two")["status"] == "ACTIVE"
    assert site.apply(NEW, image="two")["status"] == "ACTIVE"
    assert sum(site.app.used().values()) == 2048
    site.compute.unreachable = set()
    site.app.settle(600)
    site.check()


@pytest.mark.parametrize("steps", [0, 1], ids=["queued", "building"])
def test_skipping_a_replacement_rolls_it_back(site, steps):
    old = site.apply(OLD)
    site.ask(NEW, image="two")
    for _ in range(steps):
        site.step()
    skip(site)
    site.app.settle()
    assert site.show() == old | {"fault": "The task was skipped"}
    site.check()


def test_skipping_a_stuck_deletion_ends_it_without_the_agent(site):
    site.apply(OLD)
    site.compute.unreachable = set(HOSTS)
    site.delete()
    assert site.show()["status"] == "DELETING"
    skip(site)
    assert (site.call("list_servers"), list(site.ports())) == ([], ["mine"])
    assert sum(site.app.used().values()) == 0


def test_a_server_that_is_applied_while_it_is_deleted_is_made_anew(site):
    old = site.apply(OLD)
    site.call("delete_server", name="web")
    site.step()
    new = site.apply(OLD)
    assert new["id"] != old["id"]
    assert addresses(new) == addresses(old)
    site.check()


def test_each_outcome_is_announced_once(site):
    for image in ("one", "two", "broken"):
        site.apply(OLD, image=image)
    site.delete()
    for event in ("create.end", "update.end", "error", "delete.end"):
        assert [each["name"] for each in site.app.events(f"server.{event}")] == ["web"]
