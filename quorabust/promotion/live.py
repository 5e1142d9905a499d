"""Every way to change what is live. All of them end in `_make_live`, which has no bypass."""

import sqlalchemy as sa

from quorabust.calibration.bound import Calibration
from quorabust.core.errors import IntegrityError, Refused
from quorabust.core.settings import ApprovalSettings
from quorabust.core.verdicts import INTEGRITY_GATES
from quorabust.promotion.approvals import require_current, require_standing, same_person
from quorabust.promotion.rules import rule_in_force
from quorabust.registry import schema as t
from quorabust.registry.alerts import AlertState, raise_alert
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.records import add, signature
from quorabust.registry.wording import failed_gates
from quorabust.store import Store
from quorabust.versions.manifest import VersionManifest, version_artifacts

_ALERTS: dict[str, AlertState] = {
    "promote": "promoted",
    "rollback": "rolled_back",
    "withdraw": "withdrawn",
}


def promote(
    model: ModelState,
    store: Store,
    number: int,
    settings: ApprovalSettings,
    by: str | None = None,
    reason: str | None = None,
) -> t.Version:
    """Call inside a write transaction. Promoting the live version again changes nothing."""
    version = model.version(number)
    require_current(model, version)
    if model.live is version:
        return version
    require_standing(model, version)
    evaluation = version.evaluation
    passed = {verdict.gate for verdict in evaluation.verdicts if verdict.passed}
    if model.state(version) == "refused" or not passed.issuperset(INTEGRITY_GATES):
        why = failed_gates(evaluation) or "Its evaluation lacks a verdict on integrity."
        raise Refused(f"Version {number} failed a gate. {why}", model.step("show", version=number))
    # The stricter of then and now, so that a laxer setting on one machine lowers no bar.
    rule = rule_in_force(model, settings)
    required = max(rule.required, evaluation.required_approvals)
    approvers = model.approvers(evaluation)
    if rule.separate_approver:
        runs = (version.run, evaluation.run)
        approvers -= {a.identity for a in evaluation.approvals for r in runs if same_person(a, r)}
    if len(approvers) < required:
        raise Refused(
            f"Version {number} has {len(approvers)} of the {required} approvals that it needs.",
            model.step("approve", version=number),
        )
    return _make_live(model, store, version, "promote", by, reason)


def rollback(
    model: ModelState,
    store: Store,
    number: int | None = None,
    by: str | None = None,
    reason: str | None = None,
) -> t.Version:
    version = _before_last_change(model) if number is None else model.version(number)
    require_current(model, version)
    if model.live is version:
        return version
    if version.id not in model.left_service:
        raise Refused(f"Version {version.number} was never live.", model.next_step(version))
    return _make_live(model, store, version, "rollback", by, reason)


def withdraw(model: ModelState, by: str | None = None, reason: str | None = None) -> None:
    if model.live:
        _record(model, None, "withdraw", by, reason)


def was_turned_down(model: ModelState, scorer: str) -> bool:
    """Whether a person has rolled back, withdrawn or rejected a version of this scorer."""
    versions = (
        sa.select(t.Version.id)
        .join(t.Training)
        .where(t.Version.model == model.name, t.Training.scorer_digest == scorer)
    )
    removed = sa.exists().where(
        t.Promotion.action != "promote", t.Promotion.previous_id.in_(versions)
    )
    rejected = sa.exists().where(
        ~t.Approval.approves,
        t.Approval.evaluation_id == t.Evaluation.id,
        t.Evaluation.version_id.in_(versions),
    )
    return bool(model.db.scalar(sa.select(removed | rejected)))


def _before_last_change(model: ModelState) -> t.Version:
    """Rolling back twice goes further back; it doesn't return to the version just left."""
    trail: list[t.Version] = []
    for change in model.every(t.Promotion):
        if change.action == "rollback" and change.version in trail:
            del trail[len(trail) - trail[::-1].index(change.version) :]
        elif change.version:
            if change.action == "promote" and not change.previous:
                del trail[-1:]  # it was withdrawn and replaced, so it is no place to return to
            trail.append(change.version)
    earlier = [version for version in trail if version is not model.live]
    if not earlier:
        step = model.step("withdraw") if model.live else None
        raise Refused("There is no earlier live version to return to.", step)
    return earlier[-1]


def _make_live(
    model: ModelState,
    store: Store,
    version: t.Version,
    action: str,
    by: str | None,
    reason: str | None,
) -> t.Version:
    try:
        version_artifacts(store, version.digest)
        manifest = store.get_record(version.digest, VersionManifest)
        calibration = store.get_record(manifest.calibration, Calibration)
    except IntegrityError as error:
        message = f"Version {version.number} is damaged. {error.message}"
        raise Refused(message, model.step("verify")) from None
    # The binding inside the hashed artifact decides, not the registry's copy of it.
    required = model.required_binding(version)
    if calibration.binding.changes(required) or manifest.scorer != required.scorer:
        message = f"Version {version.number}'s stored calibration has another binding than today's."
        raise Refused(message, model.step("recalibrate", version=version.number))
    _record(model, version, action, by, reason)
    return version


def _record(
    model: ModelState, version: t.Version | None, action: str, by: str | None, reason: str | None
) -> None:
    change = t.Promotion(
        model=model.name,
        action=action,
        version_id=version.id if version else None,
        previous_id=model.live.id if model.live else None,
        evaluation_id=version.evaluation.id if version and action == "promote" else None,
        reason=reason,
        **signature(model.db, by),
    )
    model.promotion = add(model.db, change)
    raise_alert(model, _ALERTS[action], change.id, version=version.number if version else None)
