import contextlib

import hypothesis
import pytest
import sqlalchemy

from tests.harness import App

pytest.register_assert_rewrite(
    "tests.openstack.servers.rig", "tests.openstack.servers.scenarios", "tests.servers.rig"
)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def database_url(tmp_path):
    return sqlalchemy.make_url(f"sqlite:///{tmp_path}/moorage.sqlite")


@pytest.fixture
def make_app(database_url):
    """Gives an `App` for some configuration sections. All of one test's share a database."""
    with contextlib.ExitStack() as stores:

        def make(**sections):
            app = App(database_url, **sections)
            stores.callback(app.store.close)
            return app

        yield make


@pytest.fixture
def app(make_app):
    return make_app()
