import pytest

pytest.register_assert_rewrite("tests.servers.openstack.rig", "tests.servers.openstack.scenarios")

from tests.servers.openstack.fake import FakeCloud  # noqa: E402
from tests.servers.openstack.front import serving  # noqa: E402
from tests.servers.openstack.rig import Site, name_the_cloud  # noqa: E402


@pytest.fixture
def site(make_app, monkeypatch):
    name_the_cloud(monkeypatch)
    # Searching the environment for a proxy takes a quarter of each call's time.
    monkeypatch.setattr("requests.sessions.get_environ_proxies", lambda *_, **__: {})
    with serving(FakeCloud()) as front:
        yield Site(make_app, front)
