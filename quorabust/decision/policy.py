"""A decision policy: a goal, and the one or two thresholds that it chose."""

from typing import Literal

import numpy as np
from pydantic import BaseModel

from quorabust.core.arrays import Bools, Floats, Sample
from quorabust.core.settings import DecisionSettings
from quorabust.decision.promises import NoThreshold, describe, precision_cut, recall_cut
from quorabust.decision.sweep import best_cut, sweep

ChoosingRole = Literal["tuning", "calibration", "traffic"]


class Thresholds(BaseModel, frozen=True):
    """Positive from `threshold` up. From `review_from` up to there, a person decides.

    `value` is the objective on the rows that chose it. `promise` is what holds on new rows;
    `unmet` says why no threshold qualifies. `floor` is a kind's second cut, and `note` says what
    that means.
    """

    threshold: float
    review_from: float | None = None
    value: float | None = None
    promise: str | None = None
    unmet: str | None = None
    floor: float | None = None
    note: str | None = None

    def moved_to(self, threshold: float) -> "Thresholds":
        """A caller's own threshold has no review band below it."""
        if threshold == self.threshold:
            return self
        return Thresholds(threshold=threshold, floor=self.floor)

    def for_review(self, scores: Floats) -> Bools | None:
        if self.review_from is None:
            return None
        return (scores >= self.review_from) & (scores < self.threshold)


class DecisionPolicy(BaseModel, frozen=True):
    """`role` names the rows that chose the cuts, which are probabilities.

    A kind may have a `rule` of its own in place of the goal's, and list the `options` it saw.
    """

    format: Literal[1, 2] = 2
    goal: DecisionSettings
    cuts: Thresholds
    role: ChoosingRole
    role_hash: str
    rule: str | None = None
    options: list[dict[str, float | None]] = []

    @property
    def threshold(self) -> float:
        return self.cuts.threshold


def choose_thresholds(sample: Sample, goal: DecisionSettings) -> Thresholds:
    if goal.promises:
        return _promised(sample, goal)
    if goal.objective == "none":
        return Thresholds(threshold=0.5)
    if goal.review_cost is not None:
        return _cheapest_with_review(sample, goal, goal.review_cost)
    cut = best_cut(sample, goal)
    return Thresholds(threshold=cut.threshold, value=cut.value)


def _promised(sample: Sample, goal: DecisionSettings) -> Thresholds:
    """With both promises, what is marked has the precision, and marked or reviewed, the recall."""
    # Two promises share the risk, so that both hold at once with the stated confidence.
    confidence = 1 - (1 - goal.confidence) / len(goal.promises)
    finders = {"precision": precision_cut, "recall": recall_cut}
    found = [finders[name](sample, target, confidence) for name, target in goal.promises.items()]
    cuts = [cut for cut in found if not isinstance(cut, NoThreshold)]
    if len(cuts) < len(found):
        unmet = " ".join(str(cut) for cut in found if isinstance(cut, NoThreshold))
        return Thresholds(threshold=sweep(sample)[0][-1], unmet=unmet)
    promise = " and ".join(describe(*each, goal.confidence) for each in goal.promises.items())
    review_from = cuts[-1] if cuts[-1] < cuts[0] else None
    if review_from is not None:
        promise += ", counting reviewed rows as found"
    return Thresholds(threshold=cuts[0], review_from=review_from, promise=promise)


def _cheapest_with_review(sample: Sample, goal: DecisionSettings, review: float) -> Thresholds:
    """The cost splits into a part for each threshold, so one pass finds the best ordered pair."""
    cuts, confusion = sweep(sample)
    marked = confusion.tp + confusion.fp
    below = goal.false_negative_cost * confusion.fn + review * marked
    above = goal.false_positive_cost * confusion.fp - review * marked
    costs = np.minimum.accumulate(below) + above
    high = int(costs.argmin())
    low = high - int(below[high::-1].argmin())
    return Thresholds(
        threshold=cuts[high],
        review_from=cuts[low] if low < high else None,
        value=costs[high] / marked[0],
    )
