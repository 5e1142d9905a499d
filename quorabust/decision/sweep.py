"""The best threshold there is, from one sort."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from quorabust.core.arrays import Floats, Sample
from quorabust.core.errors import InputError
from quorabust.core.settings import DecisionSettings
from quorabust.metrics.confusion import Confusion
from quorabust.metrics.tally import tally

# Two cuts whose values differ by less than this share differ only by rounding.
_TIE = 1e-12


@dataclass(frozen=True)
class Cut:
    threshold: float
    value: float


def sweep(sample: Sample, thresholds: ArrayLike | None = None) -> tuple[Floats, Confusion]:
    """The confusion at the given thresholds, or at every cut from "all" up to "none"."""
    counts = tally(sample)
    # Summed from the top, so that "none" marks exactly nothing whatever the rounding.
    tp, fp = np.zeros((2, len(counts.scores) + 1))
    counts.positive[::-1].cumsum(out=tp[-2::-1])
    counts.negative[::-1].cumsum(out=fp[-2::-1])
    confusion = Confusion(tp, fp, float(tp[0]), float(fp[0]))
    if thresholds is None:
        return np.concatenate([counts.scores, [_above(counts.scores)]]), confusion
    given = np.asarray(thresholds, dtype=np.float64)
    if given.ndim != 1 or not len(given) or not np.isfinite(given).all():
        raise InputError("Thresholds must be a non-empty list of finite numbers.")
    return given, confusion.take(counts.scores.searchsorted(given))


def best_cut(sample: Sample, goal: DecisionSettings, thresholds: ArrayLike | None = None) -> Cut:
    """Ties go to the higher F1, then accuracy, then the cut nearest 0.5, then the earlier."""
    cuts, confusion = sweep(sample, thresholds)
    values = objective_values(confusion, goal)
    tied = _best(-values if goal.objective == "expected_cost" else values)
    for tie_break in (Confusion.fbeta, Confusion.accuracy):
        if len(tied) > 1:
            tied = tied[_best(tie_break(confusion.take(tied)))]
    if len(tied) > 1:
        tied = tied[_best(-np.abs(cuts[tied] - 0.5))]
    return Cut(float(cuts[tied[0]]), float(values[tied[0]]))


def objective_values(confusion: Confusion, goal: DecisionSettings) -> Floats:
    match goal.objective:
        case "none":
            raise InputError('The objective "none" picks no threshold.')
        case "f1":
            return confusion.fbeta()
        case "fbeta":
            return confusion.fbeta(goal.beta)
        case "accuracy":
            return confusion.accuracy()
        case "balanced_accuracy":
            return confusion.balanced_accuracy()
        case "precision":
            return confusion.precision()
        case "recall":
            return confusion.recall()
        case "mcc":
            return confusion.mcc()
        case "expected_cost":
            return confusion.cost(goal.false_positive_cost, goal.false_negative_cost)


def _best(values: Floats) -> np.ndarray:
    top = float(values.max())
    return (values >= top - _TIE * abs(top)).nonzero()[0]


def _above(scores: Floats) -> float:
    """A cut that marks nothing. For probabilities it is 1, which no served probability reaches."""
    if scores[0] >= 0 and scores[-1] < 1:
        return 1.0
    return float(np.nextafter(scores[-1], np.inf))
