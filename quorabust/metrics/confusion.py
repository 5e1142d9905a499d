"""Decisions against labels, at one cut or at many."""

from dataclasses import dataclass

import numpy as np

from quorabust.core.arrays import Floats, Sample


@dataclass(frozen=True)
class Confusion:
    """The weight marked positive at each cut, by class. Undefined ratios are 0."""

    tp: Floats
    fp: Floats
    positive: float
    negative: float

    @classmethod
    def at(cls, sample: Sample, threshold: float) -> "Confusion":
        positive = sample.weights * sample.labels
        negative = sample.weights - positive
        marked = sample.scores >= threshold
        return cls(
            (positive * marked).sum(keepdims=True),
            (negative * marked).sum(keepdims=True),
            float(positive.sum()),
            float(negative.sum()),
        )

    def take(self, cuts: np.ndarray) -> "Confusion":
        return Confusion(self.tp[cuts], self.fp[cuts], self.positive, self.negative)

    @property
    def fn(self) -> Floats:
        return self.positive - self.tp

    @property
    def tn(self) -> Floats:
        return self.negative - self.fp

    def precision(self) -> Floats:
        return _ratio(self.tp, self.tp + self.fp)

    def recall(self) -> Floats:
        return _ratio(self.tp, self.positive)

    def fbeta(self, beta: float = 1.0) -> Floats:
        return _ratio((1 + beta**2) * self.tp, self.tp + self.fp + beta**2 * self.positive)

    def accuracy(self) -> Floats:
        return (self.tp + self.tn) / (self.positive + self.negative)

    def balanced_accuracy(self) -> Floats:
        return (self.recall() + _ratio(self.tn, self.negative)) / 2

    def mcc(self) -> Floats:
        margins = (self.tp + self.fp) * (self.tn + self.fn) * self.positive * self.negative
        agreement = self.tp * self.negative - self.fp * self.positive
        return _ratio(agreement, np.sqrt(np.maximum(margins, 0)))

    def cost(self, false_positive: float, false_negative: float) -> Floats:
        errors = false_positive * self.fp + false_negative * self.fn
        return errors / (self.positive + self.negative)


def _ratio(top: Floats, bottom: Floats | float) -> Floats:
    ratio: Floats = np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)
    return ratio
