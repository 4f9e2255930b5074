"""Casts in, decisions made, notifications out and heartbeats watched, through RabbitMQ."""

import csv
import functools
import gzip
import itertools
import time

import oslo_messaging
import pytest

from tests import DATA
from tests.harness import host, request
from tests.integration.peers import L3Agent, Listener
from tests.integration.programs import write_tree
from tests.integration.rig import envelope, group, new_id, refused, running, wait

PLACED, REFUSED = "scheduler.select_destinations.end", "scheduler.select_destinations.error"
DOWN_TIME = 3

SLOW_FILTER = """
import time

class SlowFilter:
    def host_passes(self, host_state, spec):
        time.sleep(3)
        return True
"""


@pytest.mark.parametrize("database", ["sqlite", "mysql", "postgresql"])
def test_a_call_picks_the_freest_host_and_claims_once(start, database):
    cloud, ids = start(database=database), [new_id()]
    cloud.call("update_inventory", hosts=[host("full", memory_mb_used=60000), host("free")])
    assert cloud.place(ids=ids) == cloud.place(ids=ids) == ["free"]
    assert cloud.used() == {"full": 60000, "free": 1024}
    cloud.call("release_instances", instance_uuids=ids)
    assert cloud.used()["free"] == 0


def test_a_cast_is_answered_by_a_notification_that_a_stock_listener_reads(start):
    cloud, listener = start(), Listener()
    transport = oslo_messaging.get_notification_transport(cloud.conf, cloud.url)
    cloud.cleanups.callback(transport.cleanup)
    cloud.cleanups.enter_context(running(listener.on(transport)))
    cloud.call("update_inventory", hosts=[host("only")])
    cloud.cast("select_destinations", **request())
    cloud.cast("select_destinations", **request(memory_mb=10**7))
    assert wait(lambda: listener.events(PLACED))[0]["destinations"][0]["host"] == "only"
    assert "RamFilter" in wait(lambda: listener.events(REFUSED))[0]["reason"]


def test_a_batch_is_placed_whole_or_not_at_all(start):
    cloud, apart = start(), group("anti-affinity")
    cloud.call("update_inventory", hosts=[host("a"), host("b")], server_groups=[apart])
    with refused("NoValidHost", "ServerGroupAntiAffinityFilter"):
        cloud.place(3, scheduler_hints={"group": apart["uuid"]})
    assert cloud.used() == {"a": 0, "b": 0}
    assert sorted(cloud.place(2, scheduler_hints={"group": apart["uuid"]})) == ["a", "b"]


def test_router_casts_bind_unbind_and_reach_a_stock_agent(start):
    cloud, agent = start(DEFAULT={"router_auto_schedule": False}), L3Agent()
    cloud.serve("l3_agent", "net-1", agent)
    cloud.agent("net-1")
    [router] = cloud.routers()
    cloud.cast("router_added_to_agent", router_id=router, host="net-1")
    wait(lambda: agent.added == [router] and cloud.events("router.bound"))
    assert cloud.hosts_of(router) == ["net-1"]
    cloud.cast("router_removed_from_agent", router_id=router, host="net-1")
    wait(lambda: agent.removed == [router] and cloud.events("router.unbound"))
    assert cloud.hosts_of(router) == []


def test_silent_agents_lose_their_routers_and_get_no_instances(start):
    cloud = start(DEFAULT={"agent_down_time": DOWN_TIME, "service_down_time": DOWN_TIME})
    cloud.call("update_inventory", hosts=[host("big", memory_mb=10**6), host("small")])
    cloud.agent("big", "compute")
    for name in ("net-1", "net-2", "net-3"):
        cloud.agent(name)
    routers = cloud.routers(30)
    assert len(cloud.routers_on("net-1")) == 10
    assert cloud.place() == ["big"]
    cloud.silence("net-1", "big")
    wait(lambda: not cloud.routers_on("net-1"))
    assert cloud.routers_on("net-2") | cloud.routers_on("net-3") == set(routers)
    assert len(cloud.routers_on("net-2")) == 15
    wait(lambda: {event["host"] for event in cloud.events("agent.down")} == {"net-1", "big"})
    assert cloud.place() == ["small"]


def test_the_daemon_reconnects_and_a_broker_outage_moves_no_router(start):
    cloud = start(
        linked=True,
        DEFAULT={"agent_down_time": DOWN_TIME},
        failover={"max_down_fraction": 1.0, "check_interval": 0.2},  # the brake must not save it
    )
    for name in ("net-1", "net-2", "net-3"):
        cloud.agent(name)
    cloud.routers(9)
    states = dict(cloud.beating)
    before = {name: cloud.routers_on(name) for name in states}
    with cloud.broker_link.cut():
        cloud.silence("net-2", "net-3")
        time.sleep(DOWN_TIME + 0.5)
    cloud.call("ping")
    time.sleep(0.6)  # for a few checks, only net-1 has been heard
    cloud.beating.update(states)
    time.sleep(DOWN_TIME)
    assert {name: cloud.routers_on(name) for name in states} == before
    assert not cloud.events("router.unbound")


def test_sigterm_exits_0_and_casts_wait_for_the_next_daemon(start):
    cloud = start()
    cloud.call("update_inventory", hosts=[host("only")])
    cloud.daemons[0].terminate()
    assert cloud.daemons[0].wait(30) == 0
    cloud.cast("select_destinations", **request())
    cloud.start()
    assert cloud.used() == {"only": 1024}


