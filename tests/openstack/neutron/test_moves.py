import random

import pytest

from tests.harness import message
from tests.openstack.neutron.fake import captured


def drain(site, host="a", seconds=1):
    site.app.call("drain_agent", host=host)
    site.run(seconds)


def test_an_agent_is_disabled_only_once_it_is_empty_and_enabled_before_a_restore(site):
    site.neutron.create("unseen", "a")
    drain(site)
    assert site.loads() == [0, 4, 3]
    assert site.neutron.changes[-1] == ("enable", "a", False)
    site.neutron.changes.clear()

    assert len(site.app.call("restore_agent", host="a", dry_run=True)) == 3
    site.run(1)
    assert site.neutron.changes == []
    site.app.call("restore_agent", host="a")
    site.run(1)
    assert site.neutron.changes[0] == ("enable", "a", True)
    assert site.neutron.on("a") == ["r0", "r1", "unseen"]
    assert site.app.tasks() == []


def test_a_router_that_neutron_binds_during_the_drain_is_moved_too(site):
    def bind_one_more(method, host, act):
        if method == "PUT":
            site.neutron.create("late", "a")
        return act()

    site.neutron.meddle = bind_one_more
    drain(site)
    assert site.loads() == [0, 4, 3]


def test_no_more_than_the_limit_are_unbound_at_once_even_if_no_agent_takes_them(make_site):
    site = make_site(routers="a " * 12, max_concurrent_moves=3)
    site.neutron.meddle = lambda method, host, act: (500, {}) if method == "POST" else act()
    drain(site, seconds=20)
    assert site.loads() == [9, 0, 0]
    assert "may be on no agent" in site.app.events("task.failed")[0]["last_error"]
    site.neutron.meddle = lambda method, host, act: act()
    site.run(6)
    assert site.loads() == [0, 6, 6]


def refusing(*hosts):
    return lambda m, host, act: (
        captured("InvalidL3Agent") if m == "POST" and host in hosts else act()
    )


def test_a_refused_router_goes_to_another_agent(site):
    site.neutron.meddle = refusing("b")
    drain(site)
    assert site.loads() == [0, 2, 4]
    assert site.mirrors_neutron()


def test_a_router_that_all_refuse_goes_back_and_is_left_in_peace(site):
    site.neutron.meddle = refusing("b", "c")
    drain(site, seconds=60)
    assert sorted(site.neutron.changes) == [
        (change, "a", router) for change in ("add", "remove") for router in ("r0", "r1")
    ]
    assert (
        "has been disabled" in site.app.call("explain_router", router_id="r0")["moves"][0]["reason"]
    )
    assert site.mirrors_neutron()


def test_a_binding_is_believed_only_when_it_is_read_back(site):
    site.neutron.meddle = lambda m, host, act: (201, None) if (m, host) == ("POST", "b") else act()
    drain(site)
    assert site.loads() == [0, 2, 4]
    assert {event["host"] for event in site.app.events("router.bound")} == {"c"}


def test_a_router_that_neutron_has_rebound_stays_there(make_site):
    site = make_site(routers="a c")

    def rebind(method, host, act):
        if method == "POST":
            site.neutron.hosting["r0"] = {"c": None}
        return act()

    site.neutron.meddle = rebind
    drain(site)
    assert site.app.bindings() == {"r0": ["c"], "r1": ["c"]}


def test_a_router_that_is_deleted_on_its_way_is_forgotten(make_site):
    site = make_site(routers="a")

    def delete(method, host, act):
        if method == "POST":
            del site.neutron.routers["r0"], site.neutron.hosting["r0"]
        return act()

    site.neutron.meddle = delete
    drain(site)
    assert site.app.tasks() == list(site.app.bindings()) == []


