"""The verdicts are applied, and the run gets its outcome."""

import quorabust
from quorabust.digests import Digest, fingerprint
from quorabust.promotion import live
from quorabust.promotion.approvals import failed_gates
from quorabust.registry import schema as t
from quorabust.registry import views
from quorabust.registry.model_state import ModelState
from quorabust.tasks.evaluate import Evaluated
from quorabust.tasks.stage import Outcome, Run, RunState, stage


def retraining_inputs(run: Run, weighting_id: int) -> Digest:
    """Data, policy and mix are all behind the weighting; how files are read is behind the data."""
    settings = run.settings.for_lineage()
    del settings["input"], settings["audit"]
    return fingerprint(quorabust.__version__, weighting_id, settings)


@stage
def unchanged(run: Run, inputs: Digest) -> Outcome | None:
    """An outcome, if the last retraining had the same inputs and ended well."""
    with run.workspace.reading() as model:
        last = model.last_outcome(t.RunOutcome.inputs.is_not(None))
        if not last or last.inputs != inputs or last.state == "refused" or not last.version:
            return None
        message = (
            "Data, settings, label policy and query mix are as before. Version "
            f"{last.version.number} is {model.state(last.version).replace('_', ' ')}."
        )
        return _outcome(model, last.version, "no_change", message, inputs)


@stage
def promote(run: Run, evaluated: Evaluated, inputs: Digest | None = None) -> Outcome:
    with run.workspace.writing() as model:
        version = model.version(evaluated.version)
        state, message = _apply(run, model, version, evaluated.is_new)
        return _outcome(model, version, state, message, inputs)


@stage
def promote_approved(run: Run, number: int, by: str | None, reason: str | None) -> Outcome:
    with run.workspace.writing() as model:
        version = live.promote(
            model, run.workspace.store, number, run.settings.approvals, by, reason
        )
        return _outcome(model, version, "live", f"Version {number} is live.")


def _apply(run: Run, model: ModelState, version: t.Version, is_new: bool) -> tuple[RunState, str]:
    number, state, evaluation = version.number, model.state(version), version.evaluation
    if why := model.why_stale(version):
        return "refused", why
    if not is_new:
        return "no_change", f"Live version {number} is still the best, and its calibration holds."
    if state == "refused" or (state == "live" and failed_gates(evaluation)):
        return "refused", f"Version {number} failed a gate. {failed_gates(evaluation)}"
    if state == "rejected":
        return "refused", f"This is version {number} again, which was rejected."
    if state == "approved" and not evaluation.required_approvals:
        reason = "no approval is required"
        live.promote(model, run.workspace.store, number, run.settings.approvals, reason=reason)
    if model.live is version:
        return "live", f"Version {number} passed every gate and is live."
    waits_for = "promotion" if state == "approved" else "approval"
    return "awaiting_approval", f"Version {number} passed every gate and awaits {waits_for}."


def _outcome(
    model: ModelState,
    version: t.Version,
    state: RunState,
    message: str,
    inputs: Digest | None = None,
) -> Outcome:
    return Outcome(
        state=state,
        message=message,
        version=version.number,
        next=model.next_command(version),
        details=views.summary(model, version),
        inputs=inputs,
    )
