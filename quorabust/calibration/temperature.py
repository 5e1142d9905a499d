"""One number that sharpens or flattens a choice among many, and never changes which wins."""

from dataclasses import dataclass

import numpy as np
import scipy

from quorabust.core.arrays import Floats, Ints, effective_size

_LOG_RANGE = (-5.0, 5.0)
_FEW_ROWS = 50


@dataclass(frozen=True)
class Choices:
    """A row of logits for each example, and which of them is right."""

    logits: Floats
    truth: Ints


def log_softmax(logits: Floats, temperature: float = 1.0) -> Floats:
    shifted = (logits - logits.max(axis=1, keepdims=True)) / temperature
    result: Floats = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result


def confidence(logits: Floats, temperature: float = 1.0) -> Floats:
    top: Floats = np.exp(log_softmax(logits, temperature).max(axis=1))
    return top


def fit_temperature(choices: Choices, weights: Floats) -> float:
    """The least log loss. A row whose right answer couldn't be chosen (-1) is skipped."""
    usable = (choices.truth >= 0) & (weights > 0)
    logits, truth, weights = choices.logits[usable], choices.truth[usable], weights[usable]
    if not len(truth):
        return 1.0

    def loss(log_t: float) -> float:
        chances = log_softmax(logits, np.exp(log_t))[np.arange(len(truth)), truth]
        return float(-np.average(chances, weights=weights))

    best = scipy.optimize.minimize_scalar(loss, bounds=_LOG_RANGE, method="bounded").x
    rows = effective_size(weights)

    def excess(log_t: float) -> float:
        mean = np.average(confidence(logits, np.exp(log_t)), weights=weights)
        return float(mean - (rows + 1) / (rows + 2))

    # The floor: by Laplace's rule, n right answers out of n earn (n + 1) / (n + 2), and no more.
    flawless = (logits.argmax(axis=1) == truth).all()
    if (rows < _FEW_ROWS or flawless) and excess(best) > 0 > excess(_LOG_RANGE[1]):
        best = scipy.optimize.brentq(excess, best, _LOG_RANGE[1])
    return float(np.exp(best))
