import pytest

from nova_tests.cloud import real_nova


@pytest.fixture(scope="session")
def nova():
    with real_nova() as nova:
        nova.clear()
        yield nova
