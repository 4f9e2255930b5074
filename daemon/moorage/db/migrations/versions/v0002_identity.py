"""Adds the database's identity, its steady clock and five tables, and rekeys servers' calls."""

import json
import re
import uuid

import sqlalchemy as sa
from alembic import op

from moorage.db.migrations.shapes import JSON, NAME, create_records, create_table, serial

revision = "0002"
down_revision = "0001"

_KEYS = {  # the first that matches applies
    r"set the server's": "update_server",
    r"(\w+) the (port|server)\b": r"\1_\2",
    r"see Nova finish its work on": "await_server",
    r"lead (\S+) to": r"associate \1",
    r"let go of": "disassociate",
}


def upgrade() -> None:
    # MariaDB commits each statement, so a run that was cut short may have added some.
    present = {column["name"] for column in sa.inspect(op.get_bind()).get_columns("revision")}
    for name, kind in (
        ("database_id", NAME),
        ("committed_at", sa.Double),
        ("clock_skew", sa.Double),
        ("reserved_by", sa.BigInteger),
    ):
        if name not in present:
            op.add_column("revision", sa.Column(name, kind))
    head = sa.table("revision", sa.column("database_id"))
    op.execute(head.update().values(database_id=uuid.uuid4().hex))

    for table in ("agent_origins", "proofs", "unfinished_messages", "notification_queues"):
        create_records(table)
    create_table(
        "kept_notifications",
        serial("sequence"),
        sa.UniqueConstraint("queue", "number", name="uq_kept_notifications_number"),
        queue=NAME,
        number=sa.BigInteger,
        messages=JSON,
    )
    _rekey_calls()


def _rekey_calls() -> None:
    """Changes the keys of calls to OpenStack from sentences to an action and its targets."""
    servers = sa.table("servers", sa.column("id"), sa.column("record"))
    for name, text in op.get_bind().execute(servers.select()).all():
        server = json.loads(text)
        if sent := server.get("sent"):
            sent["key"] = _new_key(sent["key"])
        if made := server.get("build", {}).get("journal", {}).get("made"):
            made[:] = map(_new_key, made)
        if sent or made:
            op.execute(servers.update().filter_by(id=name).values(record=json.dumps(server)))


def _new_key(key: str) -> str:
    for old, new in _KEYS.items():
        if found := re.match(old, key):
            return found.expand(new) + key[found.end() :]
    return key
