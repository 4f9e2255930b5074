import contextlib

import pytest

from tests.openstack.nova.cloud import NovaCloud
from tests.openstack.nova.fake_placement import FakePlacement


@pytest.fixture
def placement():
    with contextlib.closing(FakePlacement()) as server:
        yield server


@pytest.fixture
def cloud(tmp_path, placement, app):
    return NovaCloud(tmp_path, placement, app)
