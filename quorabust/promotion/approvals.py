"""An approver's judgement of one evaluation."""

from collections.abc import Sequence

from quorabust.core.errors import InputError, Refused
from quorabust.core.settings import ApprovalSettings
from quorabust.core.verdicts import INTEGRITY_GATES
from quorabust.promotion.rules import rule_in_force
from quorabust.registry import schema as t
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.records import add, signature
from quorabust.registry.wording import failed_gates, open_gates, why_stale


def approve(
    model: ModelState,
    number: int,
    settings: ApprovalSettings,
    by: str | None = None,
    reason: str | None = None,
    waive: Sequence[str] = (),
) -> t.Version:
    version = model.version(number)
    require_standing(model, version)
    evaluation, signed = version.evaluation, signature(model.db, by)
    _check_waivers(model, version, waive, reason)
    approval = t.Approval(
        evaluation_id=evaluation.id,
        approves=True,
        waived=sorted(set(waive)),
        reason=reason,
        **signed,
    )
    if rule_in_force(model, settings).separate_approver or evaluation.separate_approver:
        for run in (version.run, evaluation.run):
            if same_person(approval, run):
                raise Refused(
                    f"{run.by} started the run behind version {number}, so someone else, under "
                    "another name and database login, must approve it."
                )
    earlier = next((a for a in evaluation.approvals if a.identity == approval.identity), None)
    if earlier is None:
        _record(model, evaluation, approval)
    elif earlier.by.casefold() != approval.by.casefold():
        raise Refused(
            f"The database login {approval.db_login} has approved version {number} already, as "
            f"{earlier.by}. A further approval takes another login."
        )
    return version


def reject(
    model: ModelState, number: int, by: str | None = None, reason: str | None = None
) -> t.Version:
    version = model.version(number)
    if (state := model.state(version)) in ("live", "retired"):
        step = model.step("rollback") if state == "live" else None
        raise Refused(f"Version {number} is {state}; there is nothing to reject.", step)
    rejection = t.Approval(
        evaluation_id=version.evaluation.id,
        approves=False,
        waived=[],
        reason=reason,
        **signature(model.db, by),
    )
    _record(model, version.evaluation, rejection)
    return version


def same_person(one: t.Signed, other: t.Signed) -> bool:
    same_login = one.db_login is not None and one.db_login == other.db_login
    return same_login or one.by.casefold() == other.by.casefold()


def require_current(model: ModelState, version: t.Version) -> None:
    if why := why_stale(model, version):
        raise Refused(why, model.next_step(version))


def require_standing(model: ModelState, version: t.Version) -> None:
    """The latest evaluation must still describe the choice that is about to be made."""
    require_current(model, version)
    number, state, evaluation = version.number, model.state(version), version.evaluation
    again = model.step("evaluate", version=number)
    if state == "live":
        raise Refused(f"Version {number} is already live.")
    if state == "retired":
        raise Refused(f"Version {number} was live before.", model.step("rollback", to=number))
    if state == "rejected":
        who = next(a.by for a in evaluation.approvals if not a.approves)
        raise Refused(f"Version {number} was rejected by {who}.", again)
    if state == "superseded" and not model.has_lapsed(evaluation):
        raise Refused(f"Version {number} is superseded by a newer one.", again)
    if model.has_lapsed(evaluation):
        live = f"version {model.live.number} is live now" if model.live else "nothing is live now"
        moved = evaluation.promotion_id != model.moment[-1]
        cause = (
            f"what is live has changed ({live})" if moved else "its binding changed and came back"
        )
        raise Refused(f"Version {number}'s evaluation and approvals have lapsed: {cause}.", again)


def _check_waivers(
    model: ModelState, version: t.Version, waive: Sequence[str], reason: str | None
) -> None:
    failed = [verdict.gate for verdict in version.evaluation.verdicts if verdict.failed]
    refusal = f"Version {version.number} failed a gate. {failed_gates(version.evaluation)}"
    if set(failed) & set(INTEGRITY_GATES):
        again = model.step("evaluate", version=version.number)
        raise Refused(f"{refusal} Binding and integrity can't be waived.", again)
    if needless := sorted(set(waive) - {*failed, *open_gates(version.evaluation)}):
        raise InputError(f"Version {version.number} didn't fail {', '.join(needless)}.")
    if set(failed) - set(waive):
        step = model.step("approve", "reason", version=version.number, waive=failed)
        raise Refused(f"{refusal} If that trade is deliberate, waive it.", step)
    if waive and not (reason or "").strip():
        raise InputError("A waiver needs a --reason.")


def _record(model: ModelState, evaluation: t.Evaluation, approval: t.Approval) -> None:
    add(model.db, approval)
    model.db.expire(evaluation, ["approvals"])
    model.forget_states()
