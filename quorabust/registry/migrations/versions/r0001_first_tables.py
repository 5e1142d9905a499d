"""The first tables."""

import sqlalchemy as sa
from alembic import op

from quorabust.registry.migrations.append_only import protect

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "artifacts",
        sa.Column("digest", sa.String(length=64), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_artifacts"),
    )
    op.create_table(
        "label_policies",
        sa.Column("digest", sa.String(length=64), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("guidelines", sa.Text(), nullable=False),
        sa.Column("positive_at", sa.Double()),
        sa.Column("standard", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_label_policies"),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("flow", sa.Text(), nullable=False),
        sa.Column("prefect_run_id", sa.Text()),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.Column("packages", sa.JSON(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("os_user", sa.Text(), nullable=False),
        sa.Column("db_login", sa.Text()),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
    )
    op.create_index("ix_runs_model", "runs", ["model"])
    op.create_table(
        "decision_policies",
        sa.Column(
            "digest",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_decision_policies_digest"),
            nullable=False,
        ),
        sa.Column("objective", sa.Text(), nullable=False),
        sa.Column("threshold", sa.Double(), nullable=False),
        sa.Column("review_from", sa.Double()),
        sa.Column("ideal_threshold", sa.Double()),
        sa.Column("promise", sa.Text()),
        sa.Column("caveat", sa.Text()),
        sa.Column("note", sa.Text()),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("role_hash", sa.String(length=64), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_decision_policies"),
    )
    op.create_table(
        "policy_changes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column(
            "label_policy",
            sa.String(length=64),
            sa.ForeignKey("label_policies.digest", name="fk_policy_changes_label_policy"),
            nullable=False,
        ),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("os_user", sa.Text(), nullable=False),
        sa.Column("db_login", sa.Text()),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_policy_changes"),
    )
    op.create_index("ix_policy_changes_model", "policy_changes", ["model"])
    op.create_table(
        "query_mixes",
        sa.Column("digest", sa.String(length=64), nullable=False),
        sa.Column(
            "sample",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_query_mixes_sample"),
            nullable=False,
        ),
        sa.Column("rows", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_query_mixes"),
    )
    op.create_table(
        "scorers",
        sa.Column(
            "digest",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_scorers_digest"),
            nullable=False,
        ),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("candidate", sa.Text(), nullable=False),
        sa.Column("external_version", sa.Text()),
        sa.Column("pretrained", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_scorers"),
    )
    op.create_table(
        "snapshots",
        sa.Column("digest", sa.String(length=64), nullable=False),
        sa.Column(
            "artifact",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_snapshots_artifact"),
            nullable=False,
        ),
        sa.Column("rows", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_snapshots"),
    )
    op.create_table(
        "calibrations",
        sa.Column(
            "digest",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_calibrations_digest"),
            nullable=False,
        ),
        sa.Column(
            "scorer",
            sa.String(length=64),
            sa.ForeignKey("scorers.digest", name="fk_calibrations_scorer"),
            nullable=False,
        ),
        sa.Column(
            "query_mix",
            sa.String(length=64),
            sa.ForeignKey("query_mixes.digest", name="fk_calibrations_query_mix"),
            nullable=False,
        ),
        sa.Column(
            "label_policy",
            sa.String(length=64),
            sa.ForeignKey("label_policies.digest", name="fk_calibrations_label_policy"),
            nullable=False,
        ),
        sa.Column("role_hash", sa.String(length=64), nullable=False),
        sa.Column("method", sa.Text(), nullable=False),
        sa.Column("rows", sa.Integer(), nullable=False),
        sa.Column("effective_rows", sa.Double(), nullable=False),
        sa.Column("segments", sa.Integer(), nullable=False),
        sa.Column("cross_fitted", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_calibrations"),
    )
    op.create_table(
        "ingests",
        sa.Column("key", sa.String(length=64), nullable=False),
        sa.Column(
            "snapshot_digest",
            sa.String(length=64),
            sa.ForeignKey("snapshots.digest", name="fk_ingests_snapshot_digest"),
            nullable=False,
        ),
        sa.Column("sources", sa.JSON(), nullable=False),
        sa.Column(
            "origins",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_ingests_origins"),
            nullable=False,
        ),
        sa.Column(
            "run_id",
            sa.Integer(),
            sa.ForeignKey("runs.id", name="fk_ingests_run_id"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("key", name="pk_ingests"),
    )
    op.create_table(
        "audits",
        sa.Column(
            "ingest_key",
            sa.String(length=64),
            sa.ForeignKey("ingests.key", name="fk_audits_ingest_key"),
            nullable=False,
        ),
        sa.Column("report", sa.JSON(), nullable=False),
        sa.Column(
            "usable",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_audits_usable"),
            nullable=False,
        ),
        sa.Column(
            "set_aside",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_audits_set_aside"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("ingest_key", name="pk_audits"),
    )
    op.create_table(
        "splits",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("features", sa.JSON(), nullable=False),
        sa.Column("external_version", sa.Text()),
        sa.Column(
            "audit_key",
            sa.String(length=64),
            sa.ForeignKey("audits.ingest_key", name="fk_splits_audit_key"),
            nullable=False,
        ),
        sa.Column(
            "label_policy",
            sa.String(length=64),
            sa.ForeignKey("label_policies.digest", name="fk_splits_label_policy"),
            nullable=False,
        ),
        sa.Column(
            "given_audit_key",
            sa.String(length=64),
            sa.ForeignKey("audits.ingest_key", name="fk_splits_given_audit_key"),
        ),
        sa.Column("given_hash", sa.String(length=64)),
        sa.Column(
            "all_given",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_splits_all_given"),
        ),
        sa.Column(
            "ledger_questions",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_splits_ledger_questions"),
            nullable=False,
        ),
        sa.Column(
            "ledger_rows",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_splits_ledger_rows"),
            nullable=False,
        ),
        sa.Column(
            "unused",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_splits_unused"),
            nullable=False,
        ),
        sa.Column("leftovers", sa.JSON(), nullable=False),
        sa.Column("holdout_generation", sa.Integer(), nullable=False),
        sa.Column(
            "run_id",
            sa.Integer(),
            sa.ForeignKey("runs.id", name="fk_splits_run_id"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("id", name="pk_splits"),
        sa.UniqueConstraint("model", "number", name="uq_splits_model_number"),
    )
    op.create_table(
        "mix_checks",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column(
            "run_id",
            sa.Integer(),
            sa.ForeignKey("runs.id", name="fk_mix_checks_run_id"),
            nullable=False,
        ),
        sa.Column(
            "split_id", sa.Integer(), sa.ForeignKey("splits.id", name="fk_mix_checks_split_id")
        ),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("report", sa.JSON(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_mix_checks"),
    )
    op.create_index("ix_mix_checks_model", "mix_checks", ["model"])
    op.create_table(
        "roles",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column(
            "split_id",
            sa.Integer(),
            sa.ForeignKey("splits.id", name="fk_roles_split_id"),
            nullable=False,
        ),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("hash", sa.String(length=64), nullable=False),
        sa.Column(
            "artifact",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_roles_artifact"),
            nullable=False,
        ),
        sa.Column("rows", sa.Integer(), nullable=False),
        sa.Column("fraction", sa.Double(), nullable=False),
        sa.Column("positives", sa.Integer(), nullable=False),
        sa.Column("negatives", sa.Integer(), nullable=False),
        sa.Column("components", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_roles"),
        sa.UniqueConstraint("split_id", "name", name="uq_roles_split_id_name"),
    )
    op.create_table(
        "trainings",
        sa.Column("key", sa.String(length=64), nullable=False),
        sa.Column(
            "scorer_digest",
            sa.String(length=64),
            sa.ForeignKey("scorers.digest", name="fk_trainings_scorer_digest"),
            nullable=False,
        ),
        sa.Column(
            "split_id",
            sa.Integer(),
            sa.ForeignKey("splits.id", name="fk_trainings_split_id"),
            nullable=False,
        ),
        sa.Column("seed", sa.Integer(), nullable=False),
        sa.Column(
            "probe",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_trainings_probe"),
            nullable=False,
        ),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column(
            "run_id",
            sa.Integer(),
            sa.ForeignKey("runs.id", name="fk_trainings_run_id"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("key", name="pk_trainings"),
    )
    op.create_index("ix_trainings_scorer_digest", "trainings", ["scorer_digest"])
    op.create_table(
        "weightings",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column(
            "split_id",
            sa.Integer(),
            sa.ForeignKey("splits.id", name="fk_weightings_split_id"),
            nullable=False,
        ),
        sa.Column(
            "query_mix",
            sa.String(length=64),
            sa.ForeignKey("query_mixes.digest", name="fk_weightings_query_mix"),
            nullable=False,
        ),
        sa.Column(
            "weights",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_weightings_weights"),
        ),
        sa.Column("uncovered_share", sa.Double(), nullable=False),
        sa.Column("support", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_weightings"),
        sa.UniqueConstraint("split_id", "query_mix", name="uq_weightings_split_id_query_mix"),
    )
    op.create_table(
        "contenders",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column(
            "run_id",
            sa.Integer(),
            sa.ForeignKey("runs.id", name="fk_contenders_run_id"),
            nullable=False,
        ),
        sa.Column(
            "training_key",
            sa.String(length=64),
            sa.ForeignKey("trainings.key", name="fk_contenders_training_key"),
            nullable=False,
        ),
        sa.Column(
            "weighting_id",
            sa.Integer(),
            sa.ForeignKey("weightings.id", name="fk_contenders_weighting_id"),
            nullable=False,
        ),
        sa.Column(
            "calibration_digest",
            sa.String(length=64),
            sa.ForeignKey("calibrations.digest", name="fk_contenders_calibration_digest"),
            nullable=False,
        ),
        sa.Column(
            "decision_digest",
            sa.String(length=64),
            sa.ForeignKey("decision_policies.digest", name="fk_contenders_decision_digest"),
            nullable=False,
        ),
        sa.Column(
            "manifest",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_contenders_manifest"),
            nullable=False,
        ),
        sa.Column("tuning_log_loss", sa.Double(), nullable=False),
        sa.Column("tuning_roc_auc", sa.Double()),
        sa.Column("rows_per_second", sa.Double(), nullable=False),
        sa.Column("tuning_also_stopped_training", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_contenders"),
    )
    op.create_index("ix_contenders_run_id", "contenders", ["run_id"])
    op.create_table(
        "mix_changes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column(
            "query_mix",
            sa.String(length=64),
            sa.ForeignKey("query_mixes.digest", name="fk_mix_changes_query_mix"),
            nullable=False,
        ),
        sa.Column(
            "check_id",
            sa.Integer(),
            sa.ForeignKey("mix_checks.id", name="fk_mix_changes_check_id"),
            nullable=False,
        ),
        sa.PrimaryKeyConstraint("id", name="pk_mix_changes"),
    )
    op.create_index("ix_mix_changes_model", "mix_changes", ["model"])
    op.create_table(
        "versions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column(
            "digest",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_versions_digest"),
            nullable=False,
        ),
        sa.Column(
            "training_key",
            sa.String(length=64),
            sa.ForeignKey("trainings.key", name="fk_versions_training_key"),
            nullable=False,
        ),
        sa.Column(
            "calibration_digest",
            sa.String(length=64),
            sa.ForeignKey("calibrations.digest", name="fk_versions_calibration_digest"),
            nullable=False,
        ),
        sa.Column(
            "decision_digest",
            sa.String(length=64),
            sa.ForeignKey("decision_policies.digest", name="fk_versions_decision_digest"),
            nullable=False,
        ),
        sa.Column(
            "weighting_id",
            sa.Integer(),
            sa.ForeignKey("weightings.id", name="fk_versions_weighting_id"),
            nullable=False,
        ),
        sa.Column("triggers", sa.JSON(), nullable=False),
        sa.Column(
            "refit_of_id",
            sa.Integer(),
            sa.ForeignKey("versions.id", name="fk_versions_refit_of_id"),
        ),
        sa.Column("tuning_also_stopped_training", sa.Boolean(), nullable=False),
        sa.Column(
            "run_id",
            sa.Integer(),
            sa.ForeignKey("runs.id", name="fk_versions_run_id"),
            nullable=False,
        ),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_versions"),
        sa.UniqueConstraint("model", "digest", name="uq_versions_model_digest"),
        sa.UniqueConstraint("model", "number", name="uq_versions_model_number"),
    )
    op.create_table(
        "promotions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column(
            "version_id",
            sa.Integer(),
            sa.ForeignKey("versions.id", name="fk_promotions_version_id"),
        ),
        sa.Column(
            "previous_id",
            sa.Integer(),
            sa.ForeignKey("versions.id", name="fk_promotions_previous_id"),
        ),
        sa.Column("reason", sa.Text()),
        sa.Column("evaluation_id", sa.Integer()),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("os_user", sa.Text(), nullable=False),
        sa.Column("db_login", sa.Text()),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_promotions"),
    )
    op.create_index("ix_promotions_model", "promotions", ["model"])
    op.create_table(
        "run_outcomes",
        sa.Column(
            "run_id",
            sa.Integer(),
            sa.ForeignKey("runs.id", name="fk_run_outcomes_run_id"),
            nullable=False,
        ),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column(
            "version_id",
            sa.Integer(),
            sa.ForeignKey("versions.id", name="fk_run_outcomes_version_id"),
        ),
        sa.Column("inputs", sa.String(length=64)),
        sa.Column(
            "rows_to_label",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_run_outcomes_rows_to_label"),
        ),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("run_id", name="pk_run_outcomes"),
    )
    op.create_table(
        "evaluations",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column(
            "version_id",
            sa.Integer(),
            sa.ForeignKey("versions.id", name="fk_evaluations_version_id"),
            nullable=False,
        ),
        sa.Column(
            "weighting_id",
            sa.Integer(),
            sa.ForeignKey("weightings.id", name="fk_evaluations_weighting_id"),
            nullable=False,
        ),
        sa.Column(
            "live_version_id",
            sa.Integer(),
            sa.ForeignKey("versions.id", name="fk_evaluations_live_version_id"),
        ),
        sa.Column(
            "policy_change_id",
            sa.Integer(),
            sa.ForeignKey("policy_changes.id", name="fk_evaluations_policy_change_id"),
            nullable=False,
        ),
        sa.Column(
            "mix_change_id",
            sa.Integer(),
            sa.ForeignKey("mix_changes.id", name="fk_evaluations_mix_change_id"),
            nullable=False,
        ),
        sa.Column(
            "promotion_id",
            sa.Integer(),
            sa.ForeignKey("promotions.id", name="fk_evaluations_promotion_id"),
        ),
        sa.Column("inputs", sa.String(length=64), nullable=False),
        sa.Column("required_approvals", sa.Integer(), nullable=False),
        sa.Column("separate_approver", sa.Boolean(), nullable=False),
        sa.Column(
            "predictions",
            sa.String(length=64),
            sa.ForeignKey("artifacts.digest", name="fk_evaluations_predictions"),
            nullable=False,
        ),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.Column(
            "run_id",
            sa.Integer(),
            sa.ForeignKey("runs.id", name="fk_evaluations_run_id"),
            nullable=False,
        ),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_evaluations"),
    )
    op.create_index("ix_evaluations_version_id", "evaluations", ["version_id"])
    op.create_table(
        "approvals",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column(
            "evaluation_id",
            sa.Integer(),
            sa.ForeignKey("evaluations.id", name="fk_approvals_evaluation_id"),
            nullable=False,
        ),
        sa.Column("approves", sa.Boolean(), nullable=False),
        sa.Column("waived", sa.JSON(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("os_user", sa.Text(), nullable=False),
        sa.Column("db_login", sa.Text()),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_approvals"),
    )
    op.create_index("ix_approvals_evaluation_id", "approvals", ["evaluation_id"])
    op.create_table(
        "gate_verdicts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column(
            "evaluation_id",
            sa.Integer(),
            sa.ForeignKey("evaluations.id", name="fk_gate_verdicts_evaluation_id"),
            nullable=False,
        ),
        sa.Column("gate", sa.Text(), nullable=False),
        sa.Column("passed", sa.Boolean(), nullable=False),
        sa.Column("value", sa.Double()),
        sa.Column("bound", sa.Double()),
        sa.Column("sentence", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_gate_verdicts"),
        sa.UniqueConstraint("evaluation_id", "gate", name="uq_gate_verdicts_evaluation_id_gate"),
    )
    op.create_table(
        "metrics",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column(
            "evaluation_id",
            sa.Integer(),
            sa.ForeignKey("evaluations.id", name="fk_metrics_evaluation_id"),
            nullable=False,
        ),
        sa.Column(
            "version_id",
            sa.Integer(),
            sa.ForeignKey("versions.id", name="fk_metrics_version_id"),
            nullable=False,
        ),
        sa.Column(
            "role_id",
            sa.Integer(),
            sa.ForeignKey("roles.id", name="fk_metrics_role_id"),
            nullable=False,
        ),
        sa.Column("role_hash", sa.String(length=64), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("segment", sa.Text()),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Double()),
        sa.PrimaryKeyConstraint("id", name="pk_metrics"),
    )
    op.create_index("ix_metrics_evaluation_id", "metrics", ["evaluation_id"])
    protect(
        "artifacts",
        "label_policies",
        "runs",
        "decision_policies",
        "policy_changes",
        "query_mixes",
        "scorers",
        "snapshots",
        "calibrations",
        "ingests",
        "audits",
        "splits",
        "mix_checks",
        "roles",
        "trainings",
        "weightings",
        "contenders",
        "mix_changes",
        "versions",
        "promotions",
        "run_outcomes",
        "evaluations",
        "approvals",
        "gate_verdicts",
        "metrics",
    )
