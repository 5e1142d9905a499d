"""The one sort behind ranking metrics, threshold sweeps and isotonic regression."""

from dataclasses import dataclass

import numpy as np

from quorabust.arrays import Floats, Sample, run_starts


@dataclass(frozen=True)
class Tally:
    """The distinct scores in rising order, with the weight of each class at each."""

    scores: Floats
    positive: Floats
    negative: Floats


def tally(sample: Sample) -> Tally:
    order = sample.scores.argsort()
    scores, weights = sample.scores[order], sample.weights[order]
    positive = weights * sample.labels[order]
    negative = weights - positive
    first = run_starts(scores)
    if first.all():
        return Tally(scores, positive, negative)
    starts = np.flatnonzero(first)
    return Tally(
        scores[starts], np.add.reduceat(positive, starts), np.add.reduceat(negative, starts)
    )
