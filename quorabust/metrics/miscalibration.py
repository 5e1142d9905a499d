"""What labels prove about the true ECE, which is not the ECE that is measured on them.

Noise only adds to a measured ECE, so its spread over resamples is no interval for the truth.
"""

import itertools

import numpy as np
import scipy

from quorabust.core.arrays import Floats, Sample, codes, effective_size, totals
from quorabust.metrics.bootstrap import DRAWS, Interval
from quorabust.metrics.probability import BINS, ece, equal_width_bins

# A pattern says in which bins the probabilities are too high. Most real errors have one sign, or
# change it once, so those few patterns get most of the risk, and all of the others share the rest.
_PATTERNS = np.array(list(itertools.product((-1.0, 1.0), repeat=BINS)))
_TURNS = np.minimum(np.count_nonzero(np.diff(_PATTERNS), axis=1), 2)
_SHARE_OF_RISK = (np.array([0.5, 0.3, 0.2]) / np.bincount(_TURNS))[_TURNS]


def least_ece(sample: Sample, risk: float) -> float:
    """The true ECE is below this in at most a share `risk` of samples."""
    gaps, covariance = _gaps(sample)
    errors = np.sqrt(np.einsum("ki,ij,kj->k", _PATTERNS, covariance, _PATTERNS))
    freedom = max(effective_size(totals(codes(sample.groups), sample.weights)) - 1, 1)
    # The gaps added up under any pattern are at most the ECE, and are measured without bias.
    bounds = _PATTERNS @ gaps - errors * -scipy.special.stdtrit(freedom, risk * _SHARE_OF_RISK)
    return max(float(bounds.max()), 0.0)


def greatest_ece(sample: Sample, risk: float) -> float:
    """The true ECE is above this in at most a share `risk` of samples."""
    measured, (gaps, covariance) = ece(sample), _gaps(sample)
    noise = np.random.default_rng(0).multivariate_normal(
        np.zeros(BINS), covariance, DRAWS, method="eigh", check_valid="ignore"
    )
    # An error hides best when it is spread over the bins as the noise is.
    spread = np.sqrt(covariance.diagonal())
    shape, low, high = spread / spread.sum(), measured, 1.0
    for _ in range(16):
        middle = (low + high) / 2
        plausible = np.mean(np.abs(middle * shape + noise).sum(axis=1) <= measured) >= risk
        low, high = (middle, high) if plausible else (low, middle)
    # Few rows may happen to look better than any map could; the mean gap's bound stands even then.
    return max(high, float(abs(gaps.sum()) - scipy.special.ndtri(risk) * np.sqrt(covariance.sum())))


def ece_interval(sample: Sample) -> Interval:
    """The measured ECE, and a 95% interval for the true one."""
    return Interval(ece(sample), least_ece(sample, 0.025), greatest_ece(sample, 0.025))


def _gaps(sample: Sample) -> tuple[Floats, Floats]:
    """Each bin's part of the calibration error, and how those parts vary between samples."""
    bins, groups = equal_width_bins(sample), codes(sample.groups)
    shares = sample.weights / sample.weights.sum()
    count, residuals = int(groups.max()) + 1, shares * (sample.scores - sample.labels)
    by_group = totals(groups * BINS + bins, residuals, count * BINS).reshape(count, BINS)
    gaps = by_group.sum(axis=0)
    centred = by_group - np.outer(totals(groups, shares), gaps)
    covariance = np.einsum("gi,gj->ij", centred, centred) * count / max(count - 1, 1)
    # A bin in which nothing went wrong, by luck, still varies as much as its probabilities say.
    expected = totals(bins, shares**2 * sample.scores * (1 - sample.scores), BINS)
    return gaps, covariance + np.diag(np.maximum(expected - covariance.diagonal(), 0))
