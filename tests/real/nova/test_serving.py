"""Each of Nova's operations, with moorage as its only scheduler."""

import concurrent.futures
import contextlib
import json
import uuid

import pytest

from tests.integration.rig import wait
from tests.real.nova.cloud import HOSTS, MOST_OF_A_HOST, OTHER_IMAGE, hosts_of
from tests.real.nova.stack.contents import PASSWORD, PROJECT, USER

pytestmark = pytest.mark.usefixtures("moorage", "nothing_leaks")

FERNET_TOKEN = "gAAAAA"  # how each of Keystone's tokens starts


@pytest.fixture(scope="module")
def moorage(nova, tmp_path_factory):
    # By default, as in Nova, a host's build in progress outweighs soft affinity. So do its GPUs.
    weights = {"soft_affinity_weight_multiplier": 10, "soft_anti_affinity_weight_multiplier": 10}
    cached = {"ask_placement_below": 0}  # as in a large cloud; the outages run without the caches
    folder = tmp_path_factory.mktemp("moorage")
    with nova.moorage(
        folder, debug=True, filter_scheduler=weights, nova_scheduler=cached
    ) as moorage:
        yield moorage


def refusal_of(moorage, servers):
    """The reason that `why` gives. The fault has only Nova's own exception and plain text."""
    assert {(each["status"], each["host"]) for each in servers} == {("ERROR", None)}
    fault = servers[0]["fault"]
    assert "nova.exception_Remote.NoValidHost_Remote" in fault["details"]
    reason = fault["message"].removeprefix("No valid host was found.").strip()
    assert reason in ("", "There are not enough hosts available.")
    assert "compute-" not in fault["details"]
    return moorage.ask("why", servers[0]["id"])[0]["reason"]


@contextlib.contextmanager
def filled(nova, *hosts):
    """Takes the hosts' memory in Placement alone, so that only a poll tells moorage of it."""
    consumer = f"/allocations/{uuid.uuid4()}"
    room = {nova.provider(host): {"resources": {"MEMORY_MB": MOST_OF_A_HOST}} for host in hosts}
    owner = {"project_id": PROJECT, "user_id": USER, "consumer_generation": None}
    nova.placement("PUT", consumer, {"allocations": room, **owner})
    try:
        yield
    finally:
        nova.placement("DELETE", consumer)


def test_boot_and_why(nova, moorage):
    [server] = nova.boot()
    [host] = hosts_of([server])
    assert f'"host": "{host}"' in json.dumps(moorage.ask("why", server["id"]))


def test_multi_create_spreads(nova):
    assert hosts_of(nova.boot(3, flavorRef=nova.flavor(ram=MOST_OF_A_HOST))) == HOSTS


def test_callers_at_once_fill_every_host(nova):
    flavor = nova.flavor(ram=MOST_OF_A_HOST)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        boots = pool.map(lambda _: nova.boot(flavorRef=flavor)[0], HOSTS)
    assert hosts_of(list(boots)) == HOSTS


@pytest.mark.parametrize(
    ("policy", "distinct_hosts"),
    [("affinity", 1), ("soft-affinity", 1), ("anti-affinity", 3), ("soft-anti-affinity", 3)],
)
def test_a_group_holds_within_and_across_requests(nova, policy, distinct_hosts):
    group = nova.group(policy)
    assert len(set(hosts_of(nova.boot(2, group) + nova.boot(1, group)))) == distinct_hosts


def test_a_full_anti_affinity_group_is_refused_until_a_member_goes(nova, moorage):
    group = nova.group("anti-affinity")
    first, *_ = nova.boot(3, group)
    assert "ServerGroupAntiAffinityFilter" in refusal_of(moorage, nova.boot(1, group))
    nova.call("DELETE", f"/servers/{first['id']}")
    wait(lambda: (first["id"], first["host"]) not in nova.allocations())
    assert hosts_of(nova.boot(1, group)) == [first["host"]]


def test_a_zone(nova):
    zone = nova.zone("compute-3")
    servers = nova.boot(2, availability_zone=zone)
    assert hosts_of(servers) == ["compute-3"] * 2
    assert {each["OS-EXT-AZ:availability_zone"] for each in servers} == {zone}


