"""Threshold selection in one call, for use outside the flows."""

from numpy.typing import ArrayLike

from quorabust.core.arrays import Sample
from quorabust.core.settings import DecisionSettings, Objective, checked
from quorabust.decision.sweep import best_cut
from quorabust.metrics.confusion import Confusion


def select_decision_threshold(
    y: ArrayLike,
    p: ArrayLike,
    thresholds: ArrayLike | None = None,
    optimize_for: Objective = "f1",
    false_positive_cost: float = 1.0,
    false_negative_cost: float = 1.0,
    *,
    beta: float = 1.0,
    sample_weight: ArrayLike | None = None,
) -> dict[str, float]:
    """The best of the given thresholds, or of all thresholds, with its metrics on these rows."""
    sample = Sample.of(p, y, sample_weight)
    costs = {"false_positive_cost": false_positive_cost, "false_negative_cost": false_negative_cost}
    # Under any other objective the costs are only reported.
    used = costs if optimize_for == "expected_cost" else {}
    goal = checked(DecisionSettings, {"objective": optimize_for, "beta": beta, **used})
    cut = best_cut(sample, goal, thresholds)
    confusion = Confusion.at(sample, cut.threshold)
    return {
        "threshold": cut.threshold,
        "expected_cost": confusion.cost(false_positive_cost, false_negative_cost).item(),
        "precision": confusion.precision().item(),
        "recall": confusion.recall().item(),
        "f1": confusion.fbeta().item(),
        "accuracy": confusion.accuracy().item(),
        optimize_for: cut.value,
    }
