"""How far probabilities can be taken at their word."""

from dataclasses import dataclass

import numpy as np

from quorabust.core.arrays import Floats, Ints, Sample, totals
from quorabust.core.errors import InputError

BINS = 10
_TINY = float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Bin:
    lower: float
    upper: float
    rows: int
    weight: float
    mean_probability: float | None
    positive_rate: float | None


def row_log_loss(sample: Sample) -> Floats:
    right = np.where(sample.labels, sample.scores, 1 - sample.scores)
    losses: Floats = -np.log(right.clip(_TINY, 1 - _TINY))
    return losses


def log_loss(sample: Sample) -> float:
    return sample.mean(row_log_loss(sample))


def brier(sample: Sample) -> float:
    return sample.mean(np.square(sample.scores - sample.labels))


def equal_width_bins(sample: Sample) -> Ints:
    """Each bin holds its lower edge, and 1.0 belongs to the last."""
    if sample.scores.min() < 0 or sample.scores.max() > 1:
        raise InputError("Calibration error needs probabilities, between 0 and 1.")
    return np.minimum((sample.scores * BINS).astype(np.int64), BINS - 1)


def reliability(sample: Sample) -> list[Bin]:
    bins = equal_width_bins(sample)
    rows = np.bincount(bins[sample.weights > 0], minlength=BINS)
    weight = totals(bins, sample.weights, BINS)

    def means(values: Floats) -> list[float | None]:
        sums = totals(bins, sample.weights * values, BINS)
        return [float(total / w) if w else None for total, w in zip(sums, weight, strict=True)]

    predicted, observed = means(sample.scores), means(sample.labels.astype(np.float64))
    return [
        Bin(k / BINS, (k + 1) / BINS, int(rows[k]), float(weight[k]), predicted[k], observed[k])
        for k in range(BINS)
    ]


def ece(sample: Sample) -> float:
    """Expected calibration error over ten equal-width bins."""
    return _binned_error(sample, equal_width_bins(sample))


def ece_floor(sample: Sample) -> float:
    """The mean ECE of labels drawn from these very probabilities: what chance alone costs."""
    rng, bins = np.random.default_rng(0), equal_width_bins(sample)
    # The floor shrinks as rows grow, so a large sample needs few draws.
    draws = int(np.clip(2_000_000 // len(sample), 10, 200))
    errors = []
    for _ in range(draws):
        labels = rng.random(len(sample)) < sample.scores
        errors.append(
            _binned_error(Sample(sample.scores, labels, sample.weights, sample.groups), bins)
        )
    return float(np.mean(errors))


def excess_ece(sample: Sample) -> float:
    return ece(sample) - ece_floor(sample)


def _binned_error(sample: Sample, bins: Ints) -> float:
    gaps = totals(bins, sample.weights * (sample.scores - sample.labels))
    return float(np.abs(gaps).sum() / sample.weights.sum())
