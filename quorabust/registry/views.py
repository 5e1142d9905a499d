"""What the registry says, as JSON-ready values. Results and bundles are made of these."""

from dataclasses import asdict
from datetime import datetime
from typing import Any, TypeAlias

import sqlalchemy as sa
from sqlalchemy.orm import joinedload, selectinload

from quorabust.core.roles import ROLES
from quorabust.core.settings import MonitoringSettings
from quorabust.core.steps import Step
from quorabust.kinds import DISPLAYS
from quorabust.registry import health
from quorabust.registry import schema as t
from quorabust.registry.basis import basis_of
from quorabust.registry.deliveries import held
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.wording import decision_note, rule_text, why_stale

View: TypeAlias = dict[str, Any]
_COUNTS = ("rows", "tp", "fp", "fn", "tn")
_WAITING_SHOWN = 10


def _fields(row: t.Record | t.Signed, *names: str) -> View:
    values = {name: getattr(row, name) for name in names}
    return {
        name: value.isoformat(timespec="milliseconds") if isinstance(value, datetime) else value
        for name, value in values.items()
    }


def _signed(row: t.Signed) -> View:
    return _fields(row, "at", "by", "os_user", "db_login")


def _number(version: t.Version | None) -> int | None:
    return version.number if version else None


def _measured(evaluation: t.Evaluation, subject: str) -> View | None:
    """A count is whole unless its rows were weighted."""
    return {
        name: int(value) if name in _COUNTS and value is not None and value.is_integer() else value
        for name, value in evaluation.measured(subject).items()
    } or None


def label_changes(before: t.Split | None, after: t.Split) -> View | None:
    old, new = (before or after).label_set, after.label_set
    return {"added": sorted(new - old), "removed": sorted(old - new)} if old != new else None


def delivery_view(delivery: t.Delivery) -> View:
    return {
        **_fields(delivery, "id", "use", "rows", "sources", "query_mix", "held_for", "at"),
        "flow": delivery.run.flow,
        "label_policy": delivery.policy.name,
    }


def held_deliveries(model: ModelState) -> list[View]:
    return [delivery_view(delivery) for delivery in held(model)]


def policy_view(policy: t.Policy) -> View:
    return _fields(policy, "name", "positive_at", "guidelines", "digest")


def rule_view(rule: t.ApprovalRule) -> View:
    return {**_fields(rule, "required", "separate_approver"), "text": rule_text(rule)}


def brief(model: ModelState, version: t.Version) -> View:
    return {
        "version": version.number,
        "state": model.state(version),
        "stale": model.stale(version),
        "candidate": version.training.scorer.candidate,
        **_fields(version, "triggers", "at"),
    }


def summary(model: ModelState, version: t.Version) -> View:
    evaluation = version.evaluation
    earlier = evaluation.live or (model.version(version.number - 1) if version.number > 1 else None)
    return {
        **brief(model, version),
        "hash": version.digest,
        "holdout": _measured(evaluation, "version"),
        "control": _measured(evaluation, "control"),
        "live_holdout": _measured(evaluation, "live"),
        "compared_with": _number(evaluation.live),
        "gates": [
            {
                **_fields(verdict, "gate", "passed", "value", "bound", "sentence"),
                "verdict": "pass"
                if verdict.passed
                else "fail"
                if verdict.failed
                else "inconclusive",
            }
            for verdict in evaluation.verdicts
        ],
        "judged_on": "traffic" if evaluation.weighting.traffic else "final_holdout",
        **basis_of(model, version).as_json(),
        "label_changes": label_changes(
            earlier.training.split if earlier else None, version.training.split
        ),
        "decision_note": decision_note(version.decision),
        "next": model.next_step(version),
    }


def _roles(split: t.Split) -> View:
    classes = () if DISPLAYS[split.kind].has_named_labels else ("positives", "negatives")
    names = ("hash", "rows", "fraction", *classes, "components")
    return {role.name: _fields(role, *names) for role in map(split.role, ROLES)}


def _data(split: t.Split) -> View:
    ingest = split.audit.ingest
    return {
        "sources": ingest.sources,
        "snapshot": ingest.snapshot_digest,
        "label_policy": split.policy.name,
        "roles": _roles(split),
        "leftovers": split.leftovers,
        "has_refit_labels": split.all_given is not None,
    }


