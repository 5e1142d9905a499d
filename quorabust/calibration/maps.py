"""Monotone maps from score to probability. Each is plain data, and serialises as JSON."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from quorabust.core.arrays import Floats
from quorabust.core.logistic import MARGIN, expit, logit

Term = Literal["score", "logit", "log_p", "minus_log_q"]


def term_values(term: Term, scores: Floats, bounded: bool) -> Floats:
    """A rising function of the score. An unbounded score is its own logit."""
    if term == "score":
        return scores
    logits = logit(scores) if bounded else scores
    if term == "logit":
        return logits
    return -np.logaddexp(0, -logits) if term == "log_p" else np.logaddexp(0, logits)


class Curve(BaseModel, frozen=True):
    """The sigmoid of a weighted sum of terms. No slope is negative, so order is kept."""

    bounded: bool
    intercept: float
    slopes: dict[Term, float]

    def __call__(self, scores: Floats) -> Floats:
        logits = np.full(len(scores), self.intercept)
        for term, slope in sorted(self.slopes.items()):
            logits += slope * term_values(term, scores, self.bounded)
        return expit(logits)


class Knots(BaseModel, frozen=True):
    """Straight lines between points, and the end values beyond them."""

    scores: list[float]
    probabilities: list[float]

    def __call__(self, scores: Floats) -> Floats:
        xs, ys = np.array(self.scores), np.array(self.probabilities)
        if len(xs) == 1:
            return np.full(len(scores), ys[0])
        inside = np.clip(scores, xs[0], xs[-1])
        left = np.minimum(xs.searchsorted(inside, "right") - 1, len(xs) - 2)
        # By position, not slope as np.interp does: knots 2e-318 apart have an infinite slope.
        along = (inside - xs[left]) / (xs[left + 1] - xs[left])
        values: Floats = ys[left] + along * (ys[left + 1] - ys[left])
        return values


class Map(BaseModel, frozen=True):
    """A curve, knots, a blend of both, or neither: the identity."""

    method: str
    curve: Curve | None = None
    knots: Knots | None = None
    curve_share: float = 1.0

    def __call__(self, scores: ArrayLike) -> Floats:
        return np.clip(self.unclipped(scores), MARGIN, 1 - MARGIN)

    def unclipped(self, scores: ArrayLike) -> Floats:
        values = np.asarray(scores, dtype=np.float64)
        if self.curve and self.knots:
            share = self.curve_share
            return share * self.curve(values) + (1 - share) * self.knots(values)
        part = self.curve or self.knots
        return part(values) if part else values
