"""Connects to Nova's databases as the options of nova.conf say."""

import os
import ssl
from typing import Any

import sqlalchemy as sa

from moorage.db.engine import refuse_split_password
from moorage_rpc.exceptions import InvalidConfiguration

_TIMEOUT_SECONDS = 10
# A URL may name no driver, or one that only Nova's environment has.
_DRIVERS = {"mysql": "pymysql", "mariadb": "pymysql", "postgresql": "psycopg2"}
_FILES = ("ssl_ca", "ssl_cert", "ssl_key")


def create_engine(name: str, text: str, options: Any) -> sa.Engine:
    """Creates an engine that has not connected yet. `options` is the section for the database."""
    subject = f"The database URL of {name}"
    try:
        url = sa.make_url(text).update_query_string(options.connection_parameters or "", True)
        refuse_split_password(url, subject)
        _check_files(url, subject)
        engine = sa.create_engine(
            _with_defaults(url),
            isolation_level="AUTOCOMMIT",
            pool_recycle=options.connection_recycle_time,
            pool_pre_ping=True,
        )
    except ImportError:
        extra = url.get_backend_name().replace("mariadb", "mysql")
        raise InvalidConfiguration(f"{subject} needs moorage's extra [{extra}]") from None
    except (sa.exc.ArgumentError, ValueError, TypeError):  # whose text may quote the password
        raise InvalidConfiguration(f"{subject} cannot be used") from None

    @sa.event.listens_for(engine, "do_connect")
    def connect(dialect: Any, record: Any, arguments: Any, named: Any) -> Any:
        try:
            return dialect.connect(*arguments, **named)
        except (TypeError, ValueError, AttributeError, ssl.SSLError) as error:
            raise InvalidConfiguration(f"{subject} has a parameter that fails: {error}") from None

    if engine.driver == "pymysql" and (wait := options.mysql_wsrep_sync_wait) is not None:

        @sa.event.listens_for(engine, "connect")
        def wait_for_replication(connection: Any, record: Any) -> None:
            with connection.cursor() as cursor:
                cursor.execute("SET SESSION wsrep_sync_wait = %s", [wait])

    return engine


def _with_defaults(url: sa.URL) -> sa.URL:
    # SQLAlchemy's plug-ins, such as DevStack's dbcounter, only gather Nova's statistics.
    url, backend = url.difference_update_query(["plugin"]), url.get_backend_name()
    if backend not in _DRIVERS:
        return url
    defaults = {"connect_timeout": str(_TIMEOUT_SECONDS)}
    if backend != "postgresql":
        defaults |= {"read_timeout": str(_TIMEOUT_SECONDS), "charset": "utf8"}
    return url.set(drivername=f"{backend}+{_DRIVERS[backend]}", query={**defaults, **url.query})


def _check_files(url: sa.URL, subject: str) -> None:
    for key in _FILES:
        for path in url.normalized_query.get(key, ()):
            if not os.access(path, os.R_OK):
                raise InvalidConfiguration(f"{subject} has {key}={path}, which cannot be read")
