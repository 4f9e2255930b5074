"""Adds the table of the cells and devices that are promised to Nova's servers."""

from moorage.db.migrations.shapes import create_records

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    create_records("topology_claims")
