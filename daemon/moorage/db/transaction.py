"""Collects one writer's changes, and the messages and history that commit with them."""

import contextlib
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import sqlalchemy as sa

from moorage import deadlines, request_ids
from moorage.db import tables
from moorage.db.collection import Change, R, Records
from moorage.db.outbox import Cast, Notification
from moorage.records import Json


class _TrialEnded(Exception):
    """Makes a savepoint undo a block that went well."""


class Transaction:
    """Changes the cache at once, and remembers enough to write the changes or to undo them."""

    def __init__(self, now: float, revision: int, sequence: int, skew: float = 0.0) -> None:
        self.now = now  # by the steady clock, on which all daemons agree
        self.skew = skew  # add it to a steady time to get the time of day
        self.revision = revision
        self.sequence = sequence
        self.last_cast = 0
        self._request_id: str | None = None
        self.messages: list[Notification | Cast] = []
        self.rows: list[tuple[sa.Table, Json]] = []
        self.statements: list[tuple[sa.ClauseElement, Json]] = []
        self.on_committed: list[Callable[[], None]] = []
        self._log: list[Change] = []
        self._kept_reports: list[Callable[[], None]] = []

    @property
    def request_id(self) -> str | None:
        """The request that later messages, notes and log lines name as their cause."""
        return self._request_id

    @request_id.setter
    def request_id(self, request_id: str | None) -> None:
        self._request_id = request_id
        request_ids.current.set(request_id)

    def next_sequence(self) -> int:
        """Returns a number greater than any that was given before it, by any daemon."""
        self.sequence += 1
        return self.sequence

    def put(self, records: Records[R], record: R) -> R:
        deadlines.check()  # every long loop of writes comes through here
        key = record.id
        self._log.append(Change(records, key, records.set(key, record), record))
        return record

    def update(self, records: Records[R], record: R, /, **fields: Any) -> R:
        changed: Any = msgspec.structs.replace(record, **fields)  # type: ignore[type-var]
        return self.put(records, changed)

    def delete(self, records: Records[R], key: str) -> None:
        self._log.append(Change(records, key, records.set(key, None), None))

    def append(self, table: sa.Table, **row: Any) -> None:
        """Adds a row to a table that is numbered by `sequence` and not cached."""
        row["sequence"] = self.next_sequence()
        self.rows.append((table, row))

    def execute(self, statement: sa.ClauseElement, **parameters: Any) -> None:
        """Sends a constant statement along with the commit. No savepoint undoes it."""
        self.statements.append((statement, parameters))

    def after_commit(self, action: Callable[[], None]) -> None:
        """Runs the action once this is committed, while the store is still held."""
        self.on_committed.append(action)

    def notify(self, event_type: str, payload: Json) -> None:
        sequence = self.next_sequence()
        marks = {"event_id": str(uuid.uuid4()), "sequence": sequence, "request_id": self.request_id}
        at = self.now + self.skew
        self.messages.append(Notification(sequence, event_type, payload | marks, at))

    def cast(self, topic: str, server: str, method: str, **arguments: Any) -> None:
        sequence = self.last_cast = self.next_sequence()
        self.messages.append(Cast(sequence, topic, server, method, arguments, self.request_id))

    def note(self, kind: str, subject: str, record: Json) -> None:
        """Adds the reason for a decision to the history, which keeps only the newest."""
        marks = {"at": self.now + self.skew, "request_id": self.request_id}
        text = msgspec.json.encode(marks | record)
        self.append(tables.history, kind=kind, subject=subject, record=text.decode())

    def even_if_refused(self, report: Callable[[], None]) -> None:
        """Runs `report` now, and again if a savepoint undoes its messages."""
        report()
        self._kept_reports.append(report)

    @contextlib.contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undoes the block's changes if it raises, and keeps the rest of the transaction."""
        changes, messages, rows = len(self._log), len(self.messages), len(self.rows)
        reports = len(self._kept_reports)
        try:
            yield
        except BaseException:
            self.undo(changes)
            del self.messages[messages:], self.rows[rows:]
            for report in self._kept_reports[reports:]:
                report()
            raise

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """Undoes the block's changes, however it ends."""
        with contextlib.suppress(_TrialEnded), self.savepoint():
            yield
            raise _TrialEnded

    def undo(self, keep: int = 0) -> None:
        while len(self._log) > keep:
            change = self._log.pop()
            change.records.set(change.key, change.old)

    def changes(self) -> list[Change]:
        """Returns the net change of each record."""
        net: dict[tuple[Records[Any], str], Change] = {}
        for change in self._log:
            first = net.get(place := (change.records, change.key))
            net[place] = change._replace(old=first.old) if first else change
        return [change for change in net.values() if change.old is not change.new]
