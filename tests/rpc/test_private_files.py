"""moorage's files are its owner's alone, in a folder that others share."""

import contextlib
import logging.handlers
import os
import sqlite3
import stat

import pytest

from moorage.db import engine, schema
from moorage_rpc import private_files, safe_logging
from moorage_rpc.agent.memory import RouterStore
from tests.harness import configuration


@pytest.fixture
def folder(tmp_path):
    before = os.umask(0)
    tmp_path.chmod(0o755)
    yield tmp_path
    assert os.umask(before) == 0
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755


def modes(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")}


@pytest.mark.parametrize("connection", [None, "sqlite:///{}", "sqlite:///file:{}?uri=true"])
@pytest.mark.parametrize("is_upgrade", [False, True])
def test_the_database_and_its_lock(folder, connection, is_upgrade):
    path = folder / "moorage.sqlite"
    conf = configuration(
        DEFAULT={"state_path": str(folder)},
        moorage_database={"connection": connection and connection.format(path)},
    )
    with contextlib.ExitStack() as stack:
        if is_upgrade:
            old = stack.enter_context(contextlib.closing(sqlite3.connect(path)))
            old.executescript("PRAGMA journal_mode = WAL; CREATE TABLE old (a)")
            path.with_suffix(".sqlite.lock").touch()
        source = engine.create_engine(engine.database_url(conf))
        stack.enter_context(engine.lock_file(path))
        stack.enter_context(source.connect()).exec_driver_sql("SELECT * FROM sqlite_master")
        schema.sync(source)
        assert modes(folder) == {f"{path.name}{s}": 0o600 for s in ("", "-wal", "-shm", ".lock")}


def test_the_agents_state(folder):
    with contextlib.closing(RouterStore(folder / "state", "net-1")) as memory:
        memory.remember([{"id": "r"}], None)
        found = modes(folder)
    assert (found.pop("state"), found.pop("agents")) == (0o700, 0o700)
    assert set(found.values()) == {0o600}


def test_an_export_over_an_open_file(folder):
    (folder / "cloud.json").touch()
    open(folder / "cloud.json", "w", opener=private_files.opener).close()
    assert modes(folder) == {"cloud.json": 0o600}


def test_a_log_and_its_successor_after_a_rotation(folder):
    (folder / "shared.log").touch(0o640)
    handlers = [logging.handlers.WatchedFileHandler(folder / n) for n in ("own.log", "shared.log")]
    logger = logging.getLogger(__name__)
    logger.handlers = handlers
    safe_logging.install()
    (folder / "own.log").rename(folder / "own.log.1")
    logger.error("rotated")
    for handler in list(handlers):
        logger.removeHandler(handler)
        handler.close()
    assert modes(folder) == {"own.log": 0o600, "own.log.1": 0o600, "shared.log": 0o640}
    assert (folder / "own.log").read_text() == "rotated\n"
