"""Uncertainty that respects groups: rows that share a question rise and fall together."""

from dataclasses import dataclass

import numpy as np

from quorabust.core.arrays import Floats, Ints, Sample, group_folds, totals
from quorabust.metrics.probability import BINS, equal_width_bins

DRAWS = 2000
# Groups are dealt at random into at most this many blocks. Blocks are as independent as
# the groups in them, and the cost of a bootstrap then doesn't grow with the rows.
_BLOCKS = 400


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:+.4f} (95% interval {self.low:+.4f} to {self.high:+.4f})"


def mean_interval(sample: Sample, values: Floats, confidence: float = 0.95) -> Interval:
    """A weighted mean with its bootstrap interval. Pass differences for a paired comparison."""
    blocks, draws = _resample(sample)
    means = (draws @ totals(blocks, sample.weights * values)) / np.maximum(
        draws @ totals(blocks, sample.weights), np.finfo(np.float64).tiny
    )
    low, high = np.quantile(means, [(1 - confidence) / 2, (1 + confidence) / 2])
    return Interval(sample.mean(values), float(low), float(high))


def standard_error(sample: Sample, values: Floats) -> float:
    """Of a weighted mean, clustered by group."""
    deviations = totals(sample.groups, sample.weights * (values - sample.mean(values)))
    return float(np.sqrt(np.square(deviations).sum()) / sample.weights.sum())


def chance_ece(sample: Sample, quantile: float) -> float:
    """The ECE that sampling noise alone stays under, for rows grouped and weighted like these."""
    blocks, draws = _resample(sample)
    cells = blocks * BINS + equal_width_bins(sample)
    residuals = sample.weights * (sample.scores - sample.labels)
    gaps = totals(cells, residuals, draws.shape[1] * BINS).reshape(-1, BINS)
    noise = np.abs((draws - 1) @ gaps).sum(axis=1) / sample.weights.sum()
    return float(np.quantile(noise, quantile))


def _resample(sample: Sample) -> tuple[Ints, Floats]:
    """Each row's block, and how often each draw takes each block."""
    blocks = group_folds(sample.groups, _BLOCKS)
    count = int(blocks.max()) + 1
    picks = np.random.default_rng(0).integers(count, size=(DRAWS, count))
    picks += np.arange(DRAWS)[:, None] * count
    draws = np.bincount(picks.ravel(), minlength=DRAWS * count).reshape(DRAWS, count)
    return blocks, draws.astype(np.float64)
