"""Bounds on a weighted share, such as a precision, whose rows come in groups."""

import numpy as np
import scipy

from quorabust.core.arrays import Bools, Floats, Sample, run_starts
from quorabust.metrics.bootstrap import Interval


def lower_bound(rate: Floats, rows: Floats, confidence: float) -> Floats:
    """Clopper and Pearson's, one-sided."""
    right = np.maximum(rate * rows, 1e-9)
    bound: Floats = scipy.special.betaincinv(right, np.maximum(rows - right, 0) + 1, 1 - confidence)
    return bound


def independent_rows(rows: Sample, wrong: Bools) -> Floats:
    """After each row, how many plain rows would say as much about the share that is wrong.

    A group counts as if its rows stood or fell together. And errors may sit in the heavy rows, so
    a row is also priced at the mean weight of the errors and of one more, as heavy as any row:
    Fay and Feuer's bound for a weighted count.
    """
    total, heaviest = rows.weights.cumsum(), np.maximum.accumulate(rows.weights)
    errors = rows.weights * wrong
    price = ((errors * rows.weights).cumsum() + heaviest**2) / (errors.cumsum() + heaviest)
    counts: Floats = np.minimum(total**2 / _running_sum_of_squared_groups(rows), total / price)
    return counts


def rate_interval(rows: Sample, right: Bools) -> Interval:
    """The share of `rows` that is right, with a 95% interval."""
    rate = rows.mean(right)
    low, below = (
        lower_bound(np.array([share]), independent_rows(rows, ~hits)[-1:], 0.975).item()
        for share, hits in ((rate, right), (1 - rate, ~right))
    )
    return Interval(rate, min(low, rate), max(1 - below, rate))


def _running_sum_of_squared_groups(rows: Sample) -> Floats:
    """After each row, the sum over groups of the square of their weight so far."""
    order = rows.groups.argsort(kind="stable")
    weights = rows.weights[order]
    before = weights.cumsum() - weights
    before -= np.maximum.accumulate(np.where(run_starts(rows.groups[order]), before, 0))
    growth = np.empty(len(rows))
    growth[order] = weights * (2 * before + weights)
    return growth.cumsum()
