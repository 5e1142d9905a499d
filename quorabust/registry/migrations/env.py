"""Alembic runs this file. The caller owns the connection and its transaction."""

from alembic import context

from quorabust.registry.schema import Record

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Record.metadata,
    version_table="quorabust_revision",
)
context.run_migrations()