def test_standby_replicas_move_first_and_each_is_added_before_it_is_removed(make_site):
    site = make_site(routers="", max_concurrent_moves=1)
    site.neutron.create("1-active", {"a": "active", "b": "standby"})
    site.neutron.create("2-plain", "a")
    site.neutron.create("3-standby", {"a": "standby", "b": "active"})
    site.run(1)
    drain(site)
    assert [(change, router) for change, _, router in site.neutron.changes[:-1]] == [
        ("add", "3-standby"),
        ("remove", "3-standby"),
        ("remove", "2-plain"),
        ("add", "2-plain"),
        ("add", "1-active"),
        ("remove", "1-active"),
    ]
    assert site.app.call("audit") == []


@pytest.mark.parametrize(("dying", "hosts"), [("", {"b", "c"}), ("c", {"a", "b", "c"})])
def test_the_last_live_replica_stays_until_another_has_proved_live(make_site, dying, hosts):
    site = make_site(routers="ab", mode="observe")
    site.silent.add("b")
    site.run(12)
    site.silent.update(dying)
    drain(site, seconds=4)
    assert set(site.neutron.hosting["r0"]) == {"a", "b", "c"}
    site.run(30)
    assert set(site.neutron.hosting["r0"]) == hosts


@pytest.mark.parametrize(("given", "passed"), [("req-1", "req-1"), (" \N{ANCHOR}", None)])
def test_the_callers_request_id_reaches_neutron_if_it_can(site, given, passed):
    body = message("drain_agent", host="a")[:-1] + f', "_context_request_id": "{given}"}}'.encode()
    site.app.deliver(body)
    site.neutron.request_ids.clear()
    site.app.settle()
    assert site.neutron.request_ids == {passed}
    assert site.loads() == [0, 3, 3]


@pytest.mark.parametrize("seed", range(8))
def test_under_any_faults_every_router_ends_on_a_live_agent(make_site, seed):
    site = make_site("abcde", routers="a a a a a b b c ab ac ad")
    neutron, chance = site.neutron, random.Random(seed)

    def meddle(method, host, act):
        if method == "POST" and neutron.clock() - neutron.heard[host] > neutron.down_time / 2 + 1:
            added_to_the_dead.append(host)
        luck = chance.random()
        if luck < 0.05:
            return chance.choice([(500, {}), captured("InvalidL3Agent"), (404, b"no such page")])
        answer = act()
        return (504, b"") if luck < 0.1 else answer

    added_to_the_dead, works, neutron.meddle = [], neutron.meddle, meddle
    site.app.call("drain_agent", host="a", rate=0.5)
    site.silent.add(chance.choice("abd"))
    for _ in range(40):
        site.check()
        for _ in range(chance.randrange(12)):
            for attempt in site.app.turn():
                attempt.do_work()
                site.app.runner.resumable.append(attempt)
            assert sum(not hosts for hosts in neutron.hosting.values()) <= 4
        if chance.random() < 0.15:
            site.restart()
        site.app.database.now += 1

    neutron.meddle = works
    for _ in range(3):
        for task in site.app.tasks():
            site.app.call("retry_task", task_id=task["id"])
        site.run(8)
    assert added_to_the_dead == site.app.tasks() == []
    assert not neutron.agents["a"]["admin_state_up"]
    for router, hosts in neutron.hosting.items():
        assert len(hosts) == (2 if neutron.routers[router]["ha"] else 1)
        assert not hosts.keys() & {"a", *site.silent}
    assert site.mirrors_neutron()


def failing(*methods):
    return lambda method, host, act: (500, {}) if method in methods else act()


def test_a_replica_that_has_only_just_been_added_does_not_count_as_running(make_site):
    site = make_site("abcd", routers="ab")
    drain(site, "a")
    drain(site, "b", seconds=3)
    assert set(site.neutron.hosting["r0"]) == {"b", "c", "d"}
    site.run(4)
    assert set(site.neutron.hosting["r0"]) == {"c", "d"}


