import pytest

from tests.routers.watch import Watch


@pytest.fixture
def make_watch(make_app):
    """Gives a `Watch` over agents with one-letter names, which have two routers each."""

    def make(hosts="abc", routers=None, **sections):
        sections["DEFAULT"] = {"agent_down_time": 10} | sections.get("DEFAULT", {})
        watch = Watch(make_app(**sections), hosts)
        count = 2 * len(hosts) if routers is None else routers
        watch.app.routers(*(f"r{number}" for number in range(count)))
        watch.run(1)
        return watch

    return make


@pytest.fixture
def watch(make_watch):
    return make_watch()
