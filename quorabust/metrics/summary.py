"""Every metric that an evaluation records, at the served threshold."""

from typing import TypeAlias

import numpy as np

from quorabust.arrays import Sample, effective_size
from quorabust.metrics.confusion import Confusion
from quorabust.metrics.probability import brier, ece, excess_ece, log_loss
from quorabust.metrics.ranking import pr_auc, roc_auc

Metrics: TypeAlias = dict[str, float | None]


def summarise(sample: Sample, threshold: float) -> Metrics:
    return {
        "rows": len(sample),
        "effective_rows": effective_size(sample.weights),
        "positive_rate": sample.mean(sample.labels),
        "roc_auc": roc_auc(sample),
        "pr_auc": pr_auc(sample),
        "log_loss": log_loss(sample),
        "brier": brier(sample),
        "ece": ece(sample),
        "excess_ece": excess_ece(sample),
        **at_threshold(sample, threshold),
    }


def at_threshold(sample: Sample, threshold: float) -> Metrics:
    """Rates use the weights; the four confusion counts are plain rows."""
    confusion = Confusion.at(sample, threshold)
    marked = sample.scores >= threshold
    tn, fn, fp, tp = np.bincount(2 * marked + sample.labels, minlength=4).tolist()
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
