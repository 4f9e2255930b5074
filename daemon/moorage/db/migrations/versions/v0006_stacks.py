"""Adds the table of stacks."""

from moorage.db.migrations.shapes import create_records

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    create_records("stacks")
