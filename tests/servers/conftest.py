import pytest

pytest.register_assert_rewrite("tests.servers.rig")

from tests.servers.rig import Site  # noqa: E402


@pytest.fixture
def site(make_app):
    return Site(make_app)
