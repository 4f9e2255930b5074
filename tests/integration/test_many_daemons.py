import concurrent.futures
import signal
import time

import oslo_messaging
import pytest

from tests.harness import host, request
from tests.integration.programs import cli, cli_json, write_config
from tests.integration.rig import group, wait


def join(cloud, count):
    for _ in range(count - 1):
        cloud.spawn()
    wait(lambda: sum(each["consuming"] for each in cloud.call("list_daemons")) == count, 60)


@pytest.mark.parametrize("database", ["mysql", "postgresql"])
def test_races_break_no_rule_and_the_state_moves_to_sqlite(start, database, tmp_path):
    cloud, apart = start(database=database), group("anti-affinity")
    join(cloud, 3)
    hosts = [host(f"h{number}", memory_mb=5 * 1024) for number in range(10)]
    cloud.call("update_inventory", hosts=hosts, server_groups=[apart])

    def race(count, **fields):
        def place(_):
            try:
                return cloud.place(**fields)
            except oslo_messaging.RemoteError:
                return []

        with concurrent.futures.ThreadPoolExecutor(12) as pool:
            return sorted(name for names in pool.map(place, range(count)) for name in names)

    assert race(20, scheduler_hints={"group": apart["uuid"]}) == sorted(cloud.used())
    assert len(race(60)) == 40
    assert cli("--config-file", cloud.config, "export", tmp_path / "dump").returncode == 0
    copy = write_config(tmp_path / "copy.conf", {"DEFAULT": {"state_path": tmp_path / "copy"}})
    assert cli_json("--config-file", copy, "import", tmp_path / "dump") > 50
    assert cli_json("--config-file", copy, "audit") == cloud.call("audit") == []


@pytest.mark.parametrize("quorum", [False, True], ids=["classic", "quorum"])
def test_followers_lower_their_priority_in_a_rush_of_writes_and_lose_nothing(start, quorum):
    cloud = start(database="postgresql", oslo_messaging_rabbit={"rabbit_quorum_queue": quorum})
    join(cloud, 2)
    cloud.call("update_inventory", hosts=[host("h", vcpus=10**6, memory_mb=10**6, local_gb=10**6)])
    [leader] = [each["id"] for each in cloud.call("list_daemons") if each["leader"]]
    rushes = []

    def who_answers(rush):
        rushes.append(rush)
        for _ in range(rush):
            cloud.cast("select_destinations", **request(memory_mb=1))
        return {cloud.call("ping") for _ in range(6)}

    wait(lambda: who_answers(rush=100) == {leader}, 60)
    wait(lambda: len(who_answers(rush=0)) == 2, 60)
    wait(lambda: cloud.used() == {"h": sum(rushes)})


def test_heartbeats_that_a_frozen_daemon_swallows_kill_no_agent(start):
    options = {"DEFAULT": {"agent_down_time": 5}, "failover": {"max_down_fraction": 1.0}}
    cloud = start(database="postgresql", **options)
    join(cloud, 2)
    for number in range(8):
        cloud.agent(f"net-{number}")
    cloud.routers(16)
    cloud.beat_interval = 2
    cloud.daemons[1].send_signal(signal.SIGSTOP)
    time.sleep(12)
    cloud.silence("net-0")
    wait(lambda: cloud.events("router.unbound"), 90)
    assert {event["host"] for event in cloud.events("agent.down")} == {"net-0"}
