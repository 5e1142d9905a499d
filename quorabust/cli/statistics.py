"""The statistics alone, on anyone's file of scores and labels."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from quorabust.cli.app import ColumnFlags, Reply, column_mapping
from quorabust.cli.exporting import refuse_to_overwrite
from quorabust.cli.startup import importing
from quorabust.core.errors import InputError, Refused
from quorabust.core.files import write_file
from quorabust.core.settings import DecisionSettings, Method, Objective, checked, load_settings
from quorabust.presentation import paragraphs, table, with_interval

if TYPE_CHECKING:
    from quorabust.core.arrays import Sample

ScoreFile = Annotated[
    str,
    Argument(
        metavar="FILE", help="Columns score and label; optional weight and group. - is stdin."
    ),
]


def _read(file: str, column: list[str] | None) -> "Sample":
    with importing():
        from quorabust.data.scores import read_scores
        from quorabust.data.sources import open_sources

    settings = load_settings(input={"columns": column_mapping(column)})
    with open_sources([file], settings) as sources:
        if len(sources) > 1:
            raise InputError(f"{file} names {len(sources)} files; give one.")
        return read_scores(sources[0], settings.input)


def threshold(
    file: ScoreFile,
    objective: Annotated[Objective | None, Option(help="By default, f1.")] = None,
    beta: Annotated[float | None, Option(help="For fbeta.")] = None,
    false_positive_cost: float | None = None,
    false_negative_cost: float | None = None,
    thresholds: Annotated[str | None, Option(help="Try only these, as in 0.3,0.5,0.8.")] = None,
    precision_at_least: Annotated[float | None, Option(help="Promise it on new data.")] = None,
    recall_at_least: Annotated[float | None, Option(help="Promise it on new data.")] = None,
    false_negative_rate_at_most: Annotated[float | None, Option(help="Promise it.")] = None,
    confidence: Annotated[float | None, Option(help="Of a promise; by default, 0.95.")] = None,
    review_cost: Annotated[float | None, Option(help="Of sending a row to a person.")] = None,
    column: ColumnFlags = None,
) -> Reply:
    """Print the best threshold. Positive means score >= threshold."""
    flags = {k: v for k, v in locals().items() if k in DecisionSettings.model_fields}
    goal, sample = checked(DecisionSettings, flags), _read(file, column)

    from quorabust.decision.policy import Thresholds, choose_thresholds
    from quorabust.decision.sweep import best_cut
    from quorabust.metrics.summary import at_threshold

    if thresholds is None:
        cuts = choose_thresholds(sample, goal)
    else:
        cut = best_cut(sample, goal, _listed(thresholds, goal))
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
    for note in filter(None, notes):
        logging.getLogger("quorabust").info(note)
    return Reply(data, repr(cuts.threshold))


def _listed(thresholds: str, goal: DecisionSettings) -> list[float]:
    if goal.rule != goal.objective:
        raise InputError("--thresholds goes with an objective, not with a promise or a review.")
    try:
        return [float(word) for word in thresholds.split(",")]
    except ValueError:
        raise InputError(f"--thresholds {thresholds}: expected numbers, as in 0.3,0.5.") from None


def calibrate(
    file: ScoreFile,
    method: Method = "auto",
    out: Annotated[Path | None, Option(metavar="FILE", help="Save the map as JSON.")] = None,
    column: ColumnFlags = None,
) -> Reply:
    """Fit a map from score to probability, and measure it on rows that it didn't see."""
    refuse_to_overwrite(*filter(None, [out]))
    sample = _read(file, column)

    from quorabust.calibration import selection
    from quorabust.calibration.methods import are_probabilities, fit_map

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
    rows = (
        [name, *(with_interval(m[name], m["intervals"].get(name)) for m in (before, after))]
        for name in before
        if name != "intervals"
    )
    text = paragraphs(
        f"Method: {chosen.map.method}, on {len(sample):,} rows.",
        table(["", "before (95% interval)", "after, out of sample"], rows),
        None if bounded else 'The scores are not probabilities, so "before" is their sigmoid.',
        "The scores run against the labels. Their order was kept; did you mean to negate them?"
        if chosen.runs_against_labels
        else None,
    )
    data = {"method": chosen.map.method, "before": before, "after": after}
    return Reply({**data, **asdict(chosen), "map": chosen.map.model_dump()}, text)


def _measures(sample: "Sample") -> dict[str, Any]:
    from quorabust.metrics.assessment import assess, brier_parts, intervals
    from quorabust.metrics.probability import ece_floor

    spans = {name: span for name, span in intervals(sample, assess).items() if span}
    floor, values = ece_floor(sample), assess(sample)
    bounds = {name: [span.low, span.high] for name, span in spans.items()}
    bounds["excess_ece"] = [bounds["ece"][0] - floor, bounds["ece"][1]]
    parts = {f"brier_{name}": value for name, value in asdict(brier_parts(sample)).items()}
    return {**values, "excess_ece": spans["ece"].value - floor, **parts, "intervals": bounds}
