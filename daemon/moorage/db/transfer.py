"""Moves all state between databases, as JSON Lines: a header, the rows, and their count."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import sqlalchemy as sa

from moorage.db import database, schema, tables
from moorage_rpc.exceptions import InvalidRequest

_FORMAT = "moorage-export"
LONGEST_LINE = 128 * 2**20  # escapes can make a record several times as long
_ROWS_AT_ONCE = 1000
# They describe the daemons that use one database, and would mislead those of another.
_NOT_EXPORTED = ("daemons", "journal", "proofs", "unfinished_messages")
# An export of an older schema also has the tables that a migration has since dropped.
_IMPORTED = {*tables.metadata.tables, "claims"}


def export_lines(engine: sa.Engine) -> Iterator[str]:
    """Yields the lines of a consistent snapshot, even while daemons go on writing."""
    with schema.connect(engine) as connection:
        version = schema.check(connection)
        connection.rollback()
        schema.begin_snapshot(connection)
        yield json.dumps({"format": _FORMAT, "schema": version})
        count = 0
        for name, table in tables.metadata.tables.items():
            for row in () if name in _NOT_EXPORTED else _rows(connection, table):
                count += 1
                yield json.dumps({"table": name, "row": row})
        yield json.dumps({"rows": count})


def import_lines(engine: sa.Engine, lines: Iterable[str], place: str) -> int:
    """Imports all rows or none into an empty database, and then upgrades the schema."""
    entries = _entries(lines, place)
    header = next(entries, {})
    if header.get("format") != _FORMAT:
        raise InvalidRequest(f"{place} is not a file that `moorage export` wrote")
    schema.sync(engine, str(header.get("schema")))
    with schema.connect(engine) as connection:
        found = sa.MetaData()
        found.reflect(connection, only=lambda name, _: name in _IMPORTED)
        old_revision = _lock_if_empty(connection, found)
        count, stated = 0, None
        for name, group in itertools.groupby(entries, lambda entry: entry.get("table")):
            if name is None:
                stated = list(group)[-1].get("rows")
            elif name not in found.tables:
                raise InvalidRequest(f"{place}: the schema has no table {name}")
            else:
                of_table = (entry.get("row") for entry in group)
                while rows := list(itertools.islice(of_table, _ROWS_AT_ONCE)):
                    _insert(connection, found.tables[name], rows, place)
                    count += len(rows)
        if stated != count:
            raise InvalidRequest(f"{place} is cut short or damaged; nothing was imported")
        # Past anything that a daemon of this database has seen, so that it reloads.
        head = found.tables["revision"]
        connection.execute(head.update().values(revision=head.c.revision + old_revision + 1))
        connection.commit()
    schema.sync(engine)
    return count


def _insert(connection: sa.Connection, table: sa.Table, rows: list[Any], place: str) -> None:
    try:
        connection.execute(table.insert(), rows)
    except sa.exc.StatementError as error:  # its message quotes the rows, which may hold secrets
        is_of_row = isinstance(error, sa.exc.IntegrityError | sa.exc.DataError)
        if isinstance(error, sa.exc.DBAPIError) and not is_of_row:
            raise
        problem = f"a row of the table {table.name} is damaged; nothing was imported"
        raise InvalidRequest(f"{place}: {problem}") from None


def _rows(connection: sa.Connection, table: sa.Table) -> Iterator[dict[str, Any]]:
    [key] = table.primary_key
    for page in database.pages(connection, table.select().limit(_ROWS_AT_ONCE), key):
        yield from (row._asdict() for row in page)


def _entries(lines: Iterable[str], place: str) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(lines, 1):
        if len(line) > LONGEST_LINE:
            raise InvalidRequest(f"{place}, line {number}: it is past the limit of 128 MiB")
        try:
            if line.strip():
                yield dict(json.loads(line))
        except (ValueError, TypeError, RecursionError):
            raise InvalidRequest(f"{place}, line {number}: not a line of an export") from None


def _lock_if_empty(connection: sa.Connection, found: sa.MetaData) -> int:
    """Deletes the revision's row, which the export replaces, and returns the old revision."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    head = found.tables["revision"]
    revision = connection.scalar(sa.select(head.c.revision).with_for_update())
    for name, table in found.tables.items():
        is_state = name not in ("revision", *_NOT_EXPORTED)
        if is_state and connection.execute(table.select().limit(1)).first():
            raise InvalidRequest(f"The database already has {name}; import needs an empty one")
    connection.execute(head.delete())
    return int(revision or 0)
