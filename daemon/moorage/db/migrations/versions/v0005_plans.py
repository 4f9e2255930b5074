"""Adds the tables of plans and their moves."""

from moorage.db.migrations.shapes import NAME, create_records

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    create_records("plans", state=NAME)
    create_records("plan_steps", instance=NAME, state=NAME)
