"""The routers that may exist on this machine, kept across the agent's restarts."""

import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from moorage_rpc import private_files
from moorage_rpc.client import Json
from moorage_rpc.exceptions import InvalidConfiguration


class RouterMemory:
    def __init__(self, state_path: Path, host: str) -> None:
        path = state_path / "agents" / f"{quote(host, safe='')}.sqlite"
        for folder in (state_path, path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        private_files.protect_sqlite(path)
        try:
            self._db = sqlite3.connect(path, timeout=0, check_same_thread=False)
            # The lock is held until exit, which keeps a second agent for this host out.
            self._db.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;"
                "CREATE TABLE IF NOT EXISTS routers (id TEXT PRIMARY KEY, record TEXT); COMMIT;"
            )
        except sqlite3.Error as error:
            is_held = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            problem = f"another agent for {host} is running" if is_held else error
            raise InvalidConfiguration(f"{path}: {problem}") from None

    def close(self) -> None:
        self._db.close()

    def ids(self) -> list[str]:
        return [router_id for (router_id,) in self._db.execute("SELECT id FROM routers")]

    def get(self, router_id: str) -> Json | None:
        row = self._db.execute("SELECT record FROM routers WHERE id = ?", [router_id]).fetchone()
        return json.loads(row[0]) if row else None

    def remember(self, routers: Iterable[Json]) -> None:
        rows = [(router["id"], json.dumps(router)) for router in routers]
        with self._db:
            self._db.executemany("REPLACE INTO routers VALUES (?, ?)", rows)

    def forget(self, router_id: str) -> None:
        with self._db:
            self._db.execute("DELETE FROM routers WHERE id = ?", [router_id])
