import pytest
import sqlalchemy

from moorage.db import engine, transfer
from moorage_rpc.exceptions import InvalidRequest
from tests.furnished import furnish, state_of
from tests.harness import App


@pytest.fixture
def source(tmp_path):
    app = furnish(App(sqlalchemy.make_url(f"sqlite:///{tmp_path}/source.sqlite")))
    yield app
    app.store.close()


def test_all_state_moves_there_and_back(source, database_url, make_app):
    lines = list(transfer.export_lines(source.engine))
    transfer.import_lines(engine.create_engine(database_url), lines, "dump")
    copy = make_app()
    assert state_of(copy) == state_of(source)
    assert copy.sent() == source.sent()
    assert copy.call("audit") == []
    kept = {line for line in lines[1:-1] if '"revision"' not in line}
    assert kept <= set(transfer.export_lines(copy.engine))


def test_a_cut_export_and_a_used_database_are_refused(source, app):
    lines = list(transfer.export_lines(source.engine))
    with pytest.raises(InvalidRequest, match="cut short"):
        transfer.import_lines(app.engine, lines[:-3], "dump")
    assert app.call("list_hosts") == []
    transfer.import_lines(app.engine, lines, "dump")
    assert len(app.call("list_hosts")) == 2
    with pytest.raises(InvalidRequest, match="needs an empty one"):
        transfer.import_lines(app.engine, lines, "dump")
