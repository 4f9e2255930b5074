"""Pinned and GPU servers, with nova-compute's own claim as the judge of each choice."""

import contextlib
import json
import random
import time

import pytest

from tests.integration.programs import cli
from tests.integration.rig import wait
from tests.real.nova.cloud import OTHER_IMAGE, SMALL, hosts_of, locked, moorage_on

pytestmark = pytest.mark.usefixtures("nothing_leaks")

NO_HOST = "No valid host was found"
SHADOWED_BOOTS = 100


@pytest.fixture
def no_claim_fails(nova):
    """No node refuses a server. The conductor would hide that by trying an alternate."""
    before = failed_claims(nova)
    yield
    assert failed_claims(nova) == before


def failed_claims(nova):
    logs = "".join((nova.dir / f"{host}.log").read_text() for host in nova.cell_of)
    return logs.count("Insufficient compute resources")


def boot_gpu(nova, host):
    return nova.boot(flavorRef="gpu", host=host)[0]


def is_refused(server):
    return server["status"] == "ERROR" and NO_HOST in server["fault"]["message"]


def decided(nova, **fields):
    """Begins a boot. Returns its reservation once the conductor has the scheduler's answer."""
    reservation = nova.begin_boot(**fields)
    query = "SELECT 1 FROM instances WHERE reservation_id = :id"
    wait(lambda: nova.sql("cell0", query, id=reservation) + nova.in_cells(query, id=reservation))
    return reservation


def race_for_the_last_gpu(nova, change_scheduler=lambda: None):
    """Asks twice for compute-1's last GPU, before the node can take the first server."""
    assert hosts_of([boot_gpu(nova, "compute-1")]) == ["compute-1"]
    with nova.frozen("compute-1"):
        first = decided(nova, flavorRef="gpu", host="compute-1")
        change_scheduler()
        second = decided(nova, flavorRef="gpu", host="compute-1")
    return nova.built(first) + nova.built(second)


def test_nova_scheduler_sends_two_servers_to_the_last_gpu(nova):
    before = failed_claims(nova)
    with nova.own_scheduler():
        servers = race_for_the_last_gpu(nova)
    assert sorted(each["status"] for each in servers) == ["ACTIVE", "ERROR"]
    assert not any(map(is_refused, servers))
    assert failed_claims(nova) > before


@pytest.mark.usefixtures("no_claim_fails")
class TestOneDaemon:
    @pytest.fixture(scope="class", autouse=True)
    def moorage(self, nova, tmp_path_factory):
        cached = {"ask_placement_below": 0}  # as in a large cloud; the other tests have no caches
        with nova.moorage(tmp_path_factory.mktemp("moorage"), nova_scheduler=cached) as moorage:
            yield moorage
        assert "Traceback" not in moorage.log.read_text()

    def test_only_one_server_is_sent_to_the_last_gpu(self, nova, moorage):
        first, second = race_for_the_last_gpu(nova)
        assert hosts_of([first]) == ["compute-1"]
        assert is_refused(second)
        assert "gpu" in json.dumps(moorage.ask("why", second["id"]))

    def test_one_request_takes_every_gpu_that_is_near_a_cell(self, nova):
        assert hosts_of(nova.boot(3, flavorRef="gpu")) == ["compute-1", "compute-1", "compute-3"]
        assert is_refused(nova.boot(flavorRef="gpu")[0])
        anywhere = nova.flavor({"pci_passthrough:alias": "gpu:1"})
        assert hosts_of(nova.boot(flavorRef=anywhere)) == ["compute-3"]

    def test_one_request_takes_every_dedicated_cpu(self, nova):
        assert is_refused(nova.boot(flavorRef="too-wide")[0])
        assert len(hosts_of(nova.boot(12, flavorRef="pinned"))) == 12
        assert is_refused(nova.boot(flavorRef="pinned")[0])

    def test_a_claim_ends_when_the_row_shows_it(self, nova):
        first, second = boot_gpu(nova, "compute-1"), boot_gpu(nova, "compute-1")
        assert hosts_of([first, second]) == ["compute-1"] * 2
        nova.call("DELETE", f"/servers/{first['id']}")
        wait(lambda: (first["id"], "compute-1") not in nova.allocations())
        assert hosts_of([boot_gpu(nova, "compute-1")]) == ["compute-1"]

    @pytest.mark.parametrize("flavor", ["pinned", "gpu"])
    def test_rebuild_stays_on_a_host_with_a_full_cell(self, nova, flavor):
        server, _ = nova.boot(2, flavorRef=flavor, host="compute-1")
        rebuilt = nova.act(server, "rebuild", {"imageRef": OTHER_IMAGE})
        assert (hosts_of([rebuilt]), rebuilt["image"]["id"]) == (["compute-1"], OTHER_IMAGE)

    @pytest.mark.parametrize("flavor", ["pinned", "gpu"])
    def test_cold_migration(self, nova, flavor):
        [server] = nova.boot(flavorRef=flavor, host="compute-3")
        nova.act(server, "migrate", until="VERIFY_RESIZE")
        assert hosts_of(nova.boot(flavorRef=flavor, host="compute-1")) == ["compute-1"]
        assert hosts_of([nova.act(server, "confirmResize")]) == ["compute-1"]

    def test_resize_to_a_gpu(self, nova):
        [server] = nova.boot(flavorRef="pinned", host="compute-1")
        nova.act(server, "resize", {"flavorRef": "gpu"}, until="VERIFY_RESIZE")
        assert hosts_of([nova.act(server, "confirmResize")]) == ["compute-3"]
        assert is_refused(boot_gpu(nova, "compute-3"))

    def test_live_migration_of_a_pinned_server(self, nova):
        # A node counts a server that was deleted just after its resize until its next report.
        in_use = "SELECT 1 FROM compute_nodes WHERE vcpus_used > 0 AND host = 'compute-3'"
        wait(lambda: not nova.in_cells(in_use), 150)
        [server] = nova.boot(flavorRef="pinned", host="compute-1")
        nova.act(server, "os-migrateLive", {"host": None, "block_migration": "auto"})
        others = nova.boot(3, flavorRef="pinned", host="compute-3")
        assert hosts_of([nova.server(server["id"]), *others]) == ["compute-3"] * 4

    def test_live_migration_holds_a_gpu_that_the_row_still_shows_as_free(self, nova):
        if "live_migratable" not in (nova.dir / "nova.conf").read_text():
            pytest.skip("Nova moves a running server's GPU only from release 31 on")
        server = boot_gpu(nova, "compute-1")
        nova.act(server, "os-migrateLive", {"host": None, "block_migration": "auto"})
        assert hosts_of([nova.server(server["id"])]) == ["compute-3"]
        assert is_refused(boot_gpu(nova, "compute-3"))

    @pytest.mark.parametrize("flavor", ["pinned", "gpu"])
    def test_evacuation(self, nova, flavor):
        [server] = nova.boot(flavorRef=flavor, host="compute-3")
        with nova.with_service("compute-3", {"forced_down": True}, {"forced_down": False}):
            nova.act(server, "evacuate", {})
            wait(lambda: nova.server(server["id"])["host"] == "compute-1")  # Nova sets it last
            other = nova.boot(flavorRef=flavor, host="compute-1")
            assert hosts_of([nova.server(server["id"]), *other]) == ["compute-1"] * 2
            nova.clear()
        with nova.without("compute-3"):  # a node frees what was evacuated when it starts again
            pass
        held = "SELECT 1 FROM pci_devices WHERE status != 'available' AND deleted = 0"
        wait(lambda: not nova.in_cells(held), 150)  # its devices, only at its next report

    def test_unshelve(self, nova):
        server = boot_gpu(nova, "compute-1")
        nova.act(server, "shelve", until="SHELVED_OFFLOADED")
        wait(lambda: not nova.allocations())
        assert len(hosts_of([nova.act(server, "unshelve"), *nova.boot(2, flavorRef="gpu")])) == 3


