import contextlib

import pytest

from tests.integration import services
from tests.integration.rig import wait
from tests.real.nova.cloud import deployed_nova


@pytest.fixture(scope="session")
def nova():
    with deployed_nova() as nova:
        nova.clear()
        yield nova


@pytest.fixture
def own_database():
    with services.database("mysql") as url:
        yield url


@pytest.fixture
def nothing_leaks(nova):
    """Placement holds room for each server on its host, and for nothing else."""
    yield
    try:
        placed = nova.in_cells("SELECT uuid, host FROM instances WHERE deleted = 0")
        expected = {(each.uuid, each.host) for each in placed if each.host}
        with contextlib.suppress(AssertionError):  # the comparison below says more
            wait(lambda: nova.allocations() == expected, 10)
        assert nova.allocations() == expected
    finally:
        nova.clear()
