"""Thresholds and calibration, on anyone's scores and labels."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from quorabust.api.inputs import Inputs
from quorabust.calibration import selection
from quorabust.calibration.methods import are_probabilities, fit_map
from quorabust.core.arrays import Sample
from quorabust.core.errors import InputError, Refused
from quorabust.core.files import refuse_to_overwrite, write_file
from quorabust.core.settings import DecisionSettings, Method, Settings
from quorabust.data.scores import read_scores
from quorabust.decision.policy import Thresholds, choose_thresholds
from quorabust.decision.sweep import best_cut
from quorabust.metrics.assessment import assess, brier_parts, intervals
from quorabust.metrics.probability import ece_floor
from quorabust.metrics.summary import at_threshold
from quorabust.results.statistics import FittedMap, Measures, Threshold


def _read(inputs: Inputs, settings: Settings) -> Sample:
    with inputs.open(settings) as sources:
        if len(sources) > 1:
            raise InputError(f"{', '.join(inputs.names)} names {len(sources)} files; give one.")
        return read_scores(sources[0], settings.input)


def threshold(
    inputs: Inputs, settings: Settings, goal: DecisionSettings, thresholds: Sequence[float] | None
) -> Threshold:
    if thresholds is not None and goal.rule != goal.objective:
        raise InputError("--thresholds goes with an objective, not with a promise or a review.")
    sample = _read(inputs, settings)
    if thresholds is None:
        cuts = choose_thresholds(sample, goal)
    else:
        cut = best_cut(sample, goal, thresholds)
        cuts = Thresholds(threshold=cut.threshold, value=cut.value)
    if cuts.unmet:
        raise Refused(cuts.unmet)
    data = {"objective": goal.rule, **at_threshold(sample, cuts.threshold), **cuts.model_dump()}
    notes = [cuts.promise and f"Promised: {cuts.promise}."]
    if goal.ideal_threshold is not None:
        data["ideal_threshold"] = goal.ideal_threshold
        notes.append(f"For calibrated probabilities the ideal cut is {goal.ideal_threshold:.4g}.")
    if (reviewed := cuts.for_review(sample.scores)) is not None:
        data["review_share"] = sample.mean(reviewed)
        notes.append(
            f"From {cuts.review_from!r} up to it, {data['review_share']:.1%} go to review."
        )
    return Threshold(**data, notes=list(filter(None, notes)))


def calibrate(inputs: Inputs, settings: Settings, method: Method, out: Path | None) -> FittedMap:
    refuse_to_overwrite(*filter(None, [out]))
    sample, file = _read(inputs, settings), inputs.names[0]
    if sample.labels[sample.weights > 0].min() == sample.labels[sample.weights > 0].max():
        raise InputError(f"{file} has labels of one class only; a map needs both.")
    if sample.groups.max() + 1 < selection.FOLDS:
        raise InputError(
            f"{file} has under {selection.FOLDS} rows or groups: too few to test a map."
        )
    bounded, chosen = are_probabilities(sample.scores), selection.calibrate(sample, method)
    before = _measures(sample.rescored(fit_map(sample, "none").unclipped(sample.scores)))
    after = _measures(sample.rescored(selection.out_of_fold(sample, method, bounded)))
    if out:
        write_file(out, chosen.map.model_dump_json(indent=2).encode())
    return FittedMap(
        **{**asdict(chosen), "map": chosen.map.model_dump()},
        method=chosen.map.method,
        before=before,
        after=after,
        rows=len(sample),
        were_probabilities=bounded,
    )


def _measures(sample: Sample) -> Measures:
    spans = {name: span for name, span in intervals(sample, assess).items() if span}
    floor, values = ece_floor(sample), assess(sample)
    bounds = {name: [span.low, span.high] for name, span in spans.items()}
    bounds["excess_ece"] = [bounds["ece"][0] - floor, bounds["ece"][1]]
    parts = {f"brier_{name}": value for name, value in asdict(brier_parts(sample)).items()}
    figures = {**values, "excess_ece": spans["ece"].value - floor, **parts}
    return Measures.model_validate({**figures, "intervals": bounds})
