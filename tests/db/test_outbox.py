from moorage.db import outbox


def lag(app):
    with app.store.reading():
        return outbox.lag(app.database.connection, app.store.now)


def test_casts_at_the_head_do_not_hide_the_lag(app):
    with app.store.writing() as tx:
        for _ in range(200):
            tx.cast("l3_agent", "net-1", "routers_updated", routers=["r"])
    assert lag(app) == 0
    app.agent("net-1")
    app.database.now += 90
    assert lag(app) == 90
