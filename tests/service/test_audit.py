import pytest
import sqlalchemy

from moorage.db.store import DatabaseUnavailable
from moorage.placement.size import Size
from moorage.routers.records import Binding
from tests.furnished import furnish


def claim(cloud, tx, **fields):
    tx.update(cloud.placement.instances, cloud.placement.instances.get("vm-1"), **fields)


def port_of(cloud, owner):
    return next(port for port in cloud.ports.records.all() if port.device_owner.startswith(owner))


DAMAGE = {
    "instances": lambda cloud, tx: claim(cloud, tx, host="lost", nodename="lost"),
    "use": lambda cloud, tx: cloud.placement.cluster.table.columns[1].fill(99),
    "capacity": lambda cloud, tx: claim(cloud, tx, size=Size(memory_mb=2**20)),
    "groups": lambda cloud, tx: claim(cloud, tx, host="b", nodename="b"),
    "bindings": lambda cloud, tx: tx.put(
        cloud.routers.bindings.records, Binding("plain", "net-1", 2)
    ),
    "HA ports": lambda cloud, tx: tx.delete(cloud.ports.records, port_of(cloud, "network").id),
    "addresses": lambda cloud, tx: tx.delete(
        cloud.networks.records, cloud.networks.get("public").id
    ),
    "servers": lambda cloud, tx: tx.delete(cloud.servers.records, "web"),
}


@pytest.mark.parametrize("rule", DAMAGE)
def test_each_kind_of_damage_is_found(app, rule):
    furnish(app)
    assert app.call("audit") == []
    with app.store.writing() as tx:
        DAMAGE[rule](app.components, tx)
    assert {each["rule"] for each in app.call("audit")} == {rule}


def test_a_row_changed_behind_the_daemons_back_is_found(app):
    with furnish(app).engine.begin() as connection:
        connection.execute(sqlalchemy.text("DELETE FROM instances WHERE id = 'vm-1'"))
    assert app.call("audit") == [{"rule": "cache", "breach": "instances vm-1 has no row"}]


def test_a_full_outbox_holds_requests_back_until_it_is_sent(app):
    def mind():
        with app.store.reading():
            app.dispatcher.check_outbox(limit=10)

    furnish(app)
    mind()
    with pytest.raises(DatabaseUnavailable, match="outbox is full"):
        app.place()
    app.forget_sent()
    mind()
    assert app.place()


def test_a_full_disk_holds_requests_back_and_loses_nothing(app):
    with furnish(app).store.reading():
        app.database.connection.exec_driver_sql("PRAGMA max_page_count = 1")
    before = app.used()
    with pytest.raises(DatabaseUnavailable, match="full"):
        app.place(50, memory_mb=1)
    assert app.used() == before
    assert len(app.place(50, memory_mb=1)) == 50
