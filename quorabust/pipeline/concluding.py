"""The verdicts are applied, and the run gets its outcome."""

from quorabust.core import __version__
from quorabust.core.digests import Digest, fingerprint
from quorabust.neural.pretrained import fetch
from quorabust.pipeline.evaluating import Evaluated
from quorabust.pipeline.run import Run
from quorabust.promotion import live
from quorabust.registry import schema as t
from quorabust.registry import views
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.wording import failed_gates, open_gates, why_stale
from quorabust.results.outcome import Outcome, RunState


def retraining_inputs(run: Run, weighting_id: int, waves: list[list[str]]) -> Digest:
    """The weighting already covers the data, how it was read, the policy and the mix.

    A setting only names a pretrained model, whose files may have changed under that name.
    """
    settings, candidates = (
        run.settings.for_lineage(),
        [run.kind.candidate(n) for w in waves for n in w],
    )
    del settings["input"], settings["audit"]
    recipes = [each.depends_on(run.settings) for each in candidates]
    if any(each.uses_encoder for each in candidates):
        recipes.append(fetch(run.settings.embedding.model).lineage.hash)
    return fingerprint(__version__, weighting_id, settings, recipes)


def unchanged(run: Run, inputs: Digest) -> Outcome | None:
    """An outcome, if the last retraining had the same inputs and ended well."""
    with run.workspace.consulting() as model:
        last = model.last_outcome(t.RunOutcome.inputs.is_not(None))
        if not last or last.inputs != inputs or last.state == "refused" or not last.version:
            return None
        if run.is_damaged(last.version):  # making it again mends it
            return None
        message = (
            "Data, settings, label policy and query mix are as before. Version "
            f"{last.version.number} is {model.state(last.version).replace('_', ' ')}."
        )
        return _outcome(model, last.version, "no_change", message, inputs)


def promote(run: Run, evaluated: Evaluated, inputs: Digest | None = None) -> Outcome:
    with run.workspace.writing() as model:
        version = model.version(evaluated.version)
        state, message = _apply(run, model, version, evaluated.is_new)
        advice = _advice(model, version) if evaluated.is_new else ""
        return _outcome(model, version, state, f"{message}{advice}", inputs)


def promote_approved(run: Run, number: int, by: str | None, reason: str | None) -> Outcome:
    with run.workspace.writing() as model:
        version = live.promote(
            model, run.workspace.store, number, run.settings.approvals, by, reason
        )
        return _outcome(model, version, "live", f"Version {number} is live.")


def _apply(run: Run, model: ModelState, version: t.Version, is_new: bool) -> tuple[RunState, str]:
    number, state, evaluation = version.number, model.state(version), version.evaluation
    if why := why_stale(model, version):
        return "refused", why
    goes_live = state == "approved" and not model.required_approvals(evaluation)
    if not (is_new or goes_live):
        return "no_change", (
            f"No new scorer is clearly better than that of version {number}, which is "
            f"{state.replace('_', ' ')}, and its calibration holds."
        )
    if state == "refused" or (state == "live" and failed_gates(evaluation)):
        return "refused", f"Version {number} failed a gate. {failed_gates(evaluation)}"
    if state == "rejected":
        return "refused", f"This is version {number} again, which was rejected."
    if goes_live:
        reason = "no approval is required"
        live.promote(model, run.workspace.store, number, run.settings.approvals, reason=reason)
    gates = f"Version {number} passed every gate and"
    if unsure := ", ".join(open_gates(evaluation)):
        gates = f"Version {number} failed no gate, but {unsure} had too little evidence. It"
    if model.live is version:
        return "live", f"{gates} is live."
    waits_for = "promotion" if state == "approved" else "approval"
    return "awaiting_approval", f"{gates} awaits {waits_for}."


def _advice(model: ModelState, version: t.Version) -> str:
    """What would help a version that rests on the traffic's labels."""
    evaluation, lines = version.evaluation, [""]
    if evaluation.weighting.traffic is None:
        return ""
    wanting = [v.gate for v in evaluation.verdicts if v.failed and v.gate == "threshold_found"]
    if open_gates(evaluation) or wanting:
        lines.append(f"More labels may settle it: `{model.step('to_label', 'out')}`.")
    then, now = (
        each.split.leftovers.get("delivered_rows_that_train", 0)
        for each in (version.training, evaluation.weighting)
    )
    if now > then and version.run.flow != "retrain":
        lines.append(
            f"A new scorer may learn from the newer labels: `{model.step('run', 'sources')}`."
        )
    return "\n".join(lines)


def _outcome(
    model: ModelState,
    version: t.Version,
    state: RunState,
    message: str,
    inputs: Digest | None = None,
) -> Outcome:
    summary: views.View = {**views.summary(model, version), "state": state}
    return Outcome(**summary, message=message, inputs=inputs)
