"""Stores what the agent must know after a restart, such as the routers on this machine."""

import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from moorage_rpc import private_files
from moorage_rpc.client import Json
from moorage_rpc.exceptions import InvalidConfiguration

_ROUTER_TABLES = (
    "CREATE TABLE IF NOT EXISTS routers (id TEXT PRIMARY KEY, record TEXT);"
    "CREATE TABLE IF NOT EXISTS origin (database_id TEXT, revision INTEGER);"
)


def open_database(folder: Path, host: str, tables: str) -> sqlite3.Connection:
    """Opens a host's SQLite file in a folder of `state_path`, and creates the missing tables."""
    path = folder / f"{quote(host, safe='')}.sqlite"
    for each in (folder.parent, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    private_files.protect_sqlite(path)
    try:
        database = sqlite3.connect(path, timeout=0, check_same_thread=False)
        # The lock is held until exit, which keeps a second agent for this host out.
        database.executescript(f"PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;{tables} COMMIT;")
    except sqlite3.Error as error:
        is_held = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        problem = f"another agent for {host} is running" if is_held else error
        raise InvalidConfiguration(f"{path}: {problem}") from None
    return database


class RouterStore:
    """The agent's SQLite file, with its routers and the database that they came from."""

    def __init__(self, state_path: Path, host: str) -> None:
        self._db = open_database(state_path / "agents", host, _ROUTER_TABLES)

    def close(self) -> None:
        self._db.close()

    def ids(self) -> list[str]:
        return [router_id for (router_id,) in self._db.execute("SELECT id FROM routers")]

    def get(self, router_id: str) -> Json | None:
        row = self._db.execute("SELECT record FROM routers WHERE id = ?", [router_id]).fetchone()
        return json.loads(row[0]) if row else None

    def origin(self) -> Json | None:
        """Returns the routers' database and revision, or None if unknown or there are none."""
        query = "SELECT database_id, revision FROM origin WHERE EXISTS (SELECT 1 FROM routers)"
        row = self._db.execute(query).fetchone()
        return {"database_id": row[0], "revision": row[1]} if row else None

    def remember(self, routers: Iterable[Json], origin: Json | None) -> None:
        """Stores routers. The revision advances only with a change, so a backup stays valid."""
        rows = [(each["id"], json.dumps(each)) for each in routers if each != self.get(each["id"])]
        old = self.origin()
        with self._db:
            self._db.executemany("REPLACE INTO routers VALUES (?, ?)", rows)
            if origin and (rows or not _continues(old, origin)):
                self._db.execute("DELETE FROM origin")
                self._db.execute("INSERT INTO origin VALUES (:database_id, :revision)", origin)

    def forget(self, router_id: str) -> None:
        with self._db:
            self._db.execute("DELETE FROM routers WHERE id = ?", [router_id])


def _continues(old: Json | None, new: Json) -> bool:
    return bool(
        old and old["database_id"] == new["database_id"] and old["revision"] <= new["revision"]
    )
