"""Gives the database an identity and a steady clock, and adds the tables that came with them."""

import uuid

import sqlalchemy as sa
from alembic import op

from moorage.db.migrations.shapes import JSON, NAME, create_records, create_table, serial

revision = "0002"
down_revision = "0001"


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
