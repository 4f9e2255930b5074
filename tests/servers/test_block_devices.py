"""A server's volumes are never lost, and never attached to two instances."""

import pytest

from moorage.records import parse
from moorage.servers.spec import ServerSpec
from moorage_rpc.exceptions import Conflict, InvalidRequest
from tests.servers.rig import FLAVOR, HOSTS, spec

ROOT, MADE = {"volume_id": "vol-a"}, {"image": "one", "volume_size": 10}
DATA = {"volume_id": "vol-b", "boot_index": -1}


def devices(*mapping, image=None, **fields):
    return {"block_device_mapping_v2": list(mapping), "image": image, **fields}


INVALID = {
    "no-source": (devices({"device_name": "vda"}), "exactly one"),
    "two-sources": (devices(ROOT | {"snapshot_id": "s"}), "exactly one"),
    "both-names": (devices(MADE | {"image_id": "one"}), "two names"),
    "image-without-size": (devices({"image_id": "one"}), "volume_size"),
    "nothing-boots": (devices(DATA), "neither an image"),
    "two-boot": (devices(ROOT, image="one"), "2 things to boot from"),
    "gap": (devices(ROOT, DATA | {"boot_index": 2}), "no gap"),
    "volume-twice": (devices(ROOT, DATA | {"volume_id": "VOL-A"}), "vol-a is given twice"),
    "name-twice": (
        devices(ROOT | {"device_name": "vda"}, DATA | {"device_name": "/dev/vda"}),
        "vda is given twice",
    ),
    "root-name": (devices(DATA | {"device_name": "vda"}, image="one"), "taken by the image"),
    "space": (devices(ROOT | {"device_name": "v da"}), "space"),
    "bus": (devices(ROOT | {"disk_bus": "pci"}), "disk_bus"),
    "two-swaps": (devices(ROOT, {"swap_size": 1}, {"swap_size": 1}), "one swap"),
    "swap-size": (devices(ROOT, {"swap_size": 1}), "flavor's swap is 0"),
    "ephemeral-size": (devices(ROOT, {"ephemeral_size": 1}), "ephemeral_gb is 0"),
}


@pytest.mark.parametrize(("fields", "words"), INVALID.values(), ids=INVALID)
def test_an_invalid_mapping_is_refused(fields, words):
    with pytest.raises(InvalidRequest, match=words):
        parse(spec(**fields), ServerSpec).check_disk_sizes()


def test_the_agent_gets_the_devices_with_their_defaults(site):
    mapping = devices({"image_id": "one", "volume_size": 10}, {"swap_size": 512})
    with pytest.raises(InvalidRequest, match="swap"):
        site.ask(**mapping)
    site.apply(**mapping, flavor=FLAVOR | {"swap": 512})
    assert site.compute.last_built["block_device_mapping_v2"] == [
        MADE | {"boot_index": 0, "delete_on_termination": False},
        {"swap_size": 512, "boot_index": -1, "delete_on_termination": True},
    ]


def test_a_root_volume_takes_no_disk_of_a_host_through_resizes_and_moves(site):
    for name in HOSTS:
        site.app.agent(name, "compute", moves=True)
    old = site.apply(**devices(ROOT), flavor=FLAVOR | {"root_gb": 10**6})
    new = site.apply(**devices(ROOT), flavor=FLAVOR | {"root_gb": 10**5})
    assert (new["id"], new["fault"], new["flavor"]["root_gb"]) == (old["id"], None, 10**5)
    site.restart()
    site.call("move_instance", instance_uuid=old["id"], host="c")
    site.app.settle()
    assert [(each["host"], each["root_gb"]) for each in site.call("list_instances")] == [("c", 0)]
    assert site.compute.migrations[-1][1]["block_device_mapping_v2"][0]["volume_id"] == "vol-a"
    site.check()


def test_a_volume_belongs_to_one_server_until_that_is_gone(site):
    other = devices(DATA | {"volume_id": "VOL-A"}, image="one", name="db")
    site.ask(**devices(ROOT))
    for step in (site.app.settle, lambda: site.call("delete_server", name="web"), site.app.settle):
        with pytest.raises(Conflict, match="belongs to the server web"):
            site.ask(**other)
        step()
    assert site.apply(**other)["status"] == "ACTIVE"


@pytest.mark.parametrize("root", [ROOT, MADE])
def test_a_server_with_a_volume_is_not_replaced_and_keeps_its_devices(site, root):
    old = site.apply(**devices(root))
    for change in (
        devices(root, user_data="new"),
        devices(root, flavor=FLAVOR | {"vcpus": 2}),  # its agent cannot resize
        devices(root, DATA),
        devices(image="one"),
    ):
        with pytest.raises(InvalidRequest, match="delete the server first"):
            site.ask(**change)
    assert site.apply([{"network": "front"}], **devices(root))["id"] == old["id"]


def test_a_failed_build_deletes_no_existing_volume(site):
    site.compute.failing_builds = 1
    assert site.apply(**devices(ROOT | {"delete_on_termination": True}))["status"] == "ACTIVE"
    site.delete()
    assert site.compute.kept_volumes == [["vol-a"], []]


@pytest.mark.parametrize("root", [ROOT, MADE])
def test_no_other_host_is_tried_while_a_failed_build_may_have_a_volume(site, root):
    site.compute.failing_builds, site.compute.unreachable = 1, {"a"}
    assert (site.apply(**devices(root))["status"], site.compute.builds) == ("ERROR", ["a"])


@pytest.mark.parametrize("is_skipped", [False, True])
def test_a_volume_is_held_until_a_failed_build_is_terminated(site, is_skipped):
    fields = devices(ROOT | {"delete_on_termination": True})
    site.compute.failing_builds, site.compute.unreachable = 1, {"a"}
    site.ask(**fields)
    if is_skipped:
        site.step()
        site.call("skip_task", task_id=site.app.tasks()[0]["id"])
    site.app.settle()
    site.restart()
    for name in ("web", "db"):
        with pytest.raises(Conflict, match="may still have the volume vol-a attached on a"):
            site.ask(**fields, name=name)
    site.compute.unreachable = set()
    site.call("retry_task", task_id=site.app.tasks()[0]["id"])
    site.app.settle()
    assert site.compute.kept_volumes == [["vol-a"]]
    assert site.apply(**fields)["status"] == "ACTIVE"
    site.check()


def test_a_waiting_request_does_not_take_the_volume_of_a_failed_build(site):
    site.compute.failing_builds, site.compute.unreachable = 1, {"a"}
    site.ask(**devices(ROOT))
    site.step()
    assert "may still have the volume" in site.apply(**devices(ROOT), tags=["new"])["fault"]
    assert site.compute.builds == ["a"]
