"""A batch of moves reads the routers that it moves, and not all the others."""

import random

import pytest

from moorage.routers.bindings import Bindings
from moorage.routers.drivers import LeastRoutersScheduler
from moorage.routers.queries import Routers
from tests.routers.watch import Watch


@pytest.fixture
def reads(monkeypatch):
    """The routers whose bindings or records have been looked up."""
    read = []
    for owner, name in ((Bindings, "hosts"), (Routers, "get")):
        original = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda self, key, f=original: read.append(key) or f(self, key)
        )
    return read


@pytest.mark.parametrize("method", ["drain_agent", "restore_agent", "rebalance_routers"])
def test_a_paced_move_reads_few_routers(app, reads, method):
    app.agent("a")
    app.routers(*(f"fixed{n}" for n in range(200)), external_gateway_info={"network_id": "red"})
    app.routers(*(f"r{n}" for n in range(200)))
    app.agent("b", gateway_external_network_id="blue")
    if method == "restore_agent":
        app.call("drain_agent", host="a")
        app.settle()
    app.call(method, rate=1, **({} if method == "rebalance_routers" else {"host": "a"}))
    app.forget_sent()
    reads.clear()
    app.settle(4.5)
    assert len(set(reads)) < 15
    assert len(app.events("router.bound")) == 5


def test_a_failover_with_nowhere_to_go_reads_one_router_of_each_kind_at_a_check(make_watch, reads):
    watch = make_watch("a", routers=200, failover={"max_down_fraction": 1})
    watch.kill("a")
    watch.run(2)
    reads.clear()
    watch.run(3)
    assert len(set(reads)) == 1
    assert watch.waits() == ["an agent that can take its routers"]


def test_a_plug_in_that_refuses_one_router_is_asked_about_the_others(app, monkeypatch):
    class Choosy(LeastRoutersScheduler):
        def __call__(self, router, *others):
            return None if router.id == "r0" else super().__call__(router, *others)

    app.agent("a")
    app.routers("r0", "r1")
    app.agent("b")
    routers = app.components.routers
    monkeypatch.setattr(routers, "_rules", routers._rules._replace(driver=Choosy()))
    assert [move["router_id"] for move in app.call("drain_agent", host="a")] == ["r1"]


@pytest.mark.parametrize("seed", range(4))
def test_plans_after_any_changes_are_those_of_a_daemon_that_has_just_started(app, make_app, seed):
    def plans(daemon):
        return [daemon.call("rebalance_routers", dry_run=True)] + [
            daemon.call(method, host=host, dry_run=True)
            for method in ("drain_agent", "restore_agent")
            for host in "abcd"
        ]

    chance, _ = random.Random(seed), Watch(app, "abcd")
    app.routers(*(f"old{number}" for number in range(60)))
    for step in range(40):
        app.routers(f"r{step}", ha=chance.random() < 0.5)
        (router, hosts), host = chance.choice([*app.bindings().items()]), chance.choice("abcd")
        method, arguments = chance.choice(
            [
                ("delete_router", {"router_id": router}),
                ("update_router", {"router_id": router, "router": {"ha": len(hosts) < 2}}),
                ("router_removed_from_agent", {"router_id": router, "host": host}),
                ("update_ha_routers_states", {"host": host, "states": {router: "active"}}),
                ("drain_agent", {"host": "a", "rate": 10}),
                ("restore_agent", {"host": "a", "rate": 10}),
            ]
        )
        app.call(method, **arguments)
        app.settle(0.1)
        kept = plans(app)
    now = app.database.now
    app.store.close()
    fresh = make_app()
    fresh.database.now = now
    assert kept == plans(fresh)
