"""The view of Nova's cloud, through a running daemon and on the database servers."""

import contextlib
import datetime

import pytest
import sqlalchemy as sa

from moorage_rpc.client import Client
from tests.harness import request
from tests.integration import services
from tests.integration.programs import Daemon, cli_json
from tests.integration.rig import wait
from tests.integration.test_operating import failing_parts, scrape
from tests.openstack.nova.captures import CELL, NODES
from tests.openstack.nova.cloud import NovaCloud
from tests.openstack.nova.fake_placement import FakePlacement
from tests.openstack.nova.view.conftest import View


@pytest.fixture
def view(tmp_path, app):
    with contextlib.closing(FakePlacement()) as placement:
        yield View(NovaCloud(tmp_path, placement, app))


@pytest.mark.parametrize("mode", ["serve", "shadow"])
def test_a_daemon_shows_the_cloud_and_a_cell_that_fails(view, broker, bind, tmp_path, mode):
    view.add_server("vm", "compute-2")
    view.add_second_cell()
    (path := tmp_path / "nova.conf").write_text(
        f"{view.cloud.nova_conf()}[nova_scheduler]\nmode = {mode}\n[http]\nbind = {bind}\n"
        f"[DEFAULT]\ntransport_url = {broker}\nstate_path = {tmp_path}/state\n"
    )
    log = tmp_path / "log"
    with (
        log.open("w") as out,
        Daemon(path, stdout=out, stderr=out),
        Client.from_config(path) as client,
    ):
        wait(lambda: "nova-scheduler for 4 nodes" in log.read_text(), 60)
        wait(lambda: not failing_parts(bind), 30)
        hosts = cli_json("--config-file", path, "host", "list")
        assert [each["host"] for each in hosts] == [*NODES, "compute-4"]
        assert [each["uuid"] for each in client.list_instances()] == ["vm"]
        assert client.explain(**request())["destinations"]
        assert client.count_capacity(**request()) == {"count": 32}
        wait(lambda: scrape(bind).get(("moorage_instances", "running")) == 1, 90)

        view.cloud.sql("cell2", "DROP TABLE compute_nodes")
        wait(lambda: failing_parts(bind) == {"cells"})
        assert scrape(bind)["moorage_nova_cell_down", "cell2"] == 1
        assert client.count_capacity(**request()) == {"count": 24}


def copy_tables(source, target):
    """Copies a fake cell, whose columns have no types, to a database that needs them."""
    kinds = dict.fromkeys(["hidden", "disabled", "forced_down"], sa.Boolean)
    kinds |= {"last_seen_up": sa.DateTime, "deleted": sa.Integer}
    for name in sa.inspect(source).get_table_names():
        found = source.exec_driver_sql(f"SELECT * FROM {name}")
        columns, rows = [], [dict(row) for row in found.mappings()]
        for key in found.keys():  # noqa: SIM118
            is_number = any(isinstance(row[key], int | float) for row in rows)
            kind = sa.DateTime if key.endswith("_at") else sa.Integer if is_number else sa.Text
            columns.append(sa.Column(key, kind := kinds.get(key, kind)))
            for row in rows if kind is sa.DateTime else ():
                row[key] = row[key] and datetime.datetime.fromisoformat(row[key])
        (table := sa.Table(name, sa.MetaData(), *columns)).create(target)
        if rows:
            target.execute(table.insert(), rows)


@pytest.mark.parametrize("kind", ["mysql", "postgresql"])
def test_a_database_server_gives_the_same_view(view, tmp_path, kind):
    view.add_server("a", "compute-1", vm_state="building", hidden=0)
    view.add_server("b", "compute-1", task_state="migrating")
    view.add_server("c", "compute-2", hidden=1)
    view.add_server("d", "compute-2", launched_at="2020-01-01 00:00:00")
    move = {"instance_uuid": "b", "status": "running", "dest_compute": "compute-3"}
    view.cloud.insert(CELL, "migrations", **move, created_at="2020-01-01 00:00:00")

    def seen():
        view.refresh()
        client, status = view.client, view.client.show_status()
        return (
            client.list_instances(),
            client.list_instances(state="moving", host="compute-1", marker="a", limit=1),
            [each["instances"] for each in client.list_hosts()],
            [status[key] for key in ("cells", "instances")],
            [each["what"] for each in status["stuck"]],
        )

    expected = seen()
    assert expected[2] == [["a", "b"], ["d"], []]
    with services.database(kind) as url:
        source, target = (
            sa.create_engine(each, poolclass=sa.NullPool)
            for each in (f"sqlite:///{tmp_path / CELL}", url)
        )
        with source.connect() as reading, target.begin() as writing:
            copy_tables(reading, writing)
        text = url.render_as_string(hide_password=False)
        view.cloud.sql("api", f"UPDATE cell_mappings SET database_connection = '{text}'")
        assert seen() == expected
