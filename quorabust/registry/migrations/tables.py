"""Shorthand for the tables that revisions add. Released revisions rely on it as it is."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from quorabust.registry.migrations.append_only import protect

HASH, TIME = sa.String(length=64), sa.DateTime(timezone=True)


def column(name: str, kind: Any, target: str | None = None, nullable: bool = False) -> Any:
    return sa.Column(name, kind, *([sa.ForeignKey(target)] if target else []), nullable=nullable)


def create(table: str, *columns: Any) -> None:
    """With an id, an index on the first of the columns, and no way to change a row."""
    op.create_table(table, sa.Column("id", sa.Integer(), primary_key=True), *columns)
    op.create_index(f"ix_{table}_{columns[0].name}", table, [columns[0].name])
    protect(table)
