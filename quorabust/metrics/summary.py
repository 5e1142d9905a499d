"""Every metric that an evaluation records, at the served threshold."""

from typing import TypeAlias

from quorabust.core.arrays import Bools, Sample, effective_size, totals
from quorabust.metrics.auc import pr_auc, roc_auc
from quorabust.metrics.bootstrap import Interval
from quorabust.metrics.confusion import Confusion
from quorabust.metrics.miscalibration import ece_interval
from quorabust.metrics.probability import brier, excess_ece, log_loss
from quorabust.metrics.rates import rate_interval

Metrics: TypeAlias = dict[str, float | None]


def summarise(sample: Sample, threshold: float) -> Metrics:
    marked = sample.scores >= threshold
    return {
        "rows": len(sample),
        "effective_rows": effective_size(sample.weights),
        "positive_rate": sample.mean(sample.labels),
        "roc_auc": roc_auc(sample),
        "pr_auc": pr_auc(sample),
        "log_loss": log_loss(sample),
        "brier": brier(sample),
        **with_ends("ece", ece_interval(sample)),
        "excess_ece": excess_ece(sample),
        **at_threshold(sample, threshold),
        **rate_with_ends("precision", sample, marked, sample.labels),
        **rate_with_ends("recall", sample, sample.labels, marked),
    }


def with_ends(name: str, interval: Interval) -> Metrics:
    return {name: interval.value, f"{name}_low": interval.low, f"{name}_high": interval.high}


def rate_with_ends(name: str, sample: Sample, among: Bools, right: Bools) -> Metrics:
    if not (among := among & (sample.weights > 0)).any():
        return {name: None}
    return with_ends(name, rate_interval(sample[among], right[among]))


def at_threshold(sample: Sample, threshold: float) -> Metrics:
    """The four counts are weighted as the rates are, and add up to the number of rows."""
    confusion = Confusion.at(sample, threshold)
    cell = 2 * (sample.scores >= threshold) + sample.labels
    tn, fn, fp, tp = (totals(cell, sample.weights, 4) / sample.weights.mean()).tolist()
    return {
        "threshold": threshold,
        "precision": confusion.precision().item() if tp + fp else None,
        "recall": confusion.recall().item() if tp + fn else None,
        "f1": confusion.fbeta().item() if tp + fp + fn else None,
        "accuracy": confusion.accuracy().item(),
        "tp": tp,
        "fp": fp,
        "fn": fn,
        "tn": tn,
    }
