"""Gives the database an identity, and adds the tables for agents' origins and sent events."""

import uuid

import sqlalchemy as sa
from alembic import op

from moorage.db.migrations.shapes import JSON, NAME, create_records, create_table, serial

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # MariaDB commits each statement, so a run that was cut short may have added the column.
    present = {column["name"] for column in sa.inspect(op.get_bind()).get_columns("revision")}
    if "database_id" not in present:
        op.add_column("revision", sa.Column("database_id", NAME))
    head = sa.table("revision", sa.column("database_id"))
    op.execute(head.update().values(database_id=uuid.uuid4().hex))

    create_records("agent_origins")
    create_records("notification_queues")
    create_table(
        "kept_notifications",
        serial("sequence"),
        sa.UniqueConstraint("queue", "number", name="uq_kept_notifications_number"),
        queue=NAME,
        number=sa.BigInteger,
        messages=JSON,
    )
