import pytest

from tests.servers.rig import Site


@pytest.fixture
def site(make_app):
    return Site(make_app)
