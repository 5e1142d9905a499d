"""Logistic regression on a few columns: the fit behind every parametric map."""

import numpy as np
import scipy

from quorabust.core.arrays import Floats

# No probability that we serve is closer than this to 0 or 1: no finite sample earns certainty.
MARGIN = 1e-6
_MAX_STEPS = 100


def expit(logits: Floats) -> Floats:
    probabilities: Floats = scipy.special.expit(logits)
    return probabilities


def logit(probabilities: Floats, margin: float = 1e-12) -> Floats:
    logits: Floats = scipy.special.logit(np.clip(probabilities, margin, 1 - margin))
    return logits


# By hand: calibration and blends are 2 to 4 times slower with LogisticRegression, and over twice as
# slow with L-BFGS-B (benchmarks/learners.py).
def fit_logistic(columns: Floats, targets: Floats, weights: Floats, ridge: Floats) -> Floats:
    """Coefficients for `columns` (a row each), by Newton's method with step halving."""

    def loss(coefficients: Floats, logits: Floats) -> float:
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        penalty = ridge @ np.square(coefficients) / 2
        return float((weights * (softplus - targets * logits)).sum() + penalty)

    coefficients, logits = np.zeros(len(columns)), np.zeros(len(targets))
    current = loss(coefficients, logits)
    for _ in range(_MAX_STEPS):
        fitted = expit(logits)
        # einsum, not BLAS: its sums don't depend on the number of threads, and so nor do hashes.
        gradient = np.einsum("in,n->i", columns, weights * (fitted - targets))
        gradient += ridge * coefficients
        curvature = np.einsum("in,jn->ij", columns * (weights * fitted * (1 - fitted)), columns)
        # Least squares, since a constant column leaves the curvature singular.
        step: Floats = np.linalg.lstsq(curvature + np.diag(ridge), gradient)[0]
        if gradient @ step < 1e-12 * weights.sum():
            return coefficients - step
        for _ in range(40):
            logits = np.einsum("i,in->n", coefficients - step, columns)
            trial = loss(coefficients - step, logits)
            if trial <= current:
                break
            step /= 2
        coefficients, current = coefficients - step, trial
    return coefficients
