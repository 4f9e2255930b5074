import pytest

from tests.integration import services


@pytest.fixture(params=["sqlite", "mysql", "postgresql"])
def database_url(request, database_url):
    """Every test of the store runs on all three databases."""
    if request.param == "sqlite":
        yield database_url
    else:
        with services.database(request.param) as url:
            yield url
