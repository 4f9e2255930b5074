"""Alembic runs this on the connection that `moorage.db.schema` has opened and locked."""

from alembic import context

from moorage.db import schema, tables

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=tables.metadata,
    version_table=schema.VERSION_TABLE,
    render_as_batch=True,
)
context.run_migrations()