def test_no_cast_is_lost_or_applied_twice_when_the_daemon_is_killed(start):
    cloud, requests = start(), [request() for _ in range(500)]
    cloud.call("update_inventory", hosts=[host(f"h{number}") for number in range(20)])
    cloud.daemons[0].kill()
    # A kill seldom falls between commit and acknowledgement, so some casts are sent twice.
    casts = requests + requests[::10]
    for arguments in casts:
        cloud.cast("select_destinations", **arguments)

    def announced():
        return {event["instance_uuids"][0] for event in cloud.events(PLACED)}

    # One kill falls while casts are consumed, and one while notifications are sent.
    for reached in (lambda: cloud.backlog() < len(requests), announced):
        with cloud.spawn():
            wait(reached, 60)
    cloud.start()
    wait(lambda: len(announced()) == len(requests), 60)
    assert sum(cloud.used().values()) == len(requests) * 1024


def test_a_resent_message_is_applied_once_even_after_a_restart(start):
    cloud, ids = start(), [new_id()]
    cloud.call("update_inventory", hosts=[host("only")])
    cast = envelope("select_destinations", **request(ids=ids))
    cloud.send_raw(cast)
    wait(lambda: cloud.events(PLACED))
    cloud.call("release_instances", instance_uuids=ids)
    cloud.daemons[0].kill()
    cloud.send_raw(cast)  # applied again, it would claim for an instance that is gone
    cloud.start()
    assert cloud.used() == {"only": 0}


def test_poison_messages_are_reported_and_spare_their_neighbours(start):
    cloud = start()
    cloud.call("update_inventory", hosts=[host("only")])
    poisons = [
        "{not json",
        "[]",
        "[" * 100_000,
        '{"oslo.version": "2.0", "oslo.message": "{}"}',
        envelope("no_such_method"),
        envelope("update_inventory", hosts=[host("half a surrogate: \ud800")]),
        envelope("update_inventory", hosts=[host("nan", cpu_allocation_ratio=float("nan"))]),
    ]
    cloud.daemons[0].kill()  # so that the next daemon gets them all in one batch
    for poison in poisons:
        cloud.send_raw(poison)
        cloud.send_raw(envelope("select_destinations", **request()))
    cloud.start()
    wait(lambda: len({event["event_id"] for event in cloud.events("rpc.error")}) == len(poisons))
    assert cloud.used() == {"only": len(poisons) * 1024}


def test_a_bad_call_is_refused_with_its_cause_and_changes_nothing(start):
    cloud = start()
    cloud.call("update_inventory", hosts=[host("only")])
    nested = functools.reduce(lambda inner, _: [inner], range(65), "core")
    for arguments, cause in [
        (request(memory_mb=-5), "memory_mb"),
        (request(scheduler_hints={"padding": "x" * 2**24}), "16 MiB"),
        (request(scheduler_hints={"nested": nested}), "64 levels"),
        (request(count=10_001), "10000"),
    ]:
        with refused("InvalidRequest", cause):
            cloud.call("select_destinations", **arguments)
    with refused("NotFound"):
        cloud.call("router_added_to_agent", router_id=new_id(), host="nowhere")
    assert cloud.used() == {"only": 0}


def test_a_compressed_message_is_read_and_a_corrupt_one_reported(start):
    cloud = start()
    cloud.send_raw("not gzip", headers={"compression": "application/x-gzip"})
    cloud.send_raw(envelope("update_inventory", hosts=[host("only")]), compression="gzip")
    assert wait(cloud.used) == {"only": 0}
    assert "decompressed" in wait(lambda: cloud.events("rpc.error"))[0]["reason"]


def test_a_slow_call_outlasts_its_call_monitor_timeout(start, tmp_path, monkeypatch):
    plugins = write_tree(tmp_path / "plugins", {"slow.py": SLOW_FILTER})
    monkeypatch.setenv("PYTHONPATH", str(plugins))
    cloud = start(filter_scheduler={"enabled_filters": "slow.SlowFilter"})
    cloud.call("update_inventory", hosts=[host("only")])
    monitored = cloud.client.prepare(call_monitor_timeout=2)
    assert monitored.call({}, "select_destinations", **request())[0]["host"] == "only"


def trace_slice():
    """Arrivals spread over the whole trace."""
    with gzip.open(DATA / "azure-vms.csv.gz", "rt", encoding="utf-8") as lines:
        rows = itertools.islice(csv.DictReader(lines), 0, None, 200)
        return [{name: int(value) for name, value in row.items()} for row in rows]


def test_a_real_trace_never_overfills_a_host_and_is_refused_only_when_nothing_fits(start):
    cloud, guests, refusals = start(), {"a": {}, "b": {}, "c": {}}, 0
    cloud.call("update_inventory", hosts=[host(name) for name in guests])

    def use(name, field):
        return sum(vm[field] for vm in guests[name].values())

    def fits(name, vm):
        room = {"vcpus": 32 * 4, "memory_mb": 65536}
        return all(use(name, field) + vm[field] <= most for field, most in room.items())

    for vm in trace_slice():
        for held in guests.values():
            for ended in [i for i, old in held.items() if old["deleted_s"] <= vm["created_s"]]:
                cloud.call("release_instances", instance_uuids=[ended])
                del held[ended]
        instance, flavor = new_id(), {"vcpus": vm["vcpus"], "memory_mb": vm["memory_mb"]}
        if fitting := [name for name in guests if fits(name, vm)]:
            [chosen] = cloud.place(ids=[instance], **flavor)
            assert chosen in fitting
            guests[chosen][instance] = vm
        else:
            refusals += 1
            with refused("NoValidHost"):
                cloud.place(**flavor)
    assert refusals
    assert cloud.used() == {name: use(name, "memory_mb") for name in guests}
