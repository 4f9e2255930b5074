"""Creates, upgrades and checks the schema."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import alembic.command
import alembic.config
import sqlalchemy as sa
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from moorage_rpc.exceptions import InvalidConfiguration

# Its own name, so that a database which Neutron or Nova has migrated is never mistaken for ours.
VERSION_TABLE = "moorage_version"

_LOCKS = {
    "sqlite": "BEGIN IMMEDIATE",
    "mysql": "SELECT GET_LOCK(LEFT(CONCAT('moorage.', DATABASE()), 64), 3600)",
    "postgresql": "SELECT pg_advisory_xact_lock(hashtext('moorage'))",
}


_MYSQL_REFUSALS = (1044, 1045, 1049, 1698)
_POSTGRESQL_REFUSALS = ("does not exist", "authentication failed", "pg_hba.conf", "no password")


class Unreachable(InvalidConfiguration):
    """The database server does not answer, but may yet."""


def alembic_config(connection: sa.Connection | None = None) -> alembic.config.Config:
    config = alembic.config.Config(attributes={"connection": connection})
    folder = str(Path(__file__).with_name("migrations"))
    config.set_main_option("script_location", folder.replace("%", "%%"))
    return config


def sync(engine: sa.Engine, version: str = "head") -> None:
    """Brings the schema up to date. Concurrent runs wait for each other."""
    if version != "head":
        _refuse_unknown(version)
    with connect(engine) as connection:
        connection.exec_driver_sql(_LOCKS[engine.dialect.name])
        _known_version(connection)
        alembic.command.upgrade(alembic_config(connection), version)
        if version not in ("head", found := _known_version(connection)):
            raise InvalidConfiguration(
                f"The database has schema {found}, not {version}; use a new one"
            )
        connection.commit()


def check(connection: sa.Connection) -> str:
    """Refuses any schema but the one that this release writes."""
    version = _known_version(connection)
    newest = ScriptDirectory.from_config(alembic_config()).get_current_head()
    if version != newest:
        found = f"schema {version}" if version else "no schema"
        raise InvalidConfiguration(
            f"The database has {found}, and this release needs {newest}. Run `moorage db sync`."
        )
    return str(version)


@contextlib.contextmanager
def connect(engine: sa.Engine) -> Iterator[sa.Connection]:
    """Opens a connection whose errors become a one-line `InvalidConfiguration`."""
    try:
        with engine.connect() as connection:
            yield connection
    except sa.exc.DBAPIError as error:
        kind = Unreachable if _is_unreachable(error) else InvalidConfiguration
        reason = " ".join(str(error.orig).split())
        raise kind(f"Cannot use the database {engine.url.database}: {reason}") from None


def begin_snapshot(connection: sa.Connection) -> None:
    """Makes a new connection see the database as it is now, whatever others write later."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN")
    else:
        connection.execution_options(isolation_level="REPEATABLE READ")
    connection.exec_driver_sql(f"SELECT * FROM {VERSION_TABLE}").all()  # the first read fixes it


def _is_unreachable(error: sa.exc.DBAPIError) -> bool:
    """Whether waiting may help. It does not for a wrong password or an unknown database."""
    code = error.orig.args[0] if error.orig and error.orig.args else ""
    if isinstance(code, int):
        return code not in _MYSQL_REFUSALS
    # libpq gives no SQLSTATE for a failed connection.
    is_refusal = any(words in code for words in _POSTGRESQL_REFUSALS)
    return isinstance(error, sa.exc.OperationalError) and not is_refusal


def _known_version(connection: sa.Connection) -> str | None:
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    version = context.get_current_revision()
    if version:
        _refuse_unknown(version)
    return version


def _refuse_unknown(version: str) -> None:
    scripts = ScriptDirectory.from_config(alembic_config())
    if version not in {script.revision for script in scripts.walk_revisions()}:
        raise InvalidConfiguration(f"This release of moorage does not know the schema {version}.")
