import pytest

from tests.openstack.servers.fake import FakeCloud
from tests.openstack.servers.front import serving
from tests.openstack.servers.rig import Site, name_the_cloud


@pytest.fixture
def site(make_app, monkeypatch):
    name_the_cloud(monkeypatch)
    # Searching the environment for a proxy takes a quarter of each call's time.
    monkeypatch.setattr("requests.sessions.get_environ_proxies", lambda *_, **__: {})
    with serving(FakeCloud()) as front:
        yield Site(make_app, front)