@pytest.mark.usefixtures("no_claim_fails")
@pytest.mark.parametrize("overlap", [False, True], ids=["a restart", "two daemons"])
def test_the_last_gpu_stays_claimed_for_another_daemon(nova, own_database, tmp_path, overlap):
    def daemon(name):
        (tmp_path / name).mkdir()
        return moorage_on(nova, tmp_path / name, own_database)

    one, other = daemon("one"), daemon("other")
    with contextlib.ExitStack() as first, contextlib.ExitStack() as second:

        def change_daemons():
            if overlap:
                second.enter_context(other.running())
            first.close()
            if not overlap:
                second.enter_context(other.running())

        first.enter_context(one.running())
        winner, loser = race_for_the_last_gpu(nova, change_daemons)
    assert hosts_of([winner]) == ["compute-1"]
    assert is_refused(loser)
    assert loser["id"] in other.log.read_text()


@pytest.mark.usefixtures("no_claim_fails")
def test_only_a_gpu_waits_for_moorages_locked_tables(nova, own_database, tmp_path):
    def seconds_to_decide(flavor):
        began_at = time.monotonic()
        reservation = decided(nova, flavorRef=flavor)
        seconds = time.monotonic() - began_at
        assert hosts_of(nova.built(reservation))
        return seconds

    with moorage_on(nova, tmp_path, own_database).running() as moorage:
        usual = seconds_to_decide("gpu")
        assert "did not store them" not in cli(*moorage.options, "status").stdout
        with locked(own_database):
            plain, gpu = seconds_to_decide(SMALL), seconds_to_decide("gpu")
        print(f"usual {usual:.1f} s; with locked tables: plain {plain:.1f} s, GPU {gpu:.1f} s")
        assert 2 <= gpu < 15  # the lock's own timeout is far longer
        assert "in time for 1 request" in cli(*moorage.options, "status").stdout


def test_the_shadow_agrees_on_mixed_boots(nova, tmp_path):
    rng, anywhere = random.Random(0), nova.flavor({"pci_passthrough:alias": "gpu:1"})
    two_cells = nova.flavor({"hw:cpu_policy": "dedicated", "hw:numa_nodes": "2"}, vcpus=4)
    flavors = [SMALL, nova.flavor(vcpus=8, ram=16384), "pinned", two_cells, "gpu", anywhere]
    running, placed = [], 0
    with nova.own_scheduler(), nova.moorage(tmp_path, "shadow") as moorage:
        for _ in range(SHADOWED_BOOTS):
            [server] = nova.boot(flavorRef=rng.choice(flavors))
            if server["host"]:
                running.append(server)
                placed += 1
            if len(running) > 12:  # not one of the newest, which the shadow has yet to look up
                gone = running.pop(rng.randrange(4))
                nova.call("DELETE", f"/servers/{gone['id']}")
                wait(lambda gone=gone: (gone["id"], gone["host"]) not in nova.allocations())

        def whole_report():
            time.sleep(3)
            report = moorage.ask("shadow", "report")
            return report["compared"] == SHADOWED_BOOTS and report

        report = wait(whole_report, 60)
    print(f"{placed} placed:", report)
    assert placed > SHADOWED_BOOTS / 2
    assert report["agreement"] >= 0.99, report["differences"]
