"""Long reads, long requests, and messages that end the daemon that tries them."""

import os
import threading
import time

import pytest
import sqlalchemy as sa

from moorage.db import snapshots
from moorage.db.store import DatabaseUnavailable
from moorage.messaging import dispatcher, wire
from moorage.messaging.long_reads import LongReads
from moorage_rpc.exceptions import Busy, InternalError, InvalidRequest, NoValidHost
from tests.harness import host, message, request, result_of


def test_a_snapshot_shows_the_moment_at_which_it_was_taken():
    state = {"hosts": 1}
    result = snapshots.start(lambda: (time.sleep(0.1), dict(state))[1], seconds=30)
    state["hosts"] = 2
    assert result() == {"hosts": 1}


def test_a_snapshot_keeps_none_of_the_daemons_sockets_or_files_open():
    reader, writer = os.pipe()
    result = snapshots.start(lambda: os.path.realpath(f"/proc/self/fd/{writer}"), seconds=30)
    assert result() == os.devnull
    os.close(reader)
    os.close(writer)


def refuse():
    raise NoValidHost("none")


@pytest.mark.parametrize(
    ("compute", "error", "words"),
    [
        (refuse, NoValidHost, "none"),
        (lambda: 1 / 0, InternalError, "ZeroDivisionError"),
        (lambda: os._exit(9), InternalError, "status 9"),
        (threading.Event().wait, InvalidRequest, "limit of 0.5 s"),
    ],
    ids=["refusal", "bug", "crash", "hang"],
)
def test_whatever_becomes_of_a_long_read_its_caller_is_told(compute, error, words):
    with pytest.raises(error, match=words):
        snapshots.start(compute, seconds=0.5)()


def test_long_reads_past_the_bound_are_refused():
    reads, release = LongReads(), threading.Event()
    with pytest.raises(Busy):  # noqa: PT012
        for _ in range(100):
            reads.submit(release.wait)
    release.set()


def test_only_a_dry_run_or_a_large_listing_is_a_long_read(app):
    def is_long(method, **arguments):
        return app.dispatcher.prepare(wire.read_request(message(method, **arguments))).is_long_read

    assert [is_long("rebalance_routers", dry_run=flag) for flag in (True, False)] == [True, False]
    assert not is_long("list_hosts")
    app.call("update_inventory", hosts=[host(f"h{number}") for number in range(10_001)])
    assert (is_long("list_hosts"), is_long("list_hosts", limit=10)) == (True, False)


def test_a_request_past_its_deadline_is_refused_and_changes_nothing(app, monkeypatch):
    app.call("update_inventory", hosts=[host("a")])
    monkeypatch.setattr(dispatcher, "WORK_SECONDS", -1)
    with pytest.raises(InvalidRequest, match="split it"):
        app.place(3)
    monkeypatch.undo()
    assert (app.used(), app.events("scheduler.select_destinations.error")) == ({"a": 0}, [])


def redeliver(app, *bodies):
    batch = [app.dispatcher.prepare(wire.read_request(body)) for body in bodies]
    for pending in batch:
        pending.request.is_redelivered = True
    done = 0
    while done < len(batch):
        done += app.dispatcher.apply(batch[done:])
    return [pending.outcome for pending in batch]


def test_a_message_that_ends_each_daemon_is_given_up_and_its_neighbours_are_not(make_app):
    make_app().call("update_inventory", hosts=[host("a")])
    bodies = [
        message("update_inventory", hosts=[host("before")]),
        message("select_destinations", **request()),
        message("update_inventory", hosts=[host("after")]),
    ]

    def die(*_):
        raise SystemExit

    for deaths in range(10):  # noqa: B007
        app = make_app()
        app.components.claims.select_destinations = die
        try:
            outcomes = redeliver(app, *bodies)
            break
        except SystemExit:
            pass
    assert (deaths, set(app.used())) == (4, {"a", "before", "after"})
    with pytest.raises(InternalError, match="has died"):
        result_of(outcomes[1])


def test_a_try_that_fails_because_the_database_is_away_does_not_count(app, monkeypatch):
    def fail(*_):
        raise sa.exc.OperationalError("", {}, OSError("the database is away"))

    body = message("update_inventory", hosts=[host("a")])
    with monkeypatch.context() as patch:
        patch.setattr(app.components.reports, "update_inventory", fail)
        for _ in range(30):
            with pytest.raises(DatabaseUnavailable):
                redeliver(app, body)
    redeliver(app, body)
    assert set(app.used()) == {"a"}
