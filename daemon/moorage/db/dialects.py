"""The SQL that differs between the three databases.

Each limit is set inside the transaction that needs it, because a pooling proxy such as PgBouncer or
ProxySQL may give every transaction another session.
"""

from typing import NamedTuple

import sqlalchemy as sa

# The server ends a session that idles this long in a transaction, so a frozen daemon blocks nobody.
IDLE_SECONDS = 10
# A wait for the lock is cut into parts this long, so that a busy server is told from a silent one.
LOCK_WAIT_SECONDS = 2

# MariaDB hangs up on a statement past its `max_allowed_packet`, by default 16 MiB. That would look
# like an outage that never ends.
_ROW_MIB = 15

_HEAD = "revision, sequence, database_id, committed_at, clock_skew"
_LOCK_TIMEOUTS = ("55P03", 1205)
# A serialization failure or a deadlock, which is also how Galera reports a lost race.
_CONFLICTS = ("40001", "40P01", 1213)


class Dialect(NamedTuple):
    """One database's statements. Each tuple is one round trip, and ends by reading the head row."""

    read_head: tuple[str, ...]
    lock_head: tuple[str, ...]
    end_stalled_holder: str | None = None
    is_galera: bool = False
    row_mib: int = _ROW_MIB


def dialect_of(connection: sa.Connection) -> Dialect:
    match connection.dialect.name:
        case "sqlite":
            head = f"SELECT {_HEAD}, (julianday('now') - 2440587.5) * 86400 FROM revision"
            return Dialect((head,), ("BEGIN IMMEDIATE", head))
        case "postgresql":
            return _postgresql()
        case _:
            return _mysql(connection)


def _postgresql() -> Dialect:
    clock = "EXTRACT(EPOCH FROM clock_timestamp())"
    lock_timeout = f"SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'"
    return Dialect(
        (lock_timeout, f"SELECT {_HEAD}, {clock} FROM revision"),
        (
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            lock_timeout,
            f"SET LOCAL idle_in_transaction_session_timeout = '{IDLE_SECONDS}s'",
            f"SELECT {_HEAD}, {clock} FROM (SELECT * FROM revision FOR UPDATE) AS locked",
        ),
        # A session whose client has frozen halfway through a result is not idle.
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity JOIN pg_locks USING (pid) "
        "WHERE datname = current_database() AND usename = current_user "
        "AND relation = 'revision'::regclass AND mode = 'RowShareLock' "
        "AND wait_event = 'ClientWrite' "
        f"AND query_start < clock_timestamp() - interval '{IDLE_SECONDS - LOCK_WAIT_SECONDS}s'",
    )


def _mysql(connection: sa.Connection) -> Dialect:
    # The server is asked, since a proxy names a version of its own choice in its greeting.
    names = "'idle_transaction_timeout', 'wsrep_on', 'max_allowed_packet'"
    query = f"SHOW VARIABLES WHERE Variable_name IN ({names})"
    has = {row[0]: row[1] for row in connection.exec_driver_sql(query)}
    # MySQL limits only idle sessions, and a daemon speaks every second.
    idle = "idle_transaction_timeout" if "idle_transaction_timeout" in has else "wait_timeout"
    waits = f"lock_wait_timeout = {LOCK_WAIT_SECONDS}"
    connection.exec_driver_sql(f"SET {waits}")
    if is_galera := has.get("wsrep_on") == "ON":  # so a read sees what another node has committed
        connection.exec_driver_sql("SET wsrep_sync_wait = 1")
    # ProxySQL drops such limits from a lone SET, but passes on a text that begins otherwise.
    limits = (
        f"SET {idle} = {IDLE_SECONDS}, net_read_timeout = {IDLE_SECONDS}, "
        f"net_write_timeout = {IDLE_SECONDS}, innodb_lock_wait_timeout = {LOCK_WAIT_SECONDS}"
    )
    head = f"SELECT {_HEAD}, UNIX_TIMESTAMP(SYSDATE(6)), reserved_by FROM revision"
    lock = "START TRANSACTION", limits, f"{head} FOR UPDATE"
    row_mib = min(_ROW_MIB, max(1, int(has["max_allowed_packet"]) // 2**20 - 1))
    return Dialect((head,), lock, is_galera=is_galera, row_mib=row_mib)


def is_lock_timeout(error: sa.exc.DBAPIError) -> bool:
    return _code(error) in _LOCK_TIMEOUTS


def is_conflict(error: sa.exc.DBAPIError) -> bool:
    return _code(error) in _CONFLICTS


def _code(error: sa.exc.DBAPIError) -> object:
    arguments = error.orig.args if error.orig else ()
    return getattr(error.orig, "pgcode", None) or next(iter(arguments), None)
