import pytest

from tests.harness import host
from tests.modules.site import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def boot(site, make_app):
    """Writes files and starts on them. A second call is a restart."""

    def start(files=None, settled=True, **options):
        site.write(files or {})
        app = make_app(modules=site.options() | options)
        if settled:
            app.settle()
        return app

    return start


@pytest.fixture
def with_a_host(app):
    app.call("update_inventory", hosts=[host("cmp")])
