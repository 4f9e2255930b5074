"""The reference agent against databases that are not its own."""

import contextlib
import shutil

import pytest
import sqlalchemy

from moorage_rpc.agent.memory import RouterStore
from moorage_rpc.agent.routers import RouterSync
from moorage_rpc.agent.settings import Settings
from moorage_rpc.client import Client
from moorage_rpc.exceptions import InvalidRequest, WrongDatabase
from tests.harness import App

SETTINGS = Settings("net-1", frozenset(["l3"]), 1, 60, 2, "nova", {}, {}, 1)


class Machine(Client):
    """Runs the agent's keeper, with its calls going straight to an `App`."""

    def __init__(self, folder):
        self.routers, self.memory, self.lacks = set(), RouterStore(folder, "net-1"), None

    def call(self, method, /, **arguments):
        if method == self.lacks:
            raise InvalidRequest(f"No method is called {method}")
        return self.app.call(method, **arguments)

    def run(self, action, record):
        (self.routers.add if action == "apply_router" else self.routers.discard)(record["id"])

    def sync_with(self, app):
        self.app, keeper = app, RouterSync(SETTINGS, self, self, self.memory)
        app.agent("net-1")
        keeper.resync(True)
        for _ in range(5):
            with contextlib.suppress(WrongDatabase):
                keeper.step()
        return "".join(sorted(self.routers))


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    yield machine
    machine.memory.close()


@pytest.fixture
def other(tmp_path):
    return lambda: App(sqlalchemy.make_url(f"sqlite:///{tmp_path}/other.sqlite"))


def test_another_database_removes_nothing_until_it_is_accepted(app, other, machine):
    app.routers(*"abc")
    assert machine.sync_with(app) == "abc"
    wrong = other()
    wrong.routers("a", "z")
    assert machine.sync_with(wrong) == "abc"
    assert "moorage db accept" in str(wrong.call("show_status")["stuck"])
    app.call("delete_router", router_id="c")
    assert machine.sync_with(app) == "ab"
    assert machine.sync_with(wrong) == "ab"
    assert wrong.call("accept_database") == ["net-1"]
    assert machine.sync_with(wrong) == "az"
    assert "accept" not in str(wrong.call("show_status")["stuck"])
    assert machine.sync_with(app) == "az"


@pytest.mark.parametrize(("newer", "running"), [("", "a"), ("c", "abc")])
def test_a_backup_is_trusted_unless_the_agent_has_had_news_since(
    app, other, machine, tmp_path, newer, running
):
    app.routers(*"ab")
    machine.sync_with(app)
    app.store.close()
    shutil.copy(tmp_path / "moorage.sqlite", tmp_path / "other.sqlite")
    for _ in range(5):
        app.agent("net-1")
    app.routers(*newer)
    machine.sync_with(app)
    backup = other()
    backup.call("delete_router", router_id="b")
    assert machine.sync_with(backup) == running
    for _ in range(20):  # its revision passes the one that the agent remembers
        backup.agent("net-1")
    assert machine.sync_with(backup) == running


def test_an_agent_that_cannot_learn_the_identity_applies_and_removes_nothing(app, machine):
    machine.lacks = "fetch_routers"
    app.routers("a")
    machine.sync_with(app)
    app.call("delete_router", router_id="a")
    app.routers("b")
    assert machine.sync_with(app) == "ab"


def test_an_upgraded_agent_adopts_the_first_database_that_knows_its_routers(app, other, machine):
    machine.lacks = "fetch_routers"
    app.routers(*"abc")
    machine.sync_with(app)
    machine.lacks, wrong = None, other()
    wrong.routers("a")
    assert machine.sync_with(wrong) == "abc"
    app.call("delete_router", router_id="c")
    assert machine.sync_with(app) == "ab"
