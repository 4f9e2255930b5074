"""The server back end `openstack` on real Nova and real Neutron. Glance is a stub."""

import pytest

pytest.register_assert_rewrite("tests.servers.openstack.rig", "tests.servers.openstack.scenarios")

from neutron_tests.joined import real_cloud  # noqa: E402
from tests.conftest import database_url, make_app  # noqa: E402, F401
from tests.servers.openstack.front import serving  # noqa: E402
from tests.servers.openstack.rig import Site, name_the_cloud  # noqa: E402
from tests.servers.openstack.scenarios import Scenarios  # noqa: E402


@pytest.fixture(scope="module")
def cloud():
    with real_cloud() as cloud:
        yield cloud


@pytest.fixture
def site(make_app, monkeypatch, cloud):  # noqa: F811
    name_the_cloud(monkeypatch)
    with serving(cloud) as front:
        yield Site(make_app, front)


class TestOnTheRealCloud(Scenarios):
    pass
