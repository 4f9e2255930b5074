import pytest

from tests.real.nova.cloud import real_nova


@pytest.fixture(scope="session")
def nova():
    with real_nova() as nova:
        nova.clear()
        yield nova
