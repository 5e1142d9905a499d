"""Put a finished version to the holdout, beside the live version and the control."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from quorabust.calibration.segments import rows_by_segment
from quorabust.core.arrays import Ints, Sample, effective_size
from quorabust.core.settings import GateSettings
from quorabust.core.verdicts import Verdict
from quorabust.data.features import FEATURES
from quorabust.kinds.outcomes import Judged, Scores
from quorabust.metrics.auc import pr_auc, roc_auc
from quorabust.metrics.bootstrap import mean_interval
from quorabust.metrics.probability import ece, reliability
from quorabust.metrics.summary import Metrics
from quorabust.promotion import quality
from quorabust.promotion.throughput import timed_scores
from quorabust.versions.predictor import Predictor


@dataclass
class HoldoutResult:
    """`metrics` is keyed by subject and segment; None stands for all rows.

    `predictions` has each subject's rows, with their place `at` in the holdout. Where `prob` is
    from out of fold, `served` is what the subject itself gives the row.
    """

    predictions: pl.DataFrame = field(default_factory=pl.DataFrame)
    metrics: dict[tuple[str, str | None], Metrics] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Predictions:
    """One subject's answers."""

    predictor: Predictor
    rows: pl.DataFrame
    scores: Scores
    judged: Judged
    segments: dict[str, Ints]


def evaluate_on_holdout(
    predictors: dict[str, Predictor],
    holdout: pl.DataFrame,
    megabytes: float,
    gates: GateSettings,
    live_features: pl.DataFrame | None = None,
    unseen: Mapping[str, pl.DataFrame] | None = None,
) -> HoldoutResult:
    """`predictors` has "version", and may have "live", "best" (of earlier ones) and "control".

    A subject whose map was fitted on some of these rows has them in `unseen`, out of fold.

    A live version of an earlier external model is judged on the rows in `live_features`, with
    the scores that its own model gave them.
    """
    result, predicted, unseen = HoldoutResult(), {}, unseen or {}
    for subject, predictor in predictors.items():
        rows = holdout.with_row_index("at")
        if subject == "live" and live_features is not None:
            rows = rows.drop(FEATURES, strict=False)
            rows = rows.join(live_features, on="row", maintain_order="left")
        predicted[subject] = _predict(result, subject, predictor, rows, gates, unseen.get(subject))

    ours = predicted["version"]
    version, sample = ours.predictor, ours.judged.sample
    measured = result.metrics["version", None]
    measured["megabytes"] = megabytes
    result.details["reliability"] = [asdict(found) for found in reliability(sample)]
    result.verdicts += [
        quality.beats_base_rate(ours.judged, version.outcomes.base_losses(holdout, sample)),
        quality.is_calibrated(sample, version.calibration.effective_rows, gates),
    ]
    folded_rows = effective_size(sample.weights) if "version" in unseen else None
    if "live" in predicted:
        _compare(result, ours, predicted["live"], folded_rows)
    if "best" in predicted:
        best = predicted["best"]
        gap = mean_interval(sample, ours.judged.losses - best.judged.losses)
        rival = f"version {best.predictor.version}, the best earlier one"
        result.verdicts.append(quality.no_worse("no_worse_than_best", rival, gap, folded_rows))
    if (unmet := version.decision.cuts.unmet) or version.decision.goal.promises:
        sentence = unmet or f"A threshold meets the goal on the {version.decision.role} rows."
        result.verdicts.append(Verdict("threshold_found", not unmet, float(not unmet), 1, sentence))
    result.verdicts += quality.floors(measured, gates)
    return result


def _predict(
    result: HoldoutResult,
    subject: str,
    predictor: Predictor,
    rows: pl.DataFrame,
    gates: GateSettings,
    unseen: pl.DataFrame | None,
) -> _Predictions:
    outcomes, (scores, rate) = predictor.outcomes, timed_scores(predictor.score, rows)
    served = scores.probs
    if unseen is not None:
        probs = rows.select("row").join(
            unseen.unique("row"), on="row", how="left", maintain_order="left"
        )
        scores = outcomes.with_probs(
            scores, probs["prob"].fill_null(pl.Series(scores.probs)).to_numpy()
        )
    judged = outcomes.judge(rows, scores)
    sample = judged.sample
    measured = outcomes.measure(rows, scores, predictor.decision.cuts)
    if unseen is not None and "roc_auc" in measured:
        # Each fold has a map of its own, which jumbles an order that is never served jumbled.
        ordered = sample.rescored(served)
        measured |= {"roc_auc": roc_auc(ordered), "pr_auc": pr_auc(ordered)}
    result.metrics[subject, None] = {**measured, "rows_per_second": rate}
    segments = {
        name: found
        for name, found in sorted(rows_by_segment(rows["segment"].to_list()).items())
        if np.count_nonzero(sample.weights[found]) >= gates.min_segment_rows
    }
    for name, found in segments.items():
        result.metrics[subject, name] = _segment_metrics(sample[found], judged.losses[found])
    says = predictor.says(scores)
    answers = rows.select("at", "group", subject=pl.lit(subject)).with_columns(
        raw=scores.raw,
        prob=scores.probs,
        served=served,
        positive=sample.labels,
        weight=sample.weights,
        loss=judged.losses,
        says=pl.Series(says.tolist(), dtype=pl.String if says.dtype == object else pl.Boolean),
    )
    result.predictions = pl.concat([result.predictions, answers], how="diagonal")
    return _Predictions(predictor, rows, scores, judged, segments)


def _compare(
    result: HoldoutResult, ours: _Predictions, live: _Predictions, folded_rows: float | None
) -> None:
    at, sample = live.rows["at"].to_numpy(), live.judged.sample
    gaps = ours.judged.losses[at] - live.judged.losses
    gap = mean_interval(sample, gaps)
    flips = ours.predictor.says(ours.scores[at]) != live.predictor.says(live.scores)
    flipped = float(np.average(flips, weights=live.rows["weight"]))
    result.details |= {"log_loss_minus_live": asdict(gap), "flipped_share": flipped}
    verdict = quality.no_worse("no_worse_than_live", "the live version", gap, folded_rows)
    sentence = f"{verdict.sentence} {flipped:.1%} of decisions flip."
    result.verdicts.append(replace(verdict, sentence=sentence))
    outcomes = ours.predictor.outcomes
    result.verdicts += outcomes.gates_against_live(live.rows, ours.scores[at], live.scores)
    if live.segments:
        result.verdicts.append(quality.no_segment_regresses(sample, gaps, live.segments))


def _segment_metrics(sample: Sample, losses: np.ndarray) -> Metrics:
    return {
        "rows": float(np.count_nonzero(sample.weights)),
        "roc_auc": roc_auc(sample),
        "log_loss": sample.mean(losses),
        "ece": ece(sample),
    }
