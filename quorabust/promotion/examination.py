"""Put a finished version to the holdout, beside the live version and the control."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import polars as pl

from quorabust.arrays import Bools, Sample
from quorabust.data.tables import scored
from quorabust.metrics.probability import ece, log_loss, reliability
from quorabust.metrics.ranking import roc_auc
from quorabust.metrics.summary import Metrics, summarise
from quorabust.promotion import quality
from quorabust.promotion.verdicts import Verdict
from quorabust.serving.predictor import Predictor
from quorabust.settings import GateSettings


@dataclass
class Examination:
    """`metrics` is keyed by subject and segment; None stands for all rows."""

    predictions: pl.DataFrame
    metrics: dict[tuple[str, str | None], Metrics] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


def examine(
    predictors: dict[str, Predictor], holdout: pl.DataFrame, megabytes: float, gates: GateSettings
) -> Examination:
    """`predictors` has "version", and may have "live" and "control"."""
    result = Examination(holdout.select("row"))
    segments = _large_segments(holdout, gates.min_segment_rows)
    samples: dict[str, Sample] = {}
    for subject, predictor in predictors.items():
        started = time.perf_counter()
        raw, probabilities = predictor.score(holdout)
        rate = len(holdout) / (time.perf_counter() - started)
        samples[subject] = sample = scored(holdout, probabilities)
        summary = summarise(sample, predictor.decision.threshold)
        result.metrics[subject, None] = {**summary, "rows_per_second": rate}
        if (reviewed := predictor.decision.cuts.for_review(probabilities)) is not None:
            result.metrics[subject, None]["review_share"] = sample.mean(reviewed)
        for name, rows in segments.items():
            result.metrics[subject, name] = _segment_metrics(sample[rows])
        columns = {f"{subject}_raw": pl.Series(raw), subject: pl.Series(probabilities)}
        result.predictions = result.predictions.with_columns(**columns)

    version, sample = predictors["version"], samples["version"]
    measured = result.metrics["version", None]
    measured["megabytes"] = megabytes
    result.details["reliability"] = [asdict(found) for found in reliability(sample)]
    result.verdicts += [
        quality.beats_base_rate(sample),
        quality.is_calibrated(sample, version.calibration.effective_rows, gates),
    ]
    if live := samples.get("live"):
        gap = quality.loss_difference(sample, live.scores)
        flips = (sample.scores >= version.decision.threshold) != (
            live.scores >= predictors["live"].decision.threshold
        )
        result.details |= {"log_loss_minus_live": asdict(gap), "flipped_share": sample.mean(flips)}
        result.verdicts.append(quality.no_worse_than_live(gap, sample.mean(flips)))
        if segments:
            result.verdicts.append(quality.no_segment_regresses(sample, live.scores, segments))
    if version.decision.goal.promises:
        unmet = version.decision.cuts.unmet
        sentence = unmet or "A threshold meets the goal on the calibration role."
        result.verdicts.append(Verdict("threshold_found", not unmet, float(not unmet), 1, sentence))
    result.verdicts += quality.floors(measured, gates)
    return result


def _large_segments(holdout: pl.DataFrame, min_rows: int) -> dict[str, Bools]:
    counts = holdout["segment"].drop_nulls().value_counts().sort("segment")
    names = counts.filter(pl.col("count") >= min_rows)["segment"]
    return {name: holdout["segment"].eq_missing(name).to_numpy() for name in names}


def _segment_metrics(sample: Sample) -> Metrics:
    return {
        "rows": float(np.count_nonzero(sample.weights)),
        "roc_auc": roc_auc(sample),
        "log_loss": log_loss(sample),
        "ece": ece(sample),
    }
