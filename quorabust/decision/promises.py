"""Thresholds that come with a promise about new data, such as "precision of at least 0.9".

Cuts are tested in an order that is fixed before any label is seen, each with an exact binomial
bound, and testing stops at the first failure. So the whole search errs no more often than one
test does. Rows of one group count as if they were all right or wrong together.

The promise holds for rows drawn like these, by a scorer that was neither fitted nor picked on
them. Unequal weights make it more cautious: see `independent_rows`.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from quorabust.core.arrays import Floats, Sample, effective_size, run_starts, totals
from quorabust.metrics.rates import independent_rows, lower_bound

_STEP = 1.05


@dataclass(frozen=True)
class NoThreshold:
    """`more_labels` is rough, and None where more of them wouldn't help."""

    goal: str
    more_labels: int | None

    def __str__(self) -> str:
        advice = (
            "No cut comes near it on these rows, so it takes a better scorer, not more labels."
            if self.more_labels is None
            else f"It would take roughly {self.more_labels:,} more labelled rows like these."
        )
        return f"No threshold can promise {self.goal}. {advice}"


def describe(metric: str, target: float, confidence: float) -> str:
    return f"{metric} of at least {target:.4g} with {100 * confidence:.4g}% confidence"


def precision_cut(sample: Sample, target: float, confidence: float) -> float | NoThreshold:
    """The lowest cut whose precision can be promised."""
    ranked = sample[np.argsort(-sample.scores, kind="stable")]
    ranked = ranked[ranked.weights > 0]
    marked = ranked.weights.cumsum()
    # The order of the tests may depend on weights and groups, but not on labels.
    independent = independent_rows(ranked, np.ones(len(ranked), dtype=bool))
    counted = independent_rows(ranked, ~ranked.labels)
    precision = (ranked.weights * ranked.labels).cumsum() / marked
    ends = np.flatnonzero(np.append(ranked.scores[1:] != ranked.scores[:-1], True))
    # Start where a few early errors can't end the search, unless rows are too few for that.
    roomy = _rows_needed((1 + target) / 2, target, confidence)
    first = max(_rows_needed(1, target, confidence), min(roomy, independent[-1] / 10))
    steps = np.floor(np.log(np.maximum.accumulate(independent[ends]) / first) / np.log(_STEP))
    cuts = ends[(steps >= 0) & (run_starts(steps) | (ends == ends[-1]))]
    passes = lower_bound(precision[cuts], counted[cuts], confidence) >= target
    if passed := int(np.logical_and.accumulate(passes).sum()):
        return float(ranked.scores[cuts[passed - 1]])
    # A handful of lucky top rows says little, so the forecast uses a softened precision.
    softened = (precision * independent + 0.5) / (independent + 1)
    hopeful = ends[softened[ends] > target]
    more = None
    if len(hopeful):
        growth = (_rows_needed(softened[hopeful], target, confidence) / independent[hopeful]).min()
        more = _roughly(len(sample) * max(growth - 1, 0.25))
    return NoThreshold(describe("precision", target, confidence), more)


def recall_cut(sample: Sample, target: float, confidence: float) -> float | NoThreshold:
    """The highest cut whose recall can be promised. Recall is one minus the false-negative rate."""
    positives = sample[sample.labels & (sample.weights > 0)]
    positives = positives[positives.scores.argsort()]
    independent = effective_size(totals(positives.groups, positives.weights))
    if independent:
        starts = np.flatnonzero(run_starts(positives.scores))
        missed = (positives.weights.cumsum() - positives.weights)[starts] / positives.weights.sum()
        starts, missed = starts[missed <= 1 - target], missed[missed <= 1 - target]
        # A missed row may be as heavy as any, so each counts as if it were.
        counted = min(independent, positives.weights.sum() / positives.weights.max())
        passes = lower_bound(1 - missed, np.full(len(missed), counted), confidence) >= target
        if passes.any():
            return float(positives.scores[starts[passes][-1]])
    growth = float(_rows_needed(1, target, confidence)) / max(independent, 0.5)
    return NoThreshold(describe("recall", target, confidence), _roughly(len(sample) * (growth - 1)))


def _rows_needed(observed: Floats | float, target: float, confidence: float) -> Floats:
    """About how many independent rows at this observed rate prove the target."""
    flawless = math.ceil(math.log(1 - confidence) / math.log(target))
    z = NormalDist().inv_cdf(confidence)
    return np.maximum(flawless, z**2 * target * (1 - target) / np.square(observed - target))


def _roughly(count: float) -> int:
    count = max(count, 10)
    unit = int(10 ** (int(math.log10(count)) - 1))
    return math.ceil(count / unit) * unit
