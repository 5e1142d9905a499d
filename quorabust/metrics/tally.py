"""The one sort behind ranking metrics, threshold sweeps and isotonic regression."""

from dataclasses import dataclass

import numpy as np

from quorabust.core.arrays import Floats, Sample, run_starts

_BIT = np.uint64(1)


@dataclass(frozen=True)
class Tally:
    """The distinct scores in rising order, with the weight of each class at each."""

    scores: Floats
    positive: Floats
    negative: Floats


def tally(sample: Sample) -> Tally:
    scores, positive, negative = _in_order(sample)
    first = run_starts(scores)
    if first.all():
        return Tally(scores, positive, negative)
    starts = np.flatnonzero(first)
    return Tally(
        scores[starts], np.add.reduceat(positive, starts), np.add.reduceat(negative, starts)
    )


def _in_order(sample: Sample) -> tuple[Floats, Floats, Floats]:
    if sample.is_unweighted and sample.scores.min() >= 0:
        # Such floats sort as their bits do, and the unused sign bit makes room for the label.
        # Sorting values is several times quicker than sorting indices and then gathering.
        packed = sample.scores.view(np.uint64) << _BIT
        packed |= sample.labels
        packed.sort()
        positive = (packed & _BIT).astype(np.float64)
        packed >>= _BIT
        return packed.view(np.float64), positive, 1 - positive
    order = sample.scores.argsort()
    weights = sample.weights[order]
    positive = weights * sample.labels[order]
    return sample.scores[order], positive, weights - positive