def details(model: ModelState, version: t.Version) -> View:
    """A version's whole lineage, from source to approval."""
    evaluation, training, calibration = version.evaluation, version.training, version.calibration
    judged_on, display = evaluation.weighting, DISPLAYS[training.scorer.kind]
    contenders = model.db.scalars(sa.select(t.Contender).filter_by(run_id=version.run_id))
    segments: dict[str, View] = {}
    for metric in evaluation.metrics:
        if metric.segment:
            by_subject = segments.setdefault(metric.segment, {})
            by_subject.setdefault(metric.subject, {})[metric.name] = metric.value
    return {
        "model": model.name,
        "kind": training.scorer.kind,
        **summary(model, version),
        "refit_of": _number(version.refit_of),
        "scorer": {
            "hash": training.scorer_digest,
            "seed": training.seed,
            **_fields(training.scorer, "external_version", "pretrained"),
            "trained_on": _data(training.split),
        },
        "calibration": {
            "hash": calibration.digest,
            **_fields(calibration, "method", "role_hash", "rows", "effective_rows", "segments"),
            **_fields(calibration, "scorer", "query_mix", "cross_fitted"),
            "label_policy": policy_view(calibration.policy),
            "reweighted": version.weighting.weights is not None,
            "evidence": calibration.evidence,
            "labelled_mixes": version.weighting.shares,
        },
        "decision_policy": {
            **_fields(version.decision, "objective", "role", "role_hash", "options"),
            **_fields(version.decision, "review_from", "ideal_threshold", "promise", "caveat"),
            **_fields(version, "tuning_also_stopped_training"),
            **dict.fromkeys(display.threshold_names, version.decision.threshold),
        },
        "data": _data(version.weighting.split),
        "label_sampling": version.run.settings["label_sampling"],
        "audit": version.weighting.split.audit.report,
        "contenders": [
            {
                "candidate": contender.training.scorer.candidate,
                "scorer": contender.training.scorer_digest,
                **_fields(contender, "tuning_log_loss", "tuning_roc_auc", "rows_per_second"),
            }
            for contender in contenders
        ],
        "evaluation": {
            **_fields(evaluation, "id", "at", "required_approvals"),
            "holdout_hash": judged_on.deciding("final_holdout").hash,
            "holdout_uses": model.holdout_uses(judged_on.split.holdout_generation),
            "lapsed": model.live is not version and model.has_lapsed(evaluation),
            "segments": segments,
            **evaluation.details,
        },
        "approvals": [_approval(a) for past in version.evaluations for a in past.approvals],
        "run": {
            **_signed(version.run),
            **_fields(version.run, "flow", "prefect_run_id", "settings", "packages"),
        },
    }


def _approval(approval: t.Approval) -> View:
    return {
        "action": "approve" if approval.approves else "reject",
        **_signed(approval),
        **_fields(approval, "evaluation_id", "waived", "reason"),
    }


def _versions(model: ModelState) -> sa.Select[t.Version]:
    evaluations = selectinload(t.Version.evaluations)
    return (
        sa.select(t.Version)
        .where(t.Version.model == model.name)
        .options(
            joinedload(t.Version.training),
            joinedload(t.Version.calibration),
            # Only failures bear on a state, and they are few.
            evaluations.selectinload(t.Evaluation.verdicts.and_(~t.Verdict.passed)),
            evaluations.selectinload(t.Evaluation.approvals),
        )
    )


def listing(model: ModelState) -> list[View]:
    figures: dict[int, View] = {}
    names = DISPLAYS[model.head.kind].headline if model.head else ()
    query = (
        sa.select(t.Metric.evaluation_id, t.Metric.name, t.Metric.value)
        .join(t.Version, t.Version.id == t.Metric.version_id)
        .where(t.Version.model == model.name, t.Metric.name.in_(names))
        .where(t.Metric.subject == "version", t.Metric.segment.is_(None))
    )
    for evaluation_id, name, value in model.db.execute(query):
        figures.setdefault(evaluation_id, dict.fromkeys(names))[name] = value
    return [
        {**brief(model, version), "holdout": figures.get(version.evaluation.id, {})}
        for version in model.db.scalars(_versions(model).order_by(t.Version.number))
    ]


def status(model: ModelState, limits: MonitoringSettings) -> View:
    live, split, last = model.live, model.latest(t.Split), model.last_outcome()
    # Anything evaluated before the last promotion has lapsed, and is no longer waiting.
    since = t.Version.evaluations.any(t.Evaluation.promotion_id == model.moment[-1])
    query = _versions(model).where(since).order_by(t.Version.number.desc()).limit(_WAITING_SHOWN)
    recent = model.db.scalars(query).all()
    waiting = [v for v in recent if model.state(v) in ("awaiting_approval", "approved")]
    subject = live or model.latest(t.Version)
    fresh = next((version for version in waiting if not model.stale(version)), None)
    deliveries = held_deliveries(model)
    if deliveries:
        step: Step | None = model.step("use_delivery", "use", delivery=deliveries[0]["id"])
    elif fresh:
        step = model.next_step(fresh)
    elif last and last.state == "needs_labels" and (not subject or model.stale(subject)):
        other = (
            ("check", "traffic")
            if subject and model.can_be_refitted(subject)
            else ("run", "sources")
        )
        step = model.step(*(("to_label", "out") if last.rows_to_label else other))
    else:
        step = model.next_step(subject) if subject else model.step("run", "sources")
    return {
        "model": model.name,
        "live": _number(live),
        "stale": model.stale(live) if live else [],
        "why_stale": why_stale(model, live) if live else "",
        **basis_of(model, live).as_json(),
        "held": deliveries,
        "waiting": [brief(model, version) for version in waiting],
        "label_policy": policy_view(model.policy_change.policy) if model.policy_change else None,
        "query_mix": model.mix_change.query_mix if model.mix_change else None,
        "holdout_uses": model.holdout_uses(split.holdout_generation) if split else 0,
        "approval_rule": rule_view(model.approval_rule) if model.approval_rule else None,
        "last_run": asdict(newest) if (newest := health.last_run(model)) else None,
        "last_good_run": health.last_good(model, "retrain"),
        "last_good_check": health.last_good(model, "check"),
        "problems": list(map(asdict, health.problems(model, limits))),
        "next": step,
    }