@pytest.mark.parametrize(
    "naming",
    [
        {"host": "compute-2"},
        {"hypervisor_hostname": "compute-2"},
        {"availability_zone": "nova:compute-2"},
        {"availability_zone": "nova::compute-2"},
    ],
    ids=["requested host", "requested node", "forced host", "forced node"],
)
def test_a_named_host(nova, naming):
    assert hosts_of(nova.boot(2, **naming)) == ["compute-2"] * 2


def test_a_trait_that_one_host_has(nova):
    path = f"/resource_providers/{nova.provider('compute-3')}/traits"
    name = f"CUSTOM_{uuid.uuid4().hex.upper()}"
    nova.placement("PUT", f"/traits/{name}")
    held = nova.placement("GET", path)
    nova.placement("PUT", path, held | {"traits": [*held["traits"], name]})
    flavor = nova.flavor({f"trait:{name}": "required"})
    assert hosts_of(nova.boot(2, flavorRef=flavor)) == ["compute-3"] * 2


def test_a_resource_on_a_nested_provider(nova, moorage):
    child = {"name": uuid.uuid4().hex, "parent_provider_uuid": nova.provider("compute-2")}
    path = f"/resource_providers/{nova.placement('POST', '/resource_providers', child)['uuid']}"
    stock = {"resource_provider_generation": 0, "inventories": {"FPGA": {"total": 1}}}
    nova.placement("PUT", f"{path}/inventories", stock)
    flavor = nova.flavor({"resources1:FPGA": "1"})
    [server] = nova.boot(flavorRef=flavor)
    assert nova.allocations() == {(server["id"], "compute-2"), (server["id"], child["name"])}
    assert "Placement" in refusal_of(moorage, nova.boot(flavorRef=flavor))
    nova.clear()
    wait(lambda: not nova.allocations())
    nova.placement("DELETE", path)


def test_resize(nova):
    [server], flavor = nova.boot(host="compute-1"), nova.flavor(vcpus=2, ram=1024)
    nova.act(server, "resize", {"flavorRef": flavor}, until="VERIFY_RESIZE")
    resized = nova.act(server, "confirmResize")
    assert hosts_of([resized]) == ["compute-3"]
    [held] = nova.placement("GET", f"/allocations/{server['id']}")["allocations"].values()
    assert held["resources"] == {"VCPU": 2, "MEMORY_MB": 1024, "DISK_GB": 1}


def test_cold_migration_keeps_a_group_apart(nova, moorage):
    group = nova.group("anti-affinity")
    [server] = nova.boot(1, group, host="compute-1")
    nova.act(server, "migrate", until="VERIFY_RESIZE")
    assert hosts_of([nova.act(server, "confirmResize")]) == ["compute-3"]
    assert hosts_of(nova.boot(1, group, host="compute-1")) == ["compute-1"]
    assert hosts_of([nova.act(server, "migrate")]) == ["compute-3"]
    assert "ServerGroupAntiAffinityFilter" in json.dumps(moorage.ask("why", server["id"]))


def test_a_move_stays_in_its_cell(nova, moorage):
    [server] = nova.boot(host="compute-2")
    assert hosts_of([nova.act(server, "migrate")]) == ["compute-2"]
    assert len(moorage.ask("why", server["id"])) == 2


def test_live_migration(nova):
    [server] = nova.boot(host="compute-1")
    nova.act(server, "os-migrateLive", {"host": None, "block_migration": "auto"})
    assert hosts_of([nova.server(server["id"])]) == ["compute-3"]


def test_evacuation_holds_both_hosts(nova):
    [server] = nova.boot(host="compute-1")
    with nova.with_service("compute-1", {"forced_down": True}, {"forced_down": False}):
        nova.act(server, "evacuate", {})
        wait(lambda: nova.server(server["id"])["host"] != "compute-1")  # Nova sets it last
        assert hosts_of([nova.server(server["id"])]) == ["compute-3"]
        assert nova.allocations() == {(server["id"], "compute-1"), (server["id"], "compute-3")}
        nova.clear()


