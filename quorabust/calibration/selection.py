"""Pick a method by cross-validation over groups, preferring the simpler when the gap is noise."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from quorabust.calibration.maps import Map
from quorabust.calibration.methods import are_probabilities, fit_map
from quorabust.core.arrays import Floats, Sample, effective_size, group_folds
from quorabust.metrics.auc import roc_auc
from quorabust.metrics.bootstrap import standard_error
from quorabust.metrics.probability import log_loss, row_log_loss

FOLDS = 5
_ROWS_TO_CHOOSE_ON = 100_000
SIMPLEST_FIRST = ("none", "platt", "beta", "smooth_isotonic")
Option = TypeVar("Option")


@dataclass(frozen=True)
class Selection:
    map: Map
    cross_validated_log_loss: dict[str, float]
    runs_against_labels: bool


def calibrate(
    sample: Sample,
    method: str = "auto",
    bounded: bool | None = None,
    may_leave: bool = True,
    least_errors: float = 0.15,
) -> Selection:
    """Fit a map. Scores that run against the labels are reported, and never turned around."""
    in_unit_range = are_probabilities(sample.scores) if bounded is None else bounded
    losses: dict[str, float] = {}
    if method == "auto":
        part = sample.at_most(_ROWS_TO_CHOOSE_ON)
        # Unbounded scores make no claim to be probabilities, so there is none to leave standing.
        names = SIMPLEST_FIRST if in_unit_range and may_leave else SIMPLEST_FIRST[1:]
        trials = {name: out_of_fold(part, name, in_unit_range) for name in names}
        losses = {name: log_loss(part.rescored(trial)) for name, trial in trials.items()}
        # A needless parameter costs less as rows grow, while a missed one costs the same.
        independent = min(effective_size(part.weights), len(np.unique(part.groups)))
        errors = float(np.clip(np.sqrt(250 / independent), least_errors, 1))
        method = simplest_adequate(part, trials, errors)
    auc = roc_auc(sample)
    return Selection(fit_map(sample, method, in_unit_range), losses, auc is not None and auc < 0.5)


def out_of_fold(sample: Sample, method: str, bounded: bool) -> Floats:
    """Each row's probability from a map that never saw its group."""
    folds = group_folds(sample.groups, FOLDS)
    probabilities = np.full(len(sample), 0.5)
    for fold in np.unique(folds):
        held_out = folds == fold
        if sample.weights[~held_out].any():
            inside = sample[~held_out]
            # "auto" chooses anew in each fold, or the choice would have seen these rows.
            fitted = (
                calibrate(inside, method, bounded).map
                if method == "auto"
                else fit_map(inside, method, bounded)
            )
            probabilities[held_out] = fitted(sample.scores[held_out])
    return probabilities


def simplest_adequate(sample: Sample, trials: dict[Option, Floats], errors: float = 1) -> Option:
    """The first option whose log loss is within this many standard errors of the best."""
    losses = {option: row_log_loss(sample.rescored(trial)) for option, trial in trials.items()}
    best = min(losses.values(), key=sample.mean)
    return next(
        option
        for option, loss in losses.items()
        if sample.mean(loss - best) <= errors * standard_error(sample, loss - best)
    )
