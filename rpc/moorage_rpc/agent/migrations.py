"""Runs the operator's executable at most once for each move, and remembers the outcome."""

import logging
import sqlite3
import threading
from pathlib import Path

from moorage_rpc.agent import memory
from moorage_rpc.agent.executables import Executables
from moorage_rpc.client import Fields
from moorage_rpc.exceptions import ExecutableFailed, OutcomeUnknown

LOG = logging.getLogger(__name__)

_DONE, _FAILED, _UNKNOWN = "done", "failed", "unknown"
_TABLES = "CREATE TABLE IF NOT EXISTS moves (id TEXT PRIMARY KEY, outcome TEXT, reason TEXT);"


class Migrations:
    """The migrations and evacuations that this agent has begun, stored in a SQLite file."""

    def __init__(self, executables: Executables, state_path: Path, host: str) -> None:
        self._executables = executables
        self._db = memory.open_database(state_path / "migrations", host, _TABLES)
        self._db_lock = threading.Lock()

    def close(self) -> None:
        self._db.close()

    def run(self, action: str, instance: Fields) -> None:
        """Migrates or rebuilds an instance, or repeats the outcome of an earlier call.

        The caller must not overlap two calls for one instance.
        """
        try:
            earlier = self._begin(action, instance["move_id"])
        except sqlite3.Error as error:
            raise OutcomeUnknown(f"The agent cannot use its file of moves: {error}") from None
        outcome, reason = earlier or self._migrate(action, instance)
        if outcome != _DONE:
            raise ExecutableFailed(reason) if outcome == _FAILED else OutcomeUnknown(reason)

    def _begin(self, action: str, move_id: str) -> tuple[str, str] | None:
        """Returns a known move's outcome. A new move is stored as a crash should leave it."""
        with self._db_lock, self._db:
            query = "SELECT outcome, reason FROM moves WHERE id = ?"
            if row := self._db.execute(query, [move_id]).fetchone():
                return row[0], row[1]
            reason = f"The agent began {action}, but has no record of how it ended"
            self._db.execute("INSERT INTO moves VALUES (?, ?, ?)", [move_id, _UNKNOWN, reason])
        return None

    def _migrate(self, action: str, instance: Fields) -> tuple[str, str]:
        try:
            self._executables.run(action, instance, if_killed=OutcomeUnknown)
            ending = _DONE, ""
        except ExecutableFailed as error:
            ending = _FAILED, str(error)
        except OutcomeUnknown as error:
            ending = _UNKNOWN, str(error)
        try:
            with self._db_lock, self._db:
                update = "UPDATE moves SET outcome = ?, reason = ? WHERE id = ?"
                self._db.execute(update, [*ending, instance["move_id"]])
        except sqlite3.Error as error:  # raising would revert a move that may have succeeded
            LOG.warning("The outcome of move %r was not stored: %s", instance["move_id"], error)
        return ending
