"""When to give no answer."""

import numpy as np

from quorabust.core.arrays import Floats, Sample, effective_size
from quorabust.decision.sweep import sweep

_LISTED = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


def least_confidence(answers: Sample, accuracy: float) -> float | None:
    """The lowest cut at which answers are right that often; None if there is no such cut."""
    cuts, confusion = sweep(answers)
    enough = np.flatnonzero(confusion.precision() >= accuracy)
    if not len(enough):
        return None
    return float(cuts[enough[0]]) if enough[0] else 0.0


def trade_offs(answers: Sample, chosen: float) -> list[dict[str, float | None]]:
    """For some cuts, the share of weight that gets no answer, and the others' accuracy."""
    cuts, confusion = sweep(answers, np.union1d(_LISTED, [chosen]))
    total = float(answers.weights.sum())
    rows = zip(cuts, confusion.tp + confusion.fp, confusion.precision(), strict=True)
    return [
        {
            "threshold": float(cut),
            "withheld": max(0.0, float(1 - answered / total)),
            "accuracy_when_answered": float(accuracy) if answered else None,
        }
        for cut, answered, accuracy in rows
    ]


def lowest_share(values: Floats, weights: Floats, share: float) -> float | None:
    """A cut that new values like these fall below at most this often, on average.

    This is a conformal quantile: the new value counts as one more row. None if rows are too few.
    """
    if not weights.any():
        return None
    order, one_more = values.argsort(), 1 / effective_size(weights)
    below = weights[order].cumsum() / weights.sum() / (1 + one_more)
    allowed = np.flatnonzero(below <= share + 1e-12)
    return float(values[order][allowed[-1]]) if len(allowed) else None
