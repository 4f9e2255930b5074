import json

import pytest

from moorage.db import engine, transfer
from tests.db.released import FOLDER, lines_of
from tests.integration import services


@pytest.fixture(params=["sqlite", "mysql", "postgresql"])
def database_url(request, database_url):
    """Every test of the store runs on all three databases."""
    if request.param == "sqlite":
        yield database_url
    else:
        with services.database(request.param) as url:
            yield url


@pytest.fixture
def load(database_url, make_app):
    """Imports a released store. Gives a maker of apps on its clock, and NAME.json's contents."""

    def load(name):
        transfer.import_lines(engine.create_engine(database_url), lines_of(name), name)
        facts = json.loads((FOLDER / f"{name}.json").read_text())

        def make(**sections):
            app = make_app(**sections)
            app.database.now = facts["now"]
            return app

        return make, facts

    return load
