"""Labels from traffic: requests, deliveries, tests and evidence; and inconclusive verdicts."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from quorabust.registry.migrations.append_only import protect

revision = "0002"
down_revision = "0001"

_HASH, _TIME = sa.String(length=64), sa.DateTime(timezone=True)


def upgrade() -> None:
    _create(
        "label_requests",
        _column("model", sa.Text()),
        _column("run_id", sa.Integer(), "runs.id"),
        _column("query_mix", _HASH, "query_mixes.digest"),
        _column("external_version", sa.Text(), nullable=True),
        _column("version_id", sa.Integer(), "versions.id", nullable=True),
        _column("from_traffic", sa.Boolean()),
        _column("pool", _HASH, "artifacts.digest"),
        _column("at", _TIME),
    )
    _create(
        "deliveries",
        _column("model", sa.Text()),
        _column("run_id", sa.Integer(), "runs.id"),
        _column("sources", sa.JSON()),
        _column("snapshot", _HASH),
        _column("artifact", _HASH, "artifacts.digest"),
        _column("rows", sa.Integer()),
        _column("query_mix", _HASH, "query_mixes.digest"),
        _column("label_policy", _HASH, "label_policies.digest"),
        _column("held_for", sa.Text(), nullable=True),
        _column("at", _TIME),
    )
    _create(
        "delivery_uses",
        _column("delivery_id", sa.Integer(), "deliveries.id"),
        _column("use", sa.Text()),
        _column("reason", sa.Text(), nullable=True),
        _column("actor", sa.Text()),
        _column("os_user", sa.Text()),
        _column("db_login", sa.Text(), nullable=True),
        _column("at", _TIME),
    )
    _create(
        "label_tests",
        _column("version_id", sa.Integer(), "versions.id"),
        _column("delivery_id", sa.Integer(), "deliveries.id"),
        _column("verdict", sa.Text()),
        _column("rows", sa.Integer()),
        _column("report", sa.JSON()),
    )
    _create(
        "evidence",
        _column("model", sa.Text()),
        _column("digest", _HASH),
        _column("delivery_id", sa.Integer(), "deliveries.id"),
        _column("first_delivery_id", sa.Integer(), "deliveries.id"),
        _column("mix_moved", sa.Boolean()),
        _column("sentence", sa.Text()),
        _column("at", _TIME),
    )
    op.add_column("splits", sa.Column("last_delivery_id", sa.Integer()))
    op.add_column("weightings", sa.Column("evidence", _HASH))
    op.add_column("weightings", sa.Column("shares", sa.JSON()))
    op.add_column("weightings", sa.Column("lacking", sa.Text()))
    op.add_column("weightings", sa.Column("traffic_labels", sa.Integer()))
    op.add_column("weightings", sa.Column("labelled_at", _TIME))
    op.add_column("calibrations", sa.Column("evidence", _HASH))
    op.add_column(
        "gate_verdicts",
        sa.Column("inconclusive", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    # SQLite takes a new foreign key only within its column's definition.
    for table, column, kind, target in (
        ("weightings", "traffic_id", "INTEGER", "roles (id)"),
        ("trainings", "withheld", "VARCHAR(64)", "artifacts (digest)"),
        ("calibrations", "out_of_fold", "VARCHAR(64)", "artifacts (digest)"),
    ):
        op.execute(
            f"ALTER TABLE {table} ADD COLUMN {column} {kind} "
            f"CONSTRAINT fk_{table}_{column} REFERENCES {target}"
        )


def _column(name: str, kind: Any, target: str | None = None, nullable: bool = False) -> Any:
    return sa.Column(name, kind, *([sa.ForeignKey(target)] if target else []), nullable=nullable)


def _create(table: str, *columns: Any) -> None:
    """With an id, an index on the first of the columns, and no way to change a row."""
    op.create_table(table, sa.Column("id", sa.Integer(), primary_key=True), *columns)
    op.create_index(f"ix_{table}_{columns[0].name}", table, [columns[0].name])
    protect(table)
