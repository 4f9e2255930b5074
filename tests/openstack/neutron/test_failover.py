import pytest

from moorage.openstack import modes
from moorage.openstack.neutron.doctor import examine
from moorage_rpc.exceptions import InvalidConfiguration, InvalidRequest
from tests.harness import configuration
from tests.openstack.neutron.conftest import DOWN_TIME


def away(method, host, act):
    return 503, b"<html>No server is available</html>"


def test_a_dead_agents_routers_go_to_the_survivors_and_no_cast_is_sent(site):
    site.silent.add("a")
    site.run(10)
    assert site.loads() == [2, 2, 2]
    site.run(2)
    assert site.loads() == [0, 3, 3]
    assert site.mirrors_neutron()
    assert [(e["host"], e["reason"]) for e in site.app.events("router.bound")] == [
        ("b", "failover"),
        ("c", "failover"),
    ]
    assert site.app.tasks() == site.app.told("a") == site.app.told("b") == []


def test_it_only_observes_unless_told_to_act(make_site):
    site = make_site(mode=None)
    site.silent.add("a")
    site.run(30)
    [dead] = site.app.call("show_failover")["dead"]
    assert [move["to"] for move in dead["moves"]] == ["b", "c"]
    assert "only observes" in site.app.events("failover.held")[-1]["reason"]
    assert site.neutron.changes == []


def test_an_outage_of_the_api_is_no_evidence(site):
    site.silent.add("a")
    works, site.neutron.meddle = site.neutron.meddle, away
    site.run(60)
    assert site.app.events("agent.down") == []
    site.neutron.meddle = works
    site.run(9)
    assert site.neutron.changes == []
    site.run(3)
    assert site.loads() == [0, 3, 3]


def test_the_last_agent_back_from_an_outage_of_neutrons_broker_keeps_its_routers(site):
    site.silent.update("abc")
    site.run(60)
    assert all("the brake" in reason for reason in site.waits())
    for host in "abc":
        site.silent.remove(host)
        site.run(4)
    site.run(20)
    assert site.neutron.changes == site.app.tasks() == []


def test_an_outage_that_came_and_went_between_two_checks_is_no_evidence(site):
    site.silent.add("a")
    site.run(5)
    site.app.database.now += 60  # the daemon is frozen, and Neutron's broker is away
    site.run(7)
    assert site.neutron.changes == []


def test_neutrons_own_verdict_is_needed_too(site):
    site.neutron.down_time = 100
    site.silent.add("a")
    site.run(60)
    assert site.neutron.changes == []


def test_the_fence_comes_once_and_before_the_first_call(site, monkeypatch):
    fenced = []

    def fence(run, stage, agent):
        yield lambda: fenced.append((agent["host"], list(site.neutron.changes)))

    monkeypatch.setattr(site.app.components.modules.global_hooks, "fence", fence)
    works = site.neutron.meddle
    site.neutron.meddle = lambda method, host, act: (500, {}) if method == "DELETE" else act()
    site.silent.add("a")
    site.run(40)
    site.neutron.meddle = works
    site.run(11)
    assert fenced == [("a", [])]
    assert site.loads() == [0, 3, 3]


def test_a_move_that_has_not_begun_stops_when_the_agent_returns(site):
    site.neutron.meddle = lambda method, host, act: act() if method == "GET" else (500, {})
    site.silent.add("a")
    site.run(14)
    site.silent.clear()
    site.check()
    site.neutron.meddle = lambda method, host, act: act()
    site.run(30)
    assert site.neutron.changes == site.app.tasks() == []
    assert site.mirrors_neutron()


def test_the_mirror_follows_neutron(site):
    neutron = site.neutron
    neutron.create("new", "c", name="two\nlines")
    neutron.create("unbound", "")
    del neutron.routers["r2"], neutron.hosting["r2"], neutron.agents["a"]
    neutron.hosting |= {"r0": {}, "r1": {}}
    neutron.agents["b"]["admin_state_up"] = False
    site.run(1)
    assert site.app.bindings()["new"] == ["c"]
    assert [each["host"] for each in site.app.call("list_agents", active=True)] == ["a", "c"]
    site.restart()
    site.run(1)
    assert site.mirrors_neutron()
    assert site.app.call("explain_router", router_id="unbound")["hosts"] == []
    assert site.app.call("audit") == neutron.changes == []


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("create_routers", {"routers": [{"id": "own"}]}),
        ("delete_router", {"router_id": "r0"}),
        ("reschedule_router", {"router_id": "r0"}),
        ("report_state", {"agent_state": {"host": "a", "agent_type": "L3 agent"}}),
    ],
)
def test_what_is_neutrons_to_change_is_refused(site, method, arguments):
    with pytest.raises(InvalidRequest, match="Neutron"):
        site.app.call(method, **arguments)


def test_a_database_serves_one_owner_of_routers(site, make_app):
    modes.check_database(site.app.components)
    alone = make_app()
    with alone.store.reading(), pytest.raises(InvalidConfiguration, match="holds Neutron's"):
        modes.check_database(alone.components)


@pytest.mark.parametrize(
    ("own_failover", "verdict"),
    [({}, "note"), ({"allow_automatic_l3agent_failover": True}, "conflict")],
)
def test_the_doctor_warns_of_neutrons_own_failover(site, own_failover, verdict):
    conf = configuration(
        DEFAULT=own_failover, failover={"mode": "act"}, neutron_scheduler={"enabled": True}
    )
    assert [each[:2] for each in examine(conf)] == [
        ("Neutron", "ok"),
        ("Neutron's failover", verdict),
    ]


@pytest.mark.parametrize("interval", [5, 7], ids=["half the down time", "more"])
def test_agents_that_report_seldom_do_not_keep_a_failover_from_coming(site, interval):
    def run(seconds, dead=""):
        for second in range(seconds):
            site.silent = set(dead) if second % interval == 0 else set(site.hosts)
            site.run(1)

    run(3 * interval)
    run(DOWN_TIME + interval, dead="a")
    assert site.loads() == [0, 3, 3]
