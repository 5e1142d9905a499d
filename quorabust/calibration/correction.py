"""A small correction on top of a map: few enough numbers for some hundred labels to fit."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import scipy
from pydantic import BaseModel

from quorabust.calibration.maps import Map, term_values
from quorabust.calibration.methods import in_effective_rows
from quorabust.calibration.segments import rows_by_segment
from quorabust.calibration.selection import calibrate
from quorabust.core.arrays import Floats, Sample
from quorabust.core.logistic import MARGIN, expit, logit

# What is known of a row beside its score, such as whether it repeats a training question.
Traits: TypeAlias = Mapping[str, Floats]

# Each prior is centred on changing nothing, and is given as one over its variance. The bend is
# how far the two ends of the scale may be stretched differently.
_INTERCEPT_PRIOR, _SLOPE_PRIOR, _BEND_PRIOR, _OFFSET_PRIOR = 0.1, 1.0, 4.0, 2.0
# Above zero, so that the order of scores is kept.
_LEAST_SLOPE = 0.01
_SEGMENT_ROWS, _MOST_SEGMENTS = 30, 50
# What three needless parameters gain in log likelihood, twice over: Akaike's price for them.
_LEAST_GAIN = 3.0


class Correction(BaseModel, frozen=True):
    """A beta calibration of the probability, shifted by traits and segment, and then `map`."""

    intercept: float = 0.0
    low_slope: float = 1.0
    high_slope: float = 1.0
    traits: dict[str, float] = {}
    segments: dict[str, float] = {}
    map: Map = Map(method="none")

    def __call__(self, probs: Floats, segments: Sequence[str | None], traits: Traits) -> Floats:
        low, high = _ends(probs)
        logits = self.intercept + self.low_slope * low + self.high_slope * high
        for name, weight in sorted(self.traits.items()):
            logits = logits + weight * traits[name]
        if self.segments:
            logits = logits + [self.segments.get(segment or "", 0.0) for segment in segments]
        return self.map(expit(logits))


def fit_correction(
    sample: Sample, segments: Sequence[str | None], traits: Traits
) -> Correction | None:
    """`sample` holds probabilities. None where its labels give no reason to change them."""
    shifted = _segments_to_shift(sample, segments)
    columns = np.array(
        [*_ends(sample.scores), np.ones(len(sample)), *traits.values(), *shifted.values()]
    )
    start = np.append([1.0, 1.0], np.zeros(len(columns) - 2))
    prior = np.diag(np.append([0, 0, _INTERCEPT_PRIOR], np.full(len(columns) - 3, _OFFSET_PRIOR)))
    prior[:2, :2] = _SLOPE_PRIOR / 4 + _BEND_PRIOR * np.array([[1, -1], [-1, 1]])
    weights = in_effective_rows(sample.weights)

    def loss(values: Floats) -> tuple[float, Floats]:
        # einsum, not BLAS: its sums don't depend on the number of threads, and so nor do hashes.
        logits, pull = np.einsum("i,in->n", values, columns), prior @ (values - start)
        total = (weights * (np.logaddexp(0, logits) - sample.labels * logits)).sum()
        slope = np.einsum("in,n->i", columns, weights * (expit(logits) - sample.labels))
        return float(total + (values - start) @ pull / 2), slope + pull

    bounds = [(_LEAST_SLOPE, None)] * 2 + [(None, None)] * (len(columns) - 2)
    best = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds)
    if loss(start)[0] - best.fun < _LEAST_GAIN:
        return None
    low, high, intercept, *offsets = best.x.round(6).tolist()
    found = Correction(
        intercept=intercept,
        low_slope=low,
        high_slope=high,
        traits=dict(zip(traits, offsets, strict=False)),
        segments=dict(zip(shifted, offsets[len(traits) :], strict=True)),
    )
    # A freer map goes on top only where it clearly wins in cross-validation.
    corrected = sample.rescored(found(sample.scores, segments, traits))
    return found.model_copy(update={"map": calibrate(corrected, bounded=True, least_errors=1).map})


def odds_trait(share: Floats) -> Floats:
    """A share between 0 and 1, on the scale on which a correction adds things up."""
    return logit(share, 0.01)


def _ends(probs: Floats) -> tuple[Floats, Floats]:
    inside = np.clip(probs, MARGIN, 1 - MARGIN)
    return term_values("log_p", inside, True), term_values("minus_log_q", inside, True)


def _segments_to_shift(sample: Sample, segments: Sequence[str | None]) -> dict[str, Floats]:
    sizes = {
        name: (np.count_nonzero(sample.weights[rows]), rows)
        for name, rows in sorted(rows_by_segment(segments).items())
    }
    largest = sorted(sizes, key=lambda name: -sizes[name][0])[:_MOST_SEGMENTS]
    return {
        name: np.bincount(sizes[name][1], minlength=len(sample)).astype(np.float64)
        for name in largest
        if _SEGMENT_ROWS <= sizes[name][0] < np.count_nonzero(sample.weights)
    }