def history(model: ModelState) -> list[View]:
    db, events = model.db, []
    runs = sa.select(t.Run).filter_by(model=model.name)
    for run in db.scalars(runs.options(joinedload(t.Run.outcome).joinedload(t.RunOutcome.version))):
        ended = run.outcome
        events.append(
            {
                "action": run.flow,
                **_signed(run),
                **(_fields(ended, "at") if ended else {}),
                "version": _number(ended.version) if ended else None,
                "detail": ended.state if ended else "unfinished",
            }
        )
    for change in model.every(t.PolicyChange):
        detail = str(change.policy.value)
        events.append({"action": "label-policy", **_signed(change), "detail": detail})
    for rule in model.every(t.ApprovalRule):
        facts = {"reason": rule.reason, "detail": rule_text(rule)}
        events.append({"action": "approval-rule", **_signed(rule), **facts})
    for moved in model.every(t.MixChange):
        detail = f"{moved.check.verdict} {moved.query_mix[:12]}"
        events.append({"action": "query-mix", **_fields(moved.check, "at"), "detail": detail})
    for found in model.every(t.Evidence):
        detail = f"delivery {found.delivery_id}: {found.sentence}"
        events.append({"action": "evidence", **_fields(found, "at"), "detail": detail})
    for delivery in model.every(t.Delivery):
        for use in delivery.uses:
            detail = f"delivery {delivery.id}: {use.use}"
            events.append(
                {"action": "delivery", **_signed(use), "reason": use.reason, "detail": detail}
            )
    approvals = (
        sa.select(t.Approval, t.Version.number)
        .join(t.Evaluation, t.Evaluation.id == t.Approval.evaluation_id)
        .join(t.Version, t.Version.id == t.Evaluation.version_id)
        .where(t.Version.model == model.name)
    )
    for approval, number in db.execute(approvals):
        waived = f"waived {', '.join(approval.waived)}" if approval.waived else None
        events.append({**_approval(approval), "version": number, "detail": waived})
    for promotion in model.every(t.Promotion):
        previous = _number(promotion.previous)
        events.append(
            {
                **_fields(promotion, "action", "reason"),
                **_signed(promotion),
                "version": _number(promotion.version),
                "previous": previous,
                "detail": f"in place of version {previous}" if previous else None,
            }
        )
    return sorted(events, key=lambda event: event["at"])


def live_at(model: ModelState, moment: datetime) -> int | None:
    earlier = [change for change in model.every(t.Promotion) if change.at <= moment]
    return _number(earlier[-1].version) if earlier else None


def difference(model: ModelState, first: t.Version, second: t.Version) -> View:
    def facts(version: t.Version) -> View:
        whole = details(model, version)
        calibration, data = whole["calibration"], whole["data"]
        return {
            "candidate": whole["candidate"],
            "scorer": whole["scorer"]["hash"],
            "external version": whole["scorer"]["external_version"],
            "snapshot": data["snapshot"],
            **{f"{name} role": role["hash"] for name, role in data["roles"].items()},
            "label policy": str(version.calibration.policy.value),
            "query mix": calibration["query_mix"],
            "evidence": calibration["evidence"],
            "calibration": calibration["hash"],
            "calibration method": calibration["method"],
            "objective": version.decision.objective,
            **_flattened(whole["run"]["settings"], "setting "),
            **_flattened(whole["run"]["packages"], "package "),
        }

    a, b = facts(first), facts(second)
    holdouts = {v.evaluation.weighting.deciding("final_holdout").hash for v in (first, second)}
    mixes = {v.evaluation.weighting.query_mix for v in (first, second)}
    return {
        "versions": [first.number, second.number],
        "changed": {key: [a.get(key), b.get(key)] for key in a | b if a.get(key) != b.get(key)},
        "label_changes": label_changes(first.training.split, second.training.split),
        "same_holdout": len(holdouts) == len(mixes) == 1,
        "holdout": [_measured(version.evaluation, "version") for version in (first, second)],
    }


def _flattened(values: View, prefix: str) -> View:
    flat: View = {}
    for key, value in values.items():
        nested = isinstance(value, dict)
        flat |= _flattened(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat
