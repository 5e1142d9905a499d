"""What the registry knows of a version, in sentences."""

from quorabust.core.settings import ApprovalSettings
from quorabust.registry import schema as t
from quorabust.registry.life_cycle import ModelState


def why_stale(model: ModelState, version: t.Version) -> str:
    binding, today = version.calibration.binding, model.required_binding(version)
    policy = model.policy_change.policy.value if model.policy_change else None
    then, now = version.training.scorer.external_version, model.external_version or "none"
    causes = {
        "scorer": f'for external version "{then}"; the current one is "{now}"'
        if then
        else "for another scorer",
        "query_mix": f"for query mix {binding.query_mix[:12]}; the current one is "
        f"{today.query_mix[:12]}",
        "label_policy": f"under label policy {version.calibration.policy.value}; the current "
        f"one is {policy}",
        "evidence": "on labels that have since been withdrawn",
    }
    if retired := model.retired_labels(version):
        names = ", ".join(map(repr, retired[:5])) + (", ..." if len(retired) > 5 else "")
        causes["label_policy"] = f"for labels that are retired: {names}"
    if binding.evidence in (None, *(each.digest for each in model.all_evidence)) and today.evidence:
        last = model.all_evidence[-1]
        causes["evidence"] = f"before the evidence of {last.at:%Y-%m-%d}. {last.sentence[:-1]}"
    return " ".join(
        f"Version {version.number} was calibrated {causes[change]}."
        for change in model.stale(version)
    )


def decision_note(decision: t.Decision) -> str:
    notes = [
        decision.promise and f"On new rows, the threshold promises {decision.promise}.",
        decision.caveat,
        decision.note,
        decision.review_from is not None
        and f"From {decision.review_from:.4f} up to {decision.threshold:.4f}, a person decides.",
        decision.ideal_threshold is not None
        and f"The threshold is {decision.threshold:.4f}; for exactly calibrated probabilities the "
        f"ideal cut is {decision.ideal_threshold:.4f}.",
    ]
    return " ".join(note for note in notes if note)


def failed_gates(evaluation: t.Evaluation) -> str:
    return " ".join(f"{v.gate}: {v.sentence}" for v in evaluation.verdicts if v.failed)


def open_gates(evaluation: t.Evaluation) -> list[str]:
    return [verdict.gate for verdict in evaluation.verdicts if verdict.inconclusive]


def rule_text(rule: ApprovalSettings | t.ApprovalRule) -> str:
    count = f"{rule.required} approval{'' if rule.required == 1 else 's'}"
    return count + (", none by whoever started the run" if rule.separate_approver else "")
