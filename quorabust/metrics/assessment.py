"""A fuller account of probabilities than the gates need, with intervals."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from quorabust.core.arrays import Sample, codes, run_starts, totals
from quorabust.core.logistic import MARGIN, fit_logistic, logit
from quorabust.metrics.auc import roc_auc
from quorabust.metrics.bootstrap import Interval
from quorabust.metrics.miscalibration import ece_interval
from quorabust.metrics.probability import BINS, brier, ece, equal_width_bins, log_loss
from quorabust.metrics.summary import Metrics
from quorabust.metrics.tally import tally

_DRAWS = 100
_RESAMPLED_ROWS = 20_000


@dataclass(frozen=True)
class BrierParts:
    """reliability - resolution + uncertainty + within_bins is the Brier score, exactly."""

    reliability: float
    resolution: float
    uncertainty: float
    within_bins: float


def brier_parts(sample: Sample) -> BrierParts:
    """Murphy's decomposition over ten equal-width bins."""
    bins, rate = equal_width_bins(sample), sample.mean(sample.labels)
    weight = np.maximum(totals(bins, sample.weights), np.finfo(np.float64).tiny)
    predicted, observed = (
        (totals(bins, sample.weights * values) / weight)[bins]
        for values in (sample.scores, sample.labels)
    )
    reliability = sample.mean(np.square(predicted - observed))
    resolution, uncertainty = sample.mean(np.square(observed - rate)), rate * (1 - rate)
    rest = brier(sample) - (reliability - resolution + uncertainty)
    return BrierParts(reliability, resolution, uncertainty, rest)


def equal_mass_ece(sample: Sample) -> float:
    """ECE over ten bins of equal weight. Equal scores stay together."""
    counts = tally(sample)
    weight = counts.positive + counts.negative
    position = (weight.cumsum() - weight / 2) / weight.sum()
    bins = run_starts((position * BINS).astype(np.int64)).cumsum()
    gaps = totals(bins, weight * counts.scores - counts.positive)
    return float(np.abs(gaps).sum() / weight.sum())


def slope_and_intercept(sample: Sample) -> tuple[float, float] | tuple[None, None]:
    """Of labels regressed on the logit: 1 and 0 if calibrated; a lower slope is overconfidence."""
    x, used = logit(sample.scores, MARGIN), sample.weights > 0
    positive, negative = x[used & sample.labels], x[used & ~sample.labels]
    # Unless the classes overlap, the best slope is infinite.
    if not (len(positive) and len(negative)):
        return None, None
    if positive.min() >= negative.max() or negative.min() >= positive.max():
        return None, None
    columns, targets = np.array([x, np.ones(len(x))]), sample.labels.astype(np.float64)
    slope, intercept = fit_logistic(columns, targets, sample.weights, np.zeros(2)).tolist()
    return slope, intercept


def assess(sample: Sample) -> Metrics:
    slope, intercept = slope_and_intercept(sample)
    return {
        "ece": ece(sample),
        "equal_mass_ece": equal_mass_ece(sample),
        "log_loss": log_loss(sample),
        "brier": brier(sample),
        "slope": slope,
        "intercept": intercept,
        "roc_auc": roc_auc(sample),
    }


def intervals(sample: Sample, measure: Callable[[Sample], Metrics]) -> dict[str, Interval | None]:
    """Each metric with a 95% interval, from its spread over resamples of whole groups.

    A large sample's spread is measured on a part of it, and scaled. ECE has its own interval,
    since noise only ever adds to it.
    """
    part, rng = sample.at_most(_RESAMPLED_ROWS), np.random.default_rng(0)
    part = part[part.scores.argsort()]
    group = codes(part.groups)
    count, draws = int(group.max()) + 1, []
    for _ in range(_DRAWS):
        weights = (
            part.weights * np.bincount(rng.integers(count, size=count), minlength=count)[group]
        )
        if weights.any():
            draws.append(measure(replace(part, weights=weights)))
    result: dict[str, Interval | None] = {}
    for name, value in measure(sample).items():
        values = [found for draw in draws if (found := draw[name]) is not None]
        if value is None or len(values) < 2:
            result[name] = None
            continue
        margin = 1.96 * float(np.std(values, ddof=1) * np.sqrt(len(part) / len(sample)))
        lowest = -np.inf if name in ("slope", "intercept") else 0.0
        highest = np.inf if name in ("slope", "intercept", "log_loss") else 1.0
        result[name] = Interval(value, max(value - margin, lowest), min(value + margin, highest))
    return result | ({"ece": ece_interval(sample)} if "ece" in result else {})