def test_unshelve(nova):
    [server] = nova.boot()
    nova.act(server, "shelve", until="SHELVED_OFFLOADED")
    wait(lambda: not nova.allocations())
    assert hosts_of([nova.act(server, "unshelve")])[0] in HOSTS


def test_rebuild_with_another_image_stays_on_a_full_host(nova, moorage):
    [server] = nova.boot(flavorRef=nova.flavor(ram=MOST_OF_A_HOST))
    rebuilt = nova.act(server, "rebuild", {"imageRef": OTHER_IMAGE})
    assert (hosts_of([rebuilt]), rebuilt["image"]["id"]) == ([server["host"]], OTHER_IMAGE)
    assert json.dumps(moorage.ask("why", server["id"])).count('"candidates"') == 2


@pytest.mark.parametrize(
    ("flavor", "words"),
    [
        ({"vcpus": 5000}, "Placement"),
        ({"extra_specs": {"capabilities:hypervisor_type": "xen"}}, "ComputeCapabilitiesFilter"),
        ({"extra_specs": {"hw:mem_page_size": "16MB"}}, "16 MB"),
    ],
    ids=["too large", "filtered out", "no such pages"],
)
def test_a_refusal_is_novas_own_and_why_names_its_cause(nova, moorage, flavor, words):
    assert words.lower() in refusal_of(moorage, nova.boot(flavorRef=nova.flavor(**flavor))).lower()


def test_a_partial_failure_gives_back_its_claims(nova, moorage):
    flavor = nova.flavor(ram=MOST_OF_A_HOST)
    assert "Only 3 of 4 instances fit" in refusal_of(moorage, nova.boot(4, flavorRef=flavor))
    assert not nova.allocations()
    assert hosts_of(nova.boot(3, flavorRef=flavor)) == HOSTS


def test_a_cache_that_shows_too_much_room_gives_no_wrong_host(nova):
    with filled(nova, "compute-1", "compute-2"):
        assert hosts_of(nova.boot(flavorRef=nova.flavor(ram=MOST_OF_A_HOST))) == ["compute-3"]


def test_a_cache_that_shows_too_little_room_gives_no_refusal(nova, moorage):
    large = nova.flavor(ram=MOST_OF_A_HOST)

    def is_seen():
        return all(each["memory_mb_used"] >= MOST_OF_A_HOST for each in moorage.ask("host", "list"))

    with filled(nova, *HOSTS):  # its end changes no generation
        wait(is_seen, 60)
    assert hosts_of(nova.boot(flavorRef=large))[0] in HOSTS


@pytest.mark.parametrize(
    ("changed", "restored"),
    [
        ({"status": "disabled"}, {"status": "enabled"}),
        ({"forced_down": True}, {"forced_down": False}),
    ],
    ids=["disabled", "forced down"],
)
def test_a_host_that_has_just_closed_gets_nothing(nova, changed, restored):
    with nova.with_service("compute-1", changed, restored):
        assert "compute-1" not in hosts_of(nova.boot(3))
    assert hosts_of(nova.boot(host="compute-1")) == ["compute-1"]


def test_the_export_has_the_cloud(nova, moorage):
    [server] = nova.boot()
    inventory = moorage.ask("inventory", "export", "--from-nova")
    running = {each["host"]: each["instances"] for each in inventory["hosts"]}
    assert running == {host: [server["id"]] * (host == server["host"]) for host in HOSTS}


def test_no_token_or_password_is_kept(nova, moorage):
    [server] = nova.boot(host="compute-1")
    nova.act(server, "migrate", until="VERIFY_RESIZE")  # its request holds the cell's URLs
    nova.act(server, "confirmResize")
    [cell] = nova.sql("api", "SELECT * FROM cell_mappings WHERE name = 'cell1'")
    kept = b"".join(path.read_bytes() for path in moorage.folder.iterdir() if path.is_file())
    assert server["id"].encode() in kept
    for secret in (PASSWORD, FERNET_TOKEN, cell.transport_url, cell.database_connection):
        assert secret.encode() not in kept
    assert "Traceback" not in moorage.log.read_text()
