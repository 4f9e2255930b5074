import contextlib

import pytest

from moorage.db.leadership import Term
from moorage_rpc.exceptions import CloudUnreachable
from tests.openstack.neutron.fake import FakeNeutron

DOWN_TIME = 10


class Site:
    """A Neutron, its agents' heartbeats and a daemon beside it, on one stopped clock."""

    def __init__(self, make_app, hosts, sections):
        self._make_app, self._sections, self.app = make_app, sections, None
        self.hosts, self.silent = hosts, set()
        self.neutron = FakeNeutron(lambda: self.app.database.now, DOWN_TIME)

    def restart(self):
        """As after `kill -9`: whatever was not committed is gone."""
        now = self.app.database.now if self.app else 1000.0
        self.app = app = self._make_app(**self._sections)
        app.database.now = now
        with app.store.writing() as tx:
            self._term = Term(app.membership, app.membership.renew(tx, None))

    def check(self):
        for host in set(self.hosts) - self.silent:
            self.neutron.report(host)
        with contextlib.suppress(CloudUnreachable):
            self.app.modes[-1].watch.check(self._term)

    def run(self, seconds):
        for _ in range(seconds):
            self.check()
            self.app.settle(1)

    def loads(self):
        return [len(self.neutron.on(host)) for host in self.hosts]

    def waits(self):
        return [task["waiting_for"] for task in self.app.tasks()]

    def mirrors_neutron(self):
        found = {router: set(hosts) for router, hosts in self.app.bindings().items()}
        return found == {router: set(hosts) for router, hosts in self.neutron.hosting.items()}


@pytest.fixture
def make_site(make_app, monkeypatch):
    """Gives a `Site` whose agents have one-letter names. Each word of `routers` is one's hosts."""
    with contextlib.ExitStack() as undo:

        def make(hosts="abc", routers="a a b b c c", mode="act", default=None, **options):
            sections = {
                "DEFAULT": {"agent_down_time": DOWN_TIME} | (default or {}),
                "failover": {"mode": mode} if mode else {},
                "neutron_scheduler": {"enabled": True, "poll_interval": 1.0, **options},
            }
            site = Site(make_app, hosts, sections)
            undo.callback(site.neutron.close)
            monkeypatch.setenv("OS_NEUTRON_SCHEDULER__ENDPOINT_OVERRIDE", site.neutron.url)
            for number, word in enumerate(routers.split()):
                site.neutron.create(f"r{number}", word)
            site.restart()
            site.run(1)
            return site

        yield make


@pytest.fixture
def site(make_site):
    return make_site()
