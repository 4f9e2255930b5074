"""Compares a daemon's cache with the database, without stopping the daemon."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from moorage.db import database, schema
from moorage.db.collection import Records
from moorage.db.store import Store, as_unavailable
from moorage.records import Json


def stale_records(store: Store) -> list[Json]:
    """Returns the records that differ from their rows. The caller must not hold the store."""
    with as_unavailable(), store.database.engine.connect() as connection:
        # The lock makes the database snapshot and the copy of the cache show the same moment.
        with store.writing(must_win=True):
            schema.begin_snapshot(connection)
            cached = {records: dict(records.by_id) for records in store.collections}
        return [
            {"rule": "cache", "breach": f"{records.name} {problem}"}
            for records, by_id in cached.items()
            for problem in _differences(connection, records, by_id)
        ]


def _differences(
    connection: sa.Connection, records: Records[Any], unseen: dict[str, Any]
) -> Iterator[str]:
    for page in database.record_pages(connection, records.table):
        for key, text in page:
            if records.decode(text) != unseen.pop(key, None):
                yield f"{key} differs from its row"
    yield from (f"{key} has no row" for key in unseen)
