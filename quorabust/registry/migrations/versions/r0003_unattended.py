"""Approval rules, leases, schedules and alerts; and PostgreSQL's own guard on what goes live."""

import sqlalchemy as sa
from alembic import op

from quorabust.registry.migrations.tables import HASH, TIME, column, create

revision = "0003"
down_revision = "0002"

_SIGNED = ("runs", "policy_changes", "delivery_uses", "approvals", "approval_rules", "promotions")
_DENY = "RAISE insufficient_privilege USING MESSAGE ="
# Any approver may add approvals, and so may the tables' owner. A trainer may not.
_IS_APPROVER = "has_table_privilege('approvals', 'INSERT')"

# The database says who signed a row. A trainer can't choose which row is the latest, or write
# from an old view, in which a rejection or a stricter rule would be missing.
_SIGN = f"""
BEGIN
    NEW.db_login := session_user;
    IF NOT {_IS_APPROVER} THEN
        IF current_setting('transaction_isolation') <> 'read committed'
            OR NEW.id <> currval(pg_get_serial_sequence(TG_TABLE_NAME, 'id')) THEN
            {_DENY} 'Write under READ COMMITTED, and leave ids to the database.';
        END IF;
        PERFORM pg_advisory_xact_lock(349862589025);
    END IF;
    RETURN NEW;
END
"""
_POLICY_CHANGE = f"""
BEGIN
    IF NOT {_IS_APPROVER} AND EXISTS (SELECT FROM policy_changes WHERE model = NEW.model) THEN
        {_DENY} 'permission denied: only an approver may change the label policy';
    END IF;
    RETURN NEW;
END
"""
_RULE_CHANGE = f"""
DECLARE rule approval_rules;
BEGIN
    SELECT * INTO rule FROM approval_rules WHERE model = NEW.model ORDER BY id DESC LIMIT 1;
    IF NOT {_IS_APPROVER} AND (NEW.required < coalesce(rule.required, 1)
        OR NEW.separate_approver < coalesce(rule.separate_approver, false)) THEN
        {_DENY} 'permission denied: only an approver may relax the approval rule';
    END IF;
    RETURN NEW;
END
"""
_PROMOTION = f"""
DECLARE
    latest promotions;
    rule approval_rules;
    judged evaluations;
    approvers bigint;
    needed integer;
BEGIN
    SELECT * INTO latest FROM promotions WHERE model = NEW.model ORDER BY id DESC LIMIT 1;
    IF NEW.previous_id IS DISTINCT FROM latest.version_id OR NEW.id < latest.id THEN
        {_DENY} 'A change must follow the latest one, and name the version that is live.';
    END IF;
    IF NEW.action <> 'promote' THEN
        IF NOT {_IS_APPROVER} THEN
            {_DENY} 'permission denied: only an approver may roll back or withdraw';
        END IF;
        IF NEW.version_id IS NOT NULL AND NOT EXISTS (
            SELECT FROM promotions WHERE model = NEW.model AND version_id = NEW.version_id
        ) THEN
            {_DENY} 'Only a version that has been live can return without approval.';
        END IF;
        RETURN NEW;
    END IF;

    SELECT e.* INTO judged FROM evaluations e JOIN versions v ON v.id = e.version_id
    WHERE v.id = NEW.version_id AND v.model = NEW.model ORDER BY e.id DESC LIMIT 1;
    IF (judged.id = NEW.evaluation_id) IS NOT TRUE
        OR (judged.promotion_id, judged.policy_change_id, judged.mix_change_id) IS DISTINCT FROM (
            latest.id,
            (SELECT max(id) FROM policy_changes WHERE model = NEW.model),
            (SELECT max(id) FROM mix_changes WHERE model = NEW.model)
        ) THEN
        {_DENY} 'A promotion must name the latest evaluation, which must not have lapsed.';
    END IF;
    IF EXISTS (SELECT FROM approvals WHERE evaluation_id = judged.id AND NOT approves) OR EXISTS (
        SELECT FROM gate_verdicts g
        WHERE g.evaluation_id = judged.id AND NOT (g.passed OR g.inconclusive) AND NOT EXISTS (
            SELECT FROM approvals a
            WHERE a.evaluation_id = judged.id AND CAST(a.waived AS jsonb) @> to_jsonb(g.gate)
        )
    ) THEN
        {_DENY} 'This version was rejected, or failed a gate.';
    END IF;

    SELECT * INTO rule FROM approval_rules WHERE model = NEW.model ORDER BY id DESC LIMIT 1;
    needed := greatest(coalesce(rule.required, 1), judged.required_approvals);
    SELECT count(DISTINCT coalesce(a.db_login, lower(a.actor))) INTO approvers FROM approvals a
    WHERE a.evaluation_id = judged.id AND NOT EXISTS (
        SELECT FROM runs r JOIN versions v ON r.id IN (v.run_id, judged.run_id)
        WHERE v.id = NEW.version_id AND r.db_login = a.db_login
            AND (rule.separate_approver OR judged.separate_approver)
    );
    IF approvers < needed THEN
        {_DENY} format('This version has %s of the %s approvals that it needs.', approvers, needed);
    END IF;
    RETURN NEW;
END
"""
# Until now the rule was a setting. Keep it, wherever the last evaluation shows a strict one.
_KEEP_STRICT_RULES = """
INSERT INTO approval_rules (model, required, separate_approver, reason, actor, os_user, at)
SELECT model, greatest(required_approvals, 1), separate_approver, 'kept from the settings',
    session_user, session_user, now()
FROM (
    SELECT DISTINCT ON (v.model) v.model, e.required_approvals, e.separate_approver
    FROM evaluations e JOIN versions v ON v.id = e.version_id ORDER BY v.model, e.id DESC
) AS newest
WHERE required_approvals > 1 OR separate_approver
"""


