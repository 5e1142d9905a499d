"""Labels from traffic: requests, deliveries, tests and evidence; and inconclusive verdicts."""

import sqlalchemy as sa
from alembic import op

from quorabust.registry.migrations.tables import HASH, TIME, column, create

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    create(
        "label_requests",
        column("model", sa.Text()),
        column("run_id", sa.Integer(), "runs.id"),
        column("query_mix", HASH, "query_mixes.digest"),
        column("external_version", sa.Text(), nullable=True),
        column("version_id", sa.Integer(), "versions.id", nullable=True),
        column("from_traffic", sa.Boolean()),
        column("pool", HASH, "artifacts.digest"),
        column("at", TIME),
    )
    create(
        "deliveries",
        column("model", sa.Text()),
        column("run_id", sa.Integer(), "runs.id"),
        column("sources", sa.JSON()),
        column("snapshot", HASH),
        column("artifact", HASH, "artifacts.digest"),
        column("rows", sa.Integer()),
        column("query_mix", HASH, "query_mixes.digest"),
        column("label_policy", HASH, "label_policies.digest"),
        column("held_for", sa.Text(), nullable=True),
        column("at", TIME),
    )
    create(
        "delivery_uses",
        column("delivery_id", sa.Integer(), "deliveries.id"),
        column("use", sa.Text()),
        column("reason", sa.Text(), nullable=True),
        column("actor", sa.Text()),
        column("os_user", sa.Text()),
        column("db_login", sa.Text(), nullable=True),
        column("at", TIME),
    )
    create(
        "label_tests",
        column("version_id", sa.Integer(), "versions.id"),
        column("delivery_id", sa.Integer(), "deliveries.id"),
        column("verdict", sa.Text()),
        column("rows", sa.Integer()),
        column("report", sa.JSON()),
    )
    create(
        "evidence",
        column("model", sa.Text()),
        column("digest", HASH),
        column("delivery_id", sa.Integer(), "deliveries.id"),
        column("first_delivery_id", sa.Integer(), "deliveries.id"),
        column("mix_moved", sa.Boolean()),
        column("sentence", sa.Text()),
        column("at", TIME),
    )
    op.add_column("splits", sa.Column("last_delivery_id", sa.Integer()))
    op.add_column("weightings", sa.Column("evidence", HASH))
    op.add_column("weightings", sa.Column("shares", sa.JSON()))
    op.add_column("weightings", sa.Column("lacking", sa.Text()))
    op.add_column("weightings", sa.Column("traffic_labels", sa.Integer()))
    op.add_column("weightings", sa.Column("labelled_at", TIME))
    op.add_column("calibrations", sa.Column("evidence", HASH))
    op.add_column(
        "gate_verdicts",
        sa.Column("inconclusive", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    # SQLite takes a new foreign key only within its column's definition.
    for table, name, kind, target in (
        ("weightings", "traffic_id", "INTEGER", "roles (id)"),
        ("trainings", "withheld", "VARCHAR(64)", "artifacts (digest)"),
        ("calibrations", "out_of_fold", "VARCHAR(64)", "artifacts (digest)"),
    ):
        op.execute(
            f"ALTER TABLE {table} ADD COLUMN {name} {kind} "
            f"CONSTRAINT fk_{table}_{name} REFERENCES {target}"
        )
