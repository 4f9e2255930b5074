"""A server follows its instance, and a new flavor resizes it."""

import pytest
from msgspec.structs import replace

from moorage_rpc.exceptions import ClaimConflict, ComputeAgentFailed, InvalidRequest, MoveConflict
from tests.harness import host, request
from tests.servers.rig import FLAVOR, HOSTS

FRONT = [{"network": "front"}]
LARGER = FLAVOR | {"memory_mb": 4096}


@pytest.fixture
def moving(site):
    for name in HOSTS:
        site.app.agent(name, "compute", moves=True)
    return site


def test_a_new_flavor_is_a_resize_by_the_agent(moving):
    old = moving.apply(FRONT)
    moving.call("update_host", host=old["host"], disabled=True)
    new = moving.apply([*FRONT, {"network": "back"}], flavor=LARGER)
    assert (new["id"], new["host"], new["flavor"]["memory_mb"]) == (old["id"], "b", 4096)
    assert (new["status"], len(new["nics"])) == ("ACTIVE", 2)
    assert moving.compute.migrations[0][1]["nics"] == old["nics"]
    moving.check()


def test_a_failed_resize_leaves_the_server_as_it_was(moving):
    old = moving.apply(FRONT)
    moving.compute.migration_errors = [ComputeAgentFailed("the guest is busy")]
    fault = "The resize was reverted: the guest is busy"
    assert moving.apply(FRONT, flavor=LARGER) == old | {"fault": fault}
    assert moving.apply(FRONT, flavor=LARGER)["fault"] is None
    moving.check()


def test_without_an_agent_a_resize_is_confirmed_at_once(site):
    for agent in site.call("list_agents"):
        site.call("delete_agent", agent_id=agent["id"])
    old = site.apply(FRONT)
    assert site.apply(FRONT, flavor=LARGER, flavor_update_policy="RESIZE")["id"] == old["id"]
    assert site.app.used()["a"] == 4096


@pytest.mark.parametrize(
    "change",
    [{"flavor": FLAVOR | {"root_gb": 0}}, {"flavor": LARGER, "flavor_update_policy": "REPLACE"}],
)
def test_a_smaller_disk_or_the_policy_makes_it_a_replacement(moving, change):
    assert moving.apply(FRONT)["id"] != moving.apply(FRONT, **change)["id"]
    moving.check()


def test_an_agent_that_cannot_move_means_a_replacement_unless_forbidden(site):
    old = site.apply(FRONT)
    with pytest.raises(InvalidRequest, match="RESIZE"):
        site.ask(FRONT, flavor=LARGER, flavor_update_policy="RESIZE")
    assert site.apply(FRONT, flavor=LARGER)["id"] != old["id"]


def test_a_new_flavor_does_not_replace_a_server_that_one_report_omitted(moving):
    old = moving.apply(FRONT)
    moving.call("update_inventory", hosts=[host("a", instances=[old["id"]])])
    moving.call("update_inventory", hosts=[host("a")])
    new = moving.apply(FRONT, flavor=LARGER)
    assert new["id"] == old["id"]
    assert "until a host lists it" in new["fault"]
    moving.call("update_inventory", hosts=[host("a", instances=[old["id"]])])
    assert moving.apply(FRONT, flavor=LARGER)["flavor"]["memory_mb"] == 4096
    moving.check()


def test_deleting_a_dead_agent_does_not_let_a_resize_pass_as_done(moving):
    old = moving.apply(FRONT)
    agents = moving.app.components.agents
    with moving.app.store.writing() as tx:
        agent = tx.update(agents.records, agents.find("compute", "a"), alive=False)
    moving.call("delete_agent", agent_id=agent.id)
    new = moving.apply(FRONT, flavor=LARGER)
    assert (new["host"], new["flavor"]) == (old["host"], old["flavor"])
    assert "dead compute agent" in new["fault"]
    moving.check()


def test_a_resize_replaces_extra_specs_that_an_older_release_let_through(moving):
    uuid = moving.apply(FRONT)["id"]
    servers, instances = moving.app.components.servers.records, moving.app.components.instances
    with moving.app.store.writing() as tx:
        old = servers.by_id["web"].current
        flavor = replace(old.spec.flavor, extra_specs={"trait:ssd": "required"})
        current = replace(old, spec=replace(old.spec, flavor=flavor))
        tx.update(servers, servers.by_id["web"], current=current)
        instances.put(tx, replace(instances.get(uuid), request_id=None))
    moving.ask(FRONT, flavor=LARGER)
    moving.app.settle(turns=20)
    assert len(moving.compute.migrations) == 1
    assert moving.show()["flavor"]["extra_specs"] == {}
    moving.check()


def test_the_late_cleanup_of_a_failed_build_spares_a_server_that_moved_there(moving):
    moving.compute.failing_builds, moving.compute.unreachable = 1, {"a"}
    server = moving.apply(FRONT)
    assert server["host"] == "b"
    moving.compute.unreachable = set()
    moving.call("move_instance", instance_uuid=server["id"], host="a")
    moving.app.settle(3600)
    assert moving.compute.running == {("a", server["id"])}
    moving.check()


def test_a_deletion_waits_for_the_agents_move(moving):
    moving.call("move_instance", instance_uuid=moving.apply(FRONT)["id"])
    moving.delete()
    assert moving.call("list_servers") == []
    moving.check()


def test_a_servers_claim_is_not_the_callers_to_change(site):
    uuid = site.apply(FRONT)["id"]
    site.app.database.now += 4000
    site.call("update_inventory", hosts=[host("a", instances=[])])
    assert site.call("show_instance", instance_uuid=uuid)["state"] == "claimed"
    with pytest.raises(ClaimConflict, match="the server web"):
        site.call("select_destinations", **request(ids=[uuid], ignore_hosts=["a"]))
    site.call("delete_server", name="web")
    with pytest.raises(MoveConflict, match="being changed"):
        site.call("move_instance", instance_uuid=uuid)
