"""How many approvals a model needs. The registry keeps the rule; a setting can only add to it."""

import sqlalchemy as sa

from quorabust.core.settings import ApprovalSettings
from quorabust.registry import schema as t
from quorabust.registry.alerts import raise_alert
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.records import add, on_server, signature
from quorabust.registry.wording import rule_text


def rule_in_force(model: ModelState, settings: ApprovalSettings) -> ApprovalSettings:
    least = model.least_approvals
    # The setting's default gives way to a rule that someone has recorded.
    counts = model.approval_rule is None or "required" in settings.model_fields_set
    return ApprovalSettings(
        required=max(least.required, settings.required if counts else 0),
        separate_approver=least.separate_approver or settings.separate_approver,
    )


def adopt_rule(model: ModelState, settings: ApprovalSettings, by: str | None) -> ApprovalSettings:
    """The rule for a run. PostgreSQL records a stricter setting, so no later run can drop it.

    A laxer one is taken only as a model's first rule, from a login that could approve anyway.
    """
    if on_server(model.db):
        may_approve = model.db.scalar(sa.select(sa.func.has_table_privilege("approvals", "INSERT")))
        is_first = may_approve and model.approval_rule is None
        wanted = settings if is_first else rule_in_force(model, settings)
        if wanted != model.least_approvals:
            set_rule(model, wanted, by, "from the settings of a run")
    return rule_in_force(model, settings)


def set_rule(model: ModelState, rule: ApprovalSettings, by: str | None, reason: str | None) -> None:
    before = model.least_approvals
    change = t.ApprovalRule(
        model=model.name, reason=reason, **rule.model_dump(), **signature(model.db, by)
    )
    model.approval_rule = add(model.db, change)
    if rule.required < before.required or rule.separate_approver < before.separate_approver:
        news = f"the approval rule was relaxed to {rule_text(rule)}"
        raise_alert(model, "rule_relaxed", change.id, news, step=model.step("history"))
