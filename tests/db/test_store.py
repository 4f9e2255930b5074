import random

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from moorage.db import history, schema, tables
from moorage.db.database import Database
from moorage.db.store import DatabaseUnavailable
from moorage.messaging import wire
from moorage.placement.records import Aggregate
from moorage.routers.records import Binding
from moorage_rpc.exceptions import InvalidConfiguration
from tests.harness import host, message


def names(app):
    with app.store.reading():
        return {each.name: each.hosts for each in app.components.placement.aggregates.all()}


def put(app, *aggregate_names):
    with app.store.writing() as tx:
        for name in aggregate_names:
            tx.put(app.components.placement.aggregates, Aggregate(name))


def test_the_migrations_build_the_schema_of_the_code(app):
    with app.engine.connect() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        assert compare_metadata(context, tables.metadata) == []


def test_an_unknown_schema_is_refused_by_name(app):
    with app.engine.begin() as connection:
        connection.execute(sa.text(f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(InvalidConfiguration, match="9999"):
        schema.sync(app.engine)


def test_names_that_differ_in_case_or_accents_stay_apart(make_app):
    alike = ["rack", "Rack", "räck", "rack\N{ANCHOR}", "rack\N{SAILBOAT}", "\N{ROCKET}", "\N{SHIP}"]
    put(make_app(), *alike)
    assert set(names(make_app())) == set(alike)


@pytest.mark.parametrize("seed", range(3))
def test_two_caches_follow_any_mix_of_commits_savepoints_and_failures(make_app, seed):
    chance, apps, model = random.Random(seed), [make_app(), make_app()], {}

    def change(tx, records, pending):
        name = chance.choice("abcde")
        if chance.random() < 0.3:
            tx.delete(records, name)
            pending.pop(name, None)
        else:
            pending[name] = tx.put(records, Aggregate(name, (str(chance.random()),))).hosts

    for _ in range(40):
        app, pending = chance.choice(apps), dict(model)
        records = app.components.placement.aggregates
        try:
            with app.store.writing() as tx:
                change(tx, records, pending)
                try:
                    with tx.savepoint():
                        change(tx, records, {})
                        raise KeyError
                except KeyError:
                    change(tx, records, pending)
                if chance.random() < 0.3:
                    raise KeyError
            model = pending
        except KeyError:
            pass
        assert names(chance.choice(apps)) == model


def test_a_commit_whose_answer_was_lost_is_found_afterwards(app, monkeypatch):
    def commit_and_vanish():
        Database.commit(app.database)
        raise sa.exc.OperationalError("COMMIT", {}, OSError("connection reset"))

    with monkeypatch.context() as patch:
        patch.setattr(app.database, "commit", commit_and_vanish)
        with pytest.raises(DatabaseUnavailable):
            put(app, "landed")
    assert set(names(app)) == {"landed"}


def test_a_unique_key_guards_the_binding_index(app):
    records = app.components.routers.bindings.records
    with pytest.raises(sa.exc.IntegrityError), app.store.writing() as tx:  # noqa: PT012
        tx.put(records, Binding("r", "a", 1))
        tx.put(records, Binding("r", "b", 1))
    assert not records.all()


def test_pruning_bounds_replies_decisions_and_the_journal(make_app, monkeypatch):
    app, lagging = make_app(), make_app()
    monkeypatch.setattr(history, "DECISIONS_KEPT", 3)
    monkeypatch.setattr(history, "JOURNAL_KEPT", 2)
    assert names(lagging) == {}
    for number in range(6):
        app.database.now += history.REPLY_SECONDS / 2.5
        put(app, str(number))
        with app.store.writing() as tx:
            tx.note("instance", "vm", {"number": number})
            history.remember_reply(tx, str(number), "{}")
    with app.store.writing() as tx:
        connection = app.database.connection
        history.prune(connection, tx)
    with app.store.reading():
        assert [note["number"] for note in history.notes(connection, "instance", "vm")] == [3, 4, 5]
        assert set(history.replies_to(app.database, list("012345"))) == set("345")
        assert len(connection.execute(tables.journal.select()).all()) <= 3
    assert set(names(lagging)) == set("012345")


def test_a_request_that_outlasts_its_session_is_refused_and_not_tried_for_ever(app, monkeypatch):
    def hang_up():
        raise sa.exc.OperationalError("COMMIT", {}, OSError("idle in transaction"))

    pending = app.dispatcher.prepare(
        wire.read_request(message("update_inventory", hosts=[host("a")]))
    )
    with monkeypatch.context() as patch:
        patch.setattr("moorage.db.database.IDLE_SECONDS", 0)
        patch.setattr(app.database, "commit", hang_up)
        for _ in range(2):
            with pytest.raises(DatabaseUnavailable):
                app.dispatcher.apply([pending])
    app.dispatcher.apply([pending])
    assert ("split it" in pending.outcome) == app.database.is_shared
    assert bool(app.used()) != app.database.is_shared
