"""The daemon, its database and its configuration."""

import sys
from typing import Any

from moorage.cli import output
from moorage.cli.command import Commands, Session

commands = Commands()


@commands.add("ping", show=print)
def ping(session: Session) -> str:
    """Print the id of a daemon that is ready."""
    return session.client.ping()


@commands.add("db sync")
def db_sync(session: Session) -> None:
    """Create or upgrade the schema. Needs no daemon."""
    from moorage.db import engine, schema

    schema.sync(engine.create_engine(engine.database_url(session.conf)))


def _show_sections(sections: dict[str, dict[str, Any]]) -> None:
    rows = [(section, *item) for section, values in sections.items() for item in values.items()]
    output.print_table(["section", "option", "value"], rows)


@commands.add("config check", show=_show_sections)
def config_check(session: Session) -> Any:
    """Show the configuration as moorage understands it. Connects nowhere."""
    from moorage.service.config_check import check

    sections, warnings = check(session.conf)
    for warning in warnings:
        print(f"moorage: warning: {warning}", file=sys.stderr)
    return sections
