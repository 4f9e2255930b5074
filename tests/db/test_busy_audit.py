from moorage.db.database import Database
from moorage.db.store import Store
from tests.harness import host, message, result_of


def test_a_live_audit_is_not_misled_by_its_own_batch(app):
    change = message("update_inventory", hosts=[host("a")])
    assert result_of(app.deliver(change, message("audit"))[-1]) == []


def test_a_reader_skips_the_journal_of_tables_that_it_does_not_cache(app):
    app.database.is_shared = True
    reader = Store(Database(app.engine))
    with reader.reading():
        pass
    app.call("update_inventory", hosts=[host("a")])
    with reader.reading():
        assert reader.sequence == app.store.sequence
    reader.close()
