"""A slow, silent or read-only database, and daemons that freeze while they hold its lock."""

import contextlib
import signal
import threading

import pytest
import sqlalchemy as sa

from tests.harness import host
from tests.integration.database_fronts import LikeProxySql, pgbouncer
from tests.integration.link import Link
from tests.integration.rig import wait
from tests.integration.troubled import TroubledCloud

LOCK, JOURNAL = b"FOR UPDATE", b"FROM journal"


class Tripwire(Link):
    """Holds a chosen statement back, so that a test can act at that moment."""

    def __init__(self, port, host):
        self.has_tripped, self._go_on = threading.Event(), threading.Event()
        self._words, self._stops_answers = None, False
        super().__init__(port, host)

    def run_until(self, words):
        self._words = words
        self.has_tripped.clear()
        self._go_on, held = threading.Event(), self._go_on
        held.set()
        assert self.has_tripped.wait(30), f"no statement had {words}"

    def freeze(self, daemon):
        """Passes the held statement on. Like the frozen daemon, the link reads no answer."""
        daemon.send_signal(signal.SIGSTOP)
        self._go_on, held = threading.Event(), self._go_on
        self._stops_answers = True
        held.set()

    def forwarded(self, data, is_client):
        go_on = self._go_on
        if is_client and self._words and self._words in data:
            self._words = None
            self.has_tripped.set()
            go_on.wait()
        elif self._stops_answers and not is_client:
            go_on.wait()
        return data

    def close(self):
        self._go_on.set()
        super().close()


def through(link, url):
    return url.set(host="127.0.0.1", port=link.port)


@pytest.fixture
def undo():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def kind():
    return "postgresql"


@pytest.fixture
def cloud(tmp_path, broker, kind):
    with contextlib.closing(TroubledCloud(tmp_path, broker, database=kind)) as made:
        yield made


@pytest.fixture
def link_to(undo):
    return lambda url, kind=Link: undo.enter_context(contextlib.closing(kind(url.port, url.host)))


def test_failover_comes_with_a_distant_database_and_after_a_read_only_spell(cloud, link_to):
    link = link_to(url := cloud.database)
    cloud.join(through(link, url))
    with link.delayed(0.025):
        cloud.fail_over()

    server = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with server.connect() as connection:

        def set_read_only(value):
            setting = f"default_transaction_read_only = {value}"
            connection.exec_driver_sql(f"ALTER DATABASE {url.database} SET {setting}")
            with link.cut():  # only a new session takes the setting
                pass

        doomed = cloud.doomed_agent()
        set_read_only(True)
        cloud.silence(doomed)
        cloud.cast("update_inventory", hosts=[host("kept")])
        wait(lambda: not cloud.consumers() and cloud.backlog() > 20)
        set_read_only(False)
    cloud.await_failover(doomed)
    assert set(cloud.used()) == {"kept"}


def test_a_daemon_whose_link_is_slow_or_silent_steps_aside_and_still_ends(cloud, link_to):
    link = link_to(cloud.database)
    sick, _ = cloud.join(through(link, cloud.database)), cloud.join()
    with link.delayed(0.2):
        wait(lambda: cloud.consumers() == 1)
    wait(lambda: cloud.consumers() == 2)
    doomed = cloud.doomed_agent()
    with link.silenced():
        cloud.silence(doomed)
        assert all(cloud.answers("ping", seconds=30) for _ in range(6))
        wait(lambda: cloud.consumers() == 1)
        sick.terminate()
        cloud.await_failover(doomed)
        assert sick.wait(30) == 0


@pytest.mark.parametrize("kind", ["mysql", "postgresql"])
def test_a_follower_frozen_in_a_large_fetch_loses_the_lock(cloud, link_to):
    cloud.join()
    wire, broker_link = link_to(cloud.database, Tripwire), cloud.linked_broker()
    follower = cloud.join(through(wire, cloud.database), OS_DEFAULT__TRANSPORT_URL=broker_link)
    with cloud.broker_link.cut():  # so that the leader gets each request
        wire.run_until(LOCK)
        for number in range(2):  # more than the sockets can hold
            hosts = [host(f"h{number}-{n}", stats={"note": "x" * 50_000}) for n in range(150)]
            cloud.call("update_inventory", hosts=hosts)
        wire.run_until(JOURNAL)
        wire.freeze(follower)
        assert cloud.answers("update_inventory", seconds=30, hosts=[host("later")])


@pytest.mark.parametrize("kind", ["mysql", "postgresql"], ids=["proxysql", "pgbouncer"])
def test_a_leader_frozen_behind_a_pooling_proxy_loses_the_lock(cloud, kind, link_to, undo):
    if kind == "mysql":
        url = through(link_to(cloud.database, LikeProxySql), cloud.database)
    else:
        url = undo.enter_context(pgbouncer(cloud.database))
    wire = link_to(url, Tripwire)
    leader, _ = cloud.join(through(wire, url)), cloud.join(url)
    doomed = cloud.doomed_agent()
    wire.run_until(LOCK)
    wire.freeze(leader)
    cloud.silence(doomed)
    cloud.await_failover(doomed)
