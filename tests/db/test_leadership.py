import concurrent.futures
import itertools

import pytest

from moorage.db import engine, schema
from moorage.db.leadership import LEASE_SECONDS, LeadershipLost, Term
from moorage.placement.records import Aggregate
from tests.harness import host, request


def renew(app):
    with app.store.writing() as tx:
        return app.membership.renew(tx, session=None)


def test_a_leader_that_wakes_up_late_can_write_nothing(make_app):
    frozen, other = make_app(), make_app()
    term = Term(frozen.membership, renew(frozen))
    if frozen.database.is_shared:
        assert renew(other) is None
    other.database.now += LEASE_SECONDS + 1
    renew(other)  # the first shows only that it could commit
    assert renew(other) > term.epoch
    with pytest.raises(LeadershipLost), term.writing() as tx:
        tx.put(frozen.components.placement.aggregates, Aggregate("late"))
    assert term.over.is_set()


@pytest.mark.parametrize(
    ("own", "peers", "steps_aside"),
    [([1, 1, 1], 0.01, True), ([1, 1, 1], 0.5, False), ([9], 0.01, False), ([2, 2, 0], 0, False)],
    ids=["slow", "both slow", "frozen once", "quick again"],
)
def test_a_daemon_steps_aside_only_while_its_own_link_is_slow(make_app, own, peers, steps_aside):
    app, peer = make_app(), make_app()
    peer.membership.note_round_trip(0, peers)
    with peer.store.writing() as tx:
        peer.membership.report(tx, session=object())
    with app.store.reading():
        pass
    for asked_at, answered_at in itertools.pairwise(itertools.accumulate(own, initial=0)):
        app.membership.note_round_trip(asked_at, answered_at)
    assert bool(app.store.unfit) == steps_aside


def test_racing_daemons_fill_a_host_exactly(make_app):
    apps = [make_app() for _ in range(3)]
    apps[0].call("update_inventory", hosts=[host("a", memory_mb=30 * 1024)])

    def place(app):
        for _ in range(10):
            app.call("select_destinations", **request())

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        list(pool.map(place, apps))
    assert [app.call("count_capacity", **request())["count"] for app in apps] == [0, 0, 0]
    assert [app.call("audit") for app in apps] == [[], [], []]


def test_the_schema_can_be_synced_from_several_places_at_once(database_url):
    with concurrent.futures.ProcessPoolExecutor(3) as pool:
        list(pool.map(sync, [database_url] * 3))
    with engine.create_engine(database_url).connect() as connection:
        assert schema.check(connection)  # it refuses any version but the newest


def sync(url):
    schema.sync(engine.create_engine(url))
