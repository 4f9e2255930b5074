import pytest

from moorage.agents.silence import Doubt
from moorage.service.monitoring.health import Health
from moorage.service.monitoring.metrics import Metrics
from tests.routers.watch import Watch


def health(app):
    with app.store.writing() as tx:
        app.membership.renew(tx, session=None)
    found = Health(app.membership, app.components.agents, ["heartbeats"], [])
    found.note_renewal()
    return found


def blocked(app):
    [family] = [
        each
        for each in Metrics(app.components, app.membership, health(app)).collect()
        if each.name == "moorage_failover_blocked"
    ]
    return [sample.labels["reason"] for sample in family.samples if sample.value]


def stuck(app):
    return str(app.call("show_status")["stuck"])


@pytest.fixture
def make_watch(make_app):
    def make(**defaults):
        watch = Watch(make_app(DEFAULT={"agent_down_time": 10} | defaults), "abc")
        watch.app.routers(*"rst")
        watch.run(12)
        assert (blocked(watch.app), health(watch.app).problems()["failover"]) == ([], None)
        return watch

    return make


def test_doubt_that_lasts_shows_in_status_the_metric_and_health(make_watch):
    watch = make_watch()
    watch.run(30, is_broker_up=False)
    assert blocked(watch.app) == [Doubt.BROKER_AWAY]
    assert "the broker is away" in stuck(watch.app)
    assert "the broker is away" in health(watch.app).problems()["failover"]


def test_a_forgotten_pause_shows_before_any_agent_dies(make_watch):
    watch = make_watch()
    watch.app.call("pause_failover")
    watch.run(11)
    assert (blocked(watch.app), "it is paused" in stuck(watch.app)) == (["pause"], True)


@pytest.mark.parametrize(
    ("options", "dead", "reason", "words"),
    [
        ({}, "ab", "brake", "the brake"),
        ({"allow_automatic_l3agent_failover": False}, "a", "off", "allow_automatic"),
    ],
)
def test_each_hold_is_named_and_is_no_fault_of_the_daemon(make_watch, options, dead, reason, words):
    watch = make_watch(**options)
    watch.kill(dead)
    watch.run(2)
    assert (blocked(watch.app), words in stuck(watch.app)) == ([reason], True)
    assert health(watch.app).problems()["failover"] is None


def test_a_lone_daemon_that_keeps_stalling_says_so_everywhere(make_watch):
    app = make_watch().app
    for _ in range(12):
        app.database.now += 10
        with app.store.writing() as tx:
            proof = app.components.agents.proof("heartbeats", 1).with_window(tx.now - 1, tx.now)
            tx.put(app.components.agents.proofs, proof.checked(tx.now, None, 2))
    assert blocked(app) == [Doubt.REPEATED_PAUSES]
    assert "keep pausing" in stuck(app)
    assert "keep pausing" in health(app).problems()["failover"]


def test_a_failover_whose_task_does_not_end_shows(make_watch, monkeypatch):
    watch = make_watch()
    app = watch.app
    monkeypatch.setattr(app, "settle", lambda s: setattr(app.database, "now", app.database.now + s))
    watch.kill("a")
    watch.run(12)
    assert (blocked(app), "its fence or its moves" in stuck(app)) == (["slow"], True)


def test_a_check_that_has_stopped_shows(make_watch):
    app = make_watch().app
    app.database.now += 60
    assert blocked(app) == [Doubt.NOT_CHECKED]
    assert health(app).problems()["periodic_check"]
