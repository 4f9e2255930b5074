"""One long-lived connection, on which several statements can share a round trip."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from moorage.db.dialects import Dialect, dialect_of
from moorage.records import Json

_BATCH_BYTES = 2**20


class Session:
    """Runs statements on the driver's own cursor.

    `Connection.execute` would triple a small statement's cost.
    The connection is in autocommit mode: a transaction is begun and ended by statements.
    """

    def __init__(self, engine: sa.Engine) -> None:
        self.engine = engine
        self.is_remote = engine.dialect.name != "sqlite"
        self.answered_at = time.monotonic()
        self.longest_pause = 0.0  # between an answer and the next statement; its user resets it
        self._open: tuple[sa.Connection, Any, Dialect] | None = None
        self._compiled: dict[sa.ClauseElement, str] = {}
        self._batch: list[Any] = []  # the driver's own text or bytes
        self._batch_bytes = 0

    @property
    def connection(self) -> sa.Connection:
        return self._connected()[0]

    @property
    def dialect(self) -> Dialect:
        return self._connected()[2]

    def run(self, statement: sa.ClauseElement, parameters: Json) -> Sequence[Any]:
        """Runs a constant statement with plain parameters, and returns its rows."""
        return self._execute(self._sql(statement), parameters)

    def run_together(self, *statements: str) -> Sequence[Any]:
        """Runs the statements in one round trip, and returns the rows of the last."""
        for each in [";".join(statements)] if self.is_remote else statements:
            rows = self._execute(each)
        return rows

    def add(self, statement: sa.ClauseElement, parameters: Json) -> None:
        """Runs a constant statement that returns no rows, at the next `flush` or before."""
        if self.is_remote:
            self._add(self._connected()[1].mogrify(self._sql(statement), parameters))
        else:
            self.run(statement, parameters)

    def add_for_each(self, head: str, part: str, rows: Sequence[Any], tail: str = "") -> None:
        """Adds a statement that has a list: `head`, `part` for each row, and `tail`."""
        mogrify, parts, size = self._connected()[1].mogrify, list[Any](), 0
        for row in rows:
            text = mogrify(part, row)
            if parts and size + len(text) > _BATCH_BYTES:
                self._add(_joined(head, ",", parts, tail))
                parts, size = [], 0
            parts.append(text)
            size += len(text)
        self._add(_joined(head, ",", parts, tail))

    def run_for_each(self, statement: sa.ClauseElement, rows: Sequence[Json]) -> None:
        with self._round_trip():
            self._connected()[1].executemany(self._sql(statement), rows)

    def flush(self, last: str | None = None) -> None:
        """Sends what has been added, and then `last`. After a failed statement none is run."""
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        if batch:
            self._execute(_joined("", ";", batch, f";{last}" if last else ""))
        elif last:
            self._execute(last)

    def discard(self) -> None:
        self._batch, self._batch_bytes = [], 0

    def close(self) -> None:
        opened, self._open = self._open, None
        self.discard()
        if opened:
            with contextlib.suppress(sa.exc.SQLAlchemyError):
                opened[0].invalidate()  # an orderly close would first wait for a silent server
                opened[0].close()

    def _connected(self) -> tuple[sa.Connection, Any, Dialect]:
        if self._open is None:
            with contextlib.ExitStack() as on_failure:
                connection = on_failure.enter_context(self.engine.connect())
                if self.is_remote:
                    connection.execution_options(isolation_level="AUTOCOMMIT")
                self._open = connection, connection.connection.cursor(), dialect_of(connection)
                on_failure.pop_all()
        return self._open

    def _sql(self, statement: sa.ClauseElement) -> str:
        if (sql := self._compiled.get(statement)) is None:
            sql = self._compiled[statement] = str(statement.compile(self.engine))
        return sql

    def _add(self, text: Any) -> None:
        if self._batch_bytes + len(text) > _BATCH_BYTES:
            self.flush()
        self._batch.append(text)
        self._batch_bytes += len(text)

    def _execute(self, sql: Any, *parameters: Json) -> Sequence[Any]:
        cursor = self._connected()[1]
        with self._round_trip():
            cursor.execute(sql, *parameters)
            rows = cursor.fetchall() if cursor.description else ()
            while self.engine.dialect.name == "mysql" and cursor.nextset():
                rows = cursor.fetchall()
        return rows

    @contextlib.contextmanager
    def _round_trip(self) -> Iterator[None]:
        self.longest_pause = max(self.longest_pause, time.monotonic() - self.answered_at)
        driver_error = self.engine.dialect.loaded_dbapi.Error
        try:
            yield
        except driver_error as error:
            raise sa.exc.DBAPIError.instance(None, None, error, driver_error) from error
        self.answered_at = time.monotonic()


def _joined(head: str, separator: str, parts: list[Any], tail: str) -> Any:
    if isinstance(parts[0], bytes):  # psycopg2 gives bytes, and PyMySQL text
        return head.encode() + separator.encode().join(parts) + tail.encode()
    return head + separator.join(parts) + tail
