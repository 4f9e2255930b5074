"""Two daemons that write to two nodes of one Galera cluster."""

import concurrent.futures
import contextlib
import types

import pytest

from moorage.db import engine, galera, schema
from moorage_rpc.exceptions import InvalidRequest
from tests.harness import App, host
from tests.integration import services
from tests.integration.database_fronts import GaleraNode
from tests.integration.rig import repeating, wait
from tests.integration.troubled import TroubledCloud
from tests.modules.site import Site, router, statuses

SLOW_FILTER = """
import time

class Slow:
    def host_passes(self, host_state, spec_obj):
        time.sleep(float(spec_obj.get_scheduler_hint("seconds", 0)))
        return True
"""


@pytest.fixture(scope="module")
def nodes():
    with GaleraNode() as first, GaleraNode(first) as second:
        wait(lambda: second.status("wsrep_local_state_comment") == "Synced")
        yield first, second


@pytest.fixture(scope="module")
def urls(nodes):
    """Those of one database on each node. The tests share it."""
    with nodes[0].engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {(name := services.private_name())}")
    urls = [node.engine.url.set(database=name) for node in nodes]
    schema.sync(engine.create_engine(urls[0]))
    with nodes[1].engine.connect() as connection:  # waits until this node has the schema too
        connection.exec_driver_sql("SET wsrep_sync_wait = 1")
        connection.exec_driver_sql(f"SELECT * FROM {name}.revision")
    return urls


@pytest.fixture
def apps(urls):
    made = [App(url) for url in urls]
    yield made
    for app in made:
        app.store.close()


@pytest.fixture
def pair(urls, tmp_path, broker):
    site = Site(tmp_path)
    hooks = {
        "global/startup": site.hook("startup", onStartup=1),
        "global/fence": site.hook("fence", "sleep 0.2", beforeFailover=1),
    }
    site.write(hooks | {"modules/m/templates/t.yaml": router("m"), "slow.py": SLOW_FILTER})
    sections = {
        "modules": site.options(),
        "filter_scheduler": {"enabled_filters": "slow.Slow"},
    }
    with contextlib.closing(TroubledCloud(tmp_path, broker, **sections)) as cloud:
        for url in urls:
            cloud.join(url, PYTHONPATH=str(tmp_path))
        yield types.SimpleNamespace(cloud=cloud, site=site)


def test_a_dead_writers_reservation_is_taken_over(apps, monkeypatch):
    first, second = apps
    monkeypatch.setattr(galera, "_TAKEOVER_SECONDS", 0.5)
    first.database.must_win = True
    first.database.head(lock=True)
    first.database.disconnect()
    second.call("update_inventory", hosts=[host("a", disabled=True)])
    assert "a" in first.used()


def test_a_record_past_the_servers_largest_statement_is_refused(apps):
    with pytest.raises(InvalidRequest, match="7 MiB"):
        apps[0].call("update_inventory", hosts=[host("a", stats={"note": "x" * 9 * 2**20})])


def test_requests_tasks_hooks_and_failover_get_through_the_conflicts(pair, nodes):
    cloud = pair.cloud
    cloud.call("update_inventory", hosts=[host("h", vcpus=10**6, memory_mb=10**6, local_gb=10**6)])
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: cloud.place(memory_mb=1), range(120)))
    conflicts = "wsrep_local_bf_aborts", "wsrep_local_cert_failures"
    assert any(int(node.status(name)) for node in nodes for name in conflicts)

    with repeating(lambda: cloud.call("update_inventory", hosts=[host("off", disabled=True)]), 0):
        # Each daemon's renewals alone would make so long a transaction lose every time.
        cloud.place(memory_mb=1, scheduler_hints={"seconds": "1.2"})
        wait(lambda: statuses(cloud) == {"m": "ready"})
        cloud.fail_over()
        assert [cloud.call("audit") for _ in range(4)] == [[]] * 4
    assert sum(cloud.used().values()) == 121
    assert pair.site.names() == ["startup", "fence"]
    assert not any("will try again" in log.read_text() for log in cloud.folder.glob("daemon-*"))
