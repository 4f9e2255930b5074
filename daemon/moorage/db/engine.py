"""Creates engines on which each of the three databases behaves as the store expects."""

import fcntl
import re
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import sqlalchemy as sa
from oslo_config import cfg

from moorage.db.dialects import IDLE_SECONDS
from moorage_rpc import private_files
from moorage_rpc.config import state_path
from moorage_rpc.exceptions import InvalidConfiguration

SILENCE_SECONDS = 6  # a daemon's connection is given up when its server says nothing for this long
_COMMAND_SECONDS = 3600  # a migration's statement may take long
_CONNECT_SECONDS = 5
_OPTION = "[moorage_database] connection"
_DRIVERS = {"sqlite": "pysqlite", "mysql": "pymysql", "postgresql": "psycopg2"}


def database_url(conf: cfg.ConfigOpts) -> sa.URL:
    if text := conf.moorage_database.connection:
        try:
            url = sa.make_url(text)
        except (sa.exc.ArgumentError, ValueError):
            raise InvalidConfiguration(f"{_OPTION} is not a database URL") from None
        if url.database in (None, "", ":memory:"):
            raise InvalidConfiguration(f"{_OPTION} names no database or file")
        refuse_split_password(url, _OPTION)
        return url
    return sa.URL.create("sqlite", database=str(make_state_path(conf) / "moorage.sqlite"))


def refuse_split_password(url: sa.URL, option: str) -> None:
    """Refuses a password with a bare @, since errors would show the rest of it as the host."""
    if url.password is not None and re.search("@.*/", f"{url.host}/{url.database}"):
        raise InvalidConfiguration(f"{option}: write each @ in the password as %40")


def make_state_path(conf: cfg.ConfigOpts) -> Path:
    folder = state_path(conf)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidConfiguration(f"[DEFAULT] state_path: {folder}: {error.strerror}") from None
    return folder


def create_engine(url: sa.URL, timeout: float = _COMMAND_SECONDS) -> sa.Engine:
    """Creates an engine whose statements fail if the server is silent for `timeout` seconds."""
    backend = url.get_backend_name().replace("mariadb", "mysql")
    if backend not in _DRIVERS:
        raise InvalidConfiguration(f"{_OPTION}: {backend} is not sqlite, mysql or postgresql")
    # Each statement must see what the writer before it committed.
    isolation = {} if backend == "sqlite" else {"isolation_level": "READ COMMITTED"}
    try:
        engine = sa.create_engine(
            url.set(drivername=f"{backend}+{_DRIVERS[backend]}"),
            connect_args=_connect_arguments(backend, timeout),
            poolclass=sa.NullPool,
            hide_parameters=True,
            paramstyle="named" if backend == "sqlite" else "pyformat",  # see `Session.run`
            **isolation,
        )
    except ImportError:
        raise InvalidConfiguration(f"{_OPTION} needs moorage's extra [{backend}]") from None
    if backend == "sqlite":
        sa.event.listen(engine, "do_connect", _protect_sqlite)
        sa.event.listen(engine, "connect", _prepare_sqlite)
    elif backend == "mysql":
        sa.event.listen(engine, "connect", _prepare_mysql)
    return engine


def lock_file(path: Path) -> IO[str]:
    """Locks the path against other daemons, until the returned file is closed."""
    try:
        file = open(f"{path}.lock", "w", opener=private_files.opener)  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InvalidConfiguration(
            f"{path} is in use by another moorage daemon. "
            "Several daemons need a broker, and MariaDB, MySQL or PostgreSQL."
        ) from None
    except OSError as error:
        raise InvalidConfiguration(f"{path}: {error.strerror}") from None
    return file


def _protect_sqlite(
    dialect: Any, record: Any, arguments: list[str], options: dict[str, Any]
) -> None:
    name = unquote(urlsplit(arguments[0]).path) if options.get("uri") else arguments[0]
    if name != ":memory:":
        private_files.protect_sqlite(Path(name))


def _prepare_sqlite(connection: Any, record: Any) -> None:
    connection.isolation_level = None  # the store says BEGIN IMMEDIATE itself
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")


def _prepare_mysql(connection: Any, record: Any) -> None:
    with connection.cursor() as cursor:
        cursor.execute("SET time_zone = '+00:00', sql_mode = 'TRADITIONAL'")


def _connect_arguments(backend: str, timeout: float) -> dict[str, Any]:
    if backend == "sqlite":
        return {"check_same_thread": False, "timeout": IDLE_SECONDS}
    if backend == "mysql":
        from pymysql.constants import CLIENT

        return {
            "charset": "utf8mb4",
            "client_flag": CLIENT.MULTI_STATEMENTS | CLIENT.FOUND_ROWS,
            "connect_timeout": _CONNECT_SECONDS,
            "read_timeout": timeout,
            "write_timeout": timeout,
        }
    from moorage.db.postgresql import connection_class

    return {
        "client_encoding": "utf8",
        "connection_factory": connection_class(timeout),
        "keepalives_idle": 5,
        "keepalives_interval": 5,
        "tcp_user_timeout": _CONNECT_SECONDS * 1000,  # so libpq goes on to the URL's next host
    }