def upgrade() -> None:
    create(
        "approval_rules",
        column("model", sa.Text()),
        column("required", sa.Integer()),
        column("separate_approver", sa.Boolean()),
        column("reason", sa.Text(), nullable=True),
        column("actor", sa.Text()),
        column("os_user", sa.Text()),
        column("db_login", sa.Text(), nullable=True),
        column("at", TIME),
    )
    create(
        "schedules",
        column("model", sa.Text()),
        column("flow", sa.Text()),
        column("hours", sa.Double()),
        column("at", TIME),
    )
    create(
        "alerts",
        column("model", sa.Text()),
        column("key", HASH),
        column("state", sa.Text()),
        column("flow", sa.Text(), nullable=True),
        column("version", sa.Integer(), nullable=True),
        column("text", sa.Text()),
        column("at", TIME),
        sa.UniqueConstraint("model", "key", name="uq_alerts_model_key"),
    )
    create(
        "alert_receipts",
        column("model", sa.Text()),
        column("webhook", HASH),
        column("alert_id", sa.Integer()),
        column("at", TIME),
    )
    op.create_table(
        "leases",
        sa.Column("name", sa.Text(), primary_key=True),
        column("token", HASH),
        column("machine", HASH),
        column("pid", sa.Integer()),
        column("expires_at", TIME),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Triggers fire in the order of their names.
        _before_insert("authenticate", _SIGN, *_SIGNED)
        _before_insert("check_policy_change", _POLICY_CHANGE, "policy_changes")
        _before_insert("check_rule_change", _RULE_CHANGE, "approval_rules")
        _before_insert("check_promotion", _PROMOTION, "promotions")
        op.execute(_KEEP_STRICT_RULES)


def _before_insert(name: str, body: str, *tables: str) -> None:
    schema = op.get_bind().scalar(sa.text("SELECT quote_ident(current_schema())"))
    # With pg_temp last, no temporary table can stand in for one of ours.
    op.execute(
        f"CREATE FUNCTION quorabust_{name}() RETURNS trigger LANGUAGE plpgsql "
        f"SET search_path = {schema}, pg_temp AS $$ {body} $$"
    )
    for table in tables:
        op.execute(
            f"CREATE TRIGGER {name} BEFORE INSERT ON {table} "
            f"FOR EACH ROW EXECUTE FUNCTION quorabust_{name}()"
        )