def test_a_resting_router_is_failed_over(site):
    site.neutron.meddle = refusing("b", "c")
    drain(site)
    site.app.call("cancel_drain", host="a")
    site.neutron.meddle = failing()
    site.silent.add("a")
    site.run(13)
    assert site.loads() == [0, 3, 3]


def test_an_agent_is_not_disabled_while_another_tasks_move_may_end_on_it(make_site):
    site = make_site("ab", routers="a a")
    site.app.call("rebalance_routers")
    while not (slow := [each for each in site.app.turn() if each.began.type == "Move"]):
        for attempt in site.app.runner.attempts.values():
            attempt.do_work()
            site.app.runner.resumable.append(attempt)
    drain(site, seconds=3)
    assert site.loads() == [1, 1]
    assert site.neutron.agents["a"]["admin_state_up"]
    slow[0].do_work()
    site.app.runner.resumable.append(slow[0])
    site.run(1)
    assert site.neutron.changes[-1] == ("enable", "a", False)


def test_a_retried_disabling_looks_again_whether_the_agent_is_empty(site):
    site.neutron.meddle = failing("PUT")
    drain(site)
    site.neutron.create("late", "a")
    site.neutron.meddle = failing()
    site.run(8)
    assert site.neutron.changes[-3:] == [
        ("remove", "a", "late"),
        ("add", "b", "late"),
        ("enable", "a", False),
    ]


def test_a_router_that_its_agent_takes_back_is_not_cut_again(make_site):
    site = make_site(routers="a")
    site.neutron.meddle = failing("POST")
    drain(site)
    site.neutron.hosting["r0"] = {"a": None}
    site.run(60)
    assert site.neutron.changes == [("remove", "a", "r0")]


def test_a_replica_that_is_bound_without_its_port_is_removed(make_site):
    site = make_site(routers="ab")

    def hide(method, host, act):
        status, body = act()
        if method == "GET" and "agents" in body and "agents_links" not in body:
            body["agents"] = [each for each in body["agents"] if each["host"] != "a"]
        return status, body

    site.neutron.meddle = hide
    drain(site, seconds=12)
    assert site.neutron.changes == [("remove", "a", "r0"), ("enable", "a", False)]


def test_replicas_that_will_not_go_hold_no_failover_up(make_site):
    site = make_site("abcd", routers="ab ab d", max_concurrent_moves=2)
    site.neutron.meddle = lambda m, host, act: (500, {}) if (m, host) == ("DELETE", "a") else act()
    drain(site)
    site.silent.add("d")
    site.run(13)
    assert site.neutron.hosting["r2"].keys() < {"b", "c"}


def test_a_drain_keeps_to_neutrons_default_zones(make_site):
    options = {"router_scheduler_driver": "az_least_routers", "default_availability_zones": ["w"]}
    site = make_site(routers="a a c", default=options)
    site.neutron.agents["c"]["availability_zone"] = "w"
    site.run(1)
    drain(site)
    assert site.loads() == [0, 0, 3]


@pytest.mark.parametrize(("runs", "hosts"), [(False, {"a", "b", "c"}), (True, {"b", "c"})])
def test_a_disabled_agents_replica_is_live_only_if_neutron_lets_it_run(make_site, runs, hosts):
    site = make_site(
        routers="ab", default={"enable_services_on_agents_with_admin_state_down": runs}
    )
    site.neutron.agents["b"]["admin_state_up"] = False
    site.run(12)
    drain(site, seconds=2)
    assert set(site.neutron.hosting["r0"]) == hosts


def test_the_pages_of_routers_shrink_until_neutron_answers_in_time(site):
    answer = site.neutron.answer

    def slow_answer(method, path, query, body):
        is_large = path.endswith("/routers") and int(query["limit"]) > 100
        return (504, {}) if is_large else answer(method, path, query, body)

    site.neutron.answer = slow_answer
    site.neutron.create("unbound", "")
    site.restart()
    site.run(25)
    assert "unbound" in site.app.bindings()
