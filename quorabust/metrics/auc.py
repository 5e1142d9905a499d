"""How well scores order the rows, whatever their scale."""

import numpy as np

from quorabust.core.arrays import Sample
from quorabust.metrics.tally import tally


def roc_auc(sample: Sample) -> float | None:
    counts = tally(sample)
    pairs = counts.positive.sum() * counts.negative.sum()
    beaten = counts.negative.cumsum() - counts.negative / 2
    return float((counts.positive * beaten).sum() / pairs) if pairs else None


def pr_auc(sample: Sample) -> float | None:
    """Average precision: the step sum, since interpolating the curve flatters it."""
    counts = tally(sample)
    positive = counts.positive[::-1]
    found, marked = positive.cumsum(), (positive + counts.negative[::-1]).cumsum()
    precision = np.divide(found, marked, out=np.zeros_like(found), where=marked > 0)
    return float((positive * precision).sum() / found[-1]) if found[-1] else None
