"""The server back end `openstack` on real Nova and real Neutron. Glance is a stub."""

import pytest

from tests.openstack.servers.front import serving
from tests.openstack.servers.rig import Site, name_the_cloud
from tests.openstack.servers.scenarios import Scenarios
from tests.real.neutron.joined import real_cloud


@pytest.fixture(scope="module")
def cloud():
    with real_cloud() as cloud:
        yield cloud


@pytest.fixture
def site(make_app, monkeypatch, cloud):
    name_the_cloud(monkeypatch)
    with serving(cloud) as front:
        yield Site(make_app, front)


class TestOnTheRealCloud(Scenarios):
    pass
