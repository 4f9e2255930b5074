"""Commands for the daemon, its database and its configuration."""

import contextlib
import os
from pathlib import Path
from typing import Any

from moorage.cli import output
from moorage.cli.command import Commands, Session, arg
from moorage_rpc import private_files

commands = Commands()


def _engine(session: Session) -> Any:
    from moorage.db import engine

    return engine.create_engine(engine.database_url(session.conf))


@commands.add("ping", show=print)
def ping(session: Session) -> str:
    """Print the id of a daemon that is ready."""
    return session.client.ping()


@commands.add("daemon list", show=output.table("id", "host", "leader", "consuming"))
def daemon_list(session: Session) -> Any:
    """List the daemons that share the database, and which one leads."""
    return session.client.list_daemons()


@commands.add("db sync")
def db_sync(session: Session) -> None:
    """Create or upgrade the schema. Needs no daemon."""
    from moorage.db import schema

    schema.sync(_engine(session))


def _show_sections(sections: dict[str, dict[str, Any]]) -> None:
    rows = [(section, *item) for section, values in sections.items() for item in values.items()]
    output.print_table(["section", "option", "value"], rows)


@commands.add("config check", show=_show_sections)
def config_check(session: Session) -> Any:
    """Show the configuration as moorage understands it. Connects nowhere."""
    from moorage.service.config_check import check

    return check(session.conf)


def _show_breaches(breaches: list[dict[str, str]]) -> None:
    if breaches:
        output.table("rule", "breach")(breaches)
    else:
        print("Every invariant holds.")


@commands.add(
    "audit",
    arg("--live", action="store_true", help="Ask a daemon, which also checks its own cache."),
    show=_show_breaches,
)
def audit(session: Session, live: bool) -> Any:
    """Check every invariant against the database, and fail on a breach. Needs no daemon."""
    breaches = session.client.audit() if live else _audit_database(session)
    session.status = int(bool(breaches))
    return breaches


def _audit_database(session: Session) -> Any:
    from moorage.components import Components
    from moorage.db import schema
    from moorage.db.database import Database
    from moorage.db.store import Store
    from moorage.service import audit

    source = _engine(session)
    with schema.connect(source) as connection:
        schema.check(connection)
    components = Components(Store(Database(source)), session.conf)
    with contextlib.closing(components.store):
        with components.store.reading():
            pass  # loads the cache; the database would end a transaction as long as the audit
        return audit.breaches(components)


@commands.add("export", arg("file", help="The file to write. It must not exist."))
def export(session: Session, file: str) -> None:
    """Write all state, as of one moment, to a file. Daemons may go on running."""
    from moorage.db import transfer

    lines = transfer.export_lines(_engine(session))
    # Only its owner may read it: settings and user data can hold secrets.
    with open(file, "x", opener=private_files.opener) as out:
        try:
            out.writelines(f"{line}\n" for line in lines)
            out.flush()
            os.fsync(out.fileno())
        except BaseException:
            Path(file).unlink()
            raise


@commands.add(
    "import", arg("file", help="What `export` wrote."), show=lambda n: print(f"Imported {n} rows")
)
def import_(session: Session, file: str) -> int:
    """Fill an empty database from an export."""
    from moorage.db import transfer

    with Path(file).open(encoding="utf-8-sig") as text:
        lines = iter(lambda: text.readline(transfer.LONGEST_LINE + 1), "")
        return transfer.import_lines(_engine(session), lines, file)
