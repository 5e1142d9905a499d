"""A correction per declared segment, on top of the global map and shrunk toward it."""

import numpy as np

from quorabust.arrays import Array, Bools, Floats, Ints, Sample, totals
from quorabust.calibration.logistic import MARGIN, expit, logit
from quorabust.calibration.methods import in_effective_rows
from quorabust.calibration.selection import out_of_fold, simplest_adequate

# A segment's slope and shift, applied to the logit of the global probability.
Corrections = dict[str, tuple[float, float]]
# Precisions of the prior that pulls a segment toward the global map, strongest first.
_PULLS = (100.0, 10.0, 1.0)
_MIN_SLOPE = 0.05


def correct(probabilities: Floats, segments: list[str | None], by_segment: Corrections) -> Floats:
    """Rows of an unseen segment, or of none, keep the global probability."""
    known = np.array([segment in by_segment for segment in segments], dtype=bool)
    lines = np.array([by_segment[s] for s in segments if s in by_segment]).reshape(-1, 2)
    corrected = probabilities.copy()
    corrected[known] = _apply(logit(probabilities[known]), lines[:, 0], lines[:, 1])
    return corrected


def fit_corrections(sample: Sample, segments: list[str | None]) -> Corrections:
    """`sample` holds global probabilities. Empty unless cross-validation shows a gain."""
    names = sorted({segment for segment in segments if segment is not None})
    if not names:
        return {}
    number = {name: k for k, name in enumerate(names, start=1)}
    codes = np.array([number[segment] if segment else 0 for segment in segments])
    logits = logit(sample.scores)

    def predictions(pull: float) -> Floats:
        def predict(fit: Bools, rest: Bools) -> Floats:
            slopes, shifts = _fit(sample[fit], codes[fit], len(names) + 1, pull)
            return _apply(logits[rest], slopes[codes[rest]], shifts[codes[rest]])

        return out_of_fold(sample, predict)

    trials: dict[float | None, Floats] = {None: sample.scores}
    trials.update({pull: predictions(pull) for pull in _PULLS})
    pull = simplest_adequate(sample, trials)
    if pull is None:
        return {}
    slopes, shifts = _fit(sample, codes, len(names) + 1, pull)
    return {name: (float(slopes[k]), float(shifts[k])) for name, k in number.items()}


def _apply(logits: Floats, slopes: Array, shifts: Array) -> Floats:
    return np.clip(expit(slopes * logits + shifts), MARGIN, 1 - MARGIN)


def _fit(sample: Sample, codes: Ints, count: int, pull: float) -> tuple[Floats, Floats]:
    """Newton's method for all segments at once. Code 0, no segment, stays at the global map."""
    x, weights = logit(sample.scores), in_effective_rows(sample.weights) * (codes > 0)
    slopes, shifts = np.ones(count), np.zeros(count)
    for _ in range(50):
        fitted = expit(slopes[codes] * x + shifts[codes])
        error, variance = weights * (fitted - sample.labels), weights * fitted * (1 - fitted)
        slope_gradient = totals(codes, error * x, count) + pull * (slopes - 1)
        shift_gradient = totals(codes, error, count) + pull * shifts
        xx = totals(codes, variance * x * x, count) + pull
        x1 = totals(codes, variance * x, count)
        ones = totals(codes, variance, count) + pull
        slope_step = (ones * slope_gradient - x1 * shift_gradient) / (xx * ones - x1 * x1)
        # Short steps can't overshoot, and a positive slope keeps the order inside a segment.
        slope_step = np.minimum(np.clip(slope_step, -0.3, 0.3), slopes - _MIN_SLOPE)
        shift_step = np.clip((shift_gradient - x1 * slope_step) / ones, -1, 1)
        slopes, shifts = slopes - slope_step, shifts - shift_step
        if max(np.abs(slope_step).max(), np.abs(shift_step).max()) < 1e-8:
            break
    return slopes, shifts
