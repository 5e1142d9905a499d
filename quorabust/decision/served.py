"""A version's decision policy: which rows choose it, and its cuts as served probabilities."""

from dataclasses import dataclass, replace

import numpy as np

from quorabust.calibration.bound import Calibration, ScoredRows, out_of_fold
from quorabust.core.arrays import Sample, group_folds
from quorabust.core.digests import Digest
from quorabust.core.settings import DecisionSettings
from quorabust.decision.policy import ChoosingRole, DecisionPolicy, Thresholds, choose_thresholds
from quorabust.decision.sweep import objective_values, sweep

_JACKKNIFE_BLOCKS = 40
# The best cut was picked on these very rows, so it has to win by more than the usual margin.
_STANDARD_ERRORS = 2.5


@dataclass(frozen=True)
class ThresholdChoice:
    """What a threshold is chosen for, and on which rows. `standing` is the one in service."""

    goal: DecisionSettings
    role: ChoosingRole
    role_hash: Digest
    standing: float | None = None

    def policy(self, cuts: Thresholds) -> DecisionPolicy:
        return DecisionPolicy(goal=self.goal, cuts=cuts, role=self.role, role_hash=self.role_hash)

    def labels_for(self, sample: Sample) -> Sample:
        """Traffic has few labels, which the map has smoothed: a row is true by its probability."""
        if self.role != "traffic":
            return sample
        scores, weights = sample.scores, sample.weights
        return Sample(
            np.tile(scores, 2),
            np.repeat([True, False], len(sample)),
            np.concatenate([weights * scores, weights * (1 - scores)]),
            np.tile(sample.groups, 2),
        )


def choose_policy(
    choice: ThresholdChoice, sample: Sample, labelled: ScoredRows | None, calibration: Calibration
) -> DecisionPolicy:
    """`sample` holds the choosing rows' probabilities; `labelled`, the calibration role."""
    goal = choice.goal
    if not goal.promises:
        cuts = choose_thresholds(choice.labels_for(sample), goal)
        return choice.policy(_unless_no_better(cuts, choice, sample))
    if choice.role == "traffic":
        cuts = choose_thresholds(sample, goal)
    else:
        # Tuning picked the scorer, so it flatters it.
        assert labelled
        choice = replace(choice, role="calibration", role_hash=labelled.role_hash)
        cuts = _promised(goal, labelled, calibration)
    return choice.policy(cuts.model_copy(update={"threshold": 1.0}) if cuts.unmet else cuts)


def _unless_no_better(cuts: Thresholds, choice: ThresholdChoice, sample: Sample) -> Thresholds:
    """An objective is flat near its best, where a new cut would follow nothing but noise."""
    goal, threshold = choice.goal, cuts.threshold
    if goal.objective == "none" or goal.review_cost:
        return cuts

    def values(rows: Sample, *thresholds: float) -> np.ndarray:
        return objective_values(sweep(rows, thresholds)[1], goal)

    if (standing := choice.standing) is not None:
        sign = -1 if goal.objective == "expected_cost" else 1
        blocks = group_folds(sample.groups, _JACKKNIFE_BLOCKS)
        parts = [sample[blocks != block] for block in np.unique(blocks) if blocks.any()]
        gain, *gains = (
            sign * np.diff(values(rows, standing, threshold)) for rows in (sample, *parts)
        )
        if gains and gain <= _STANDARD_ERRORS * np.sqrt((len(gains) - 1) * np.var(gains)):
            threshold = standing
    return Thresholds(threshold=threshold, value=values(sample, threshold).item())


def _promised(goal: DecisionSettings, labelled: ScoredRows, calibration: Calibration) -> Thresholds:
    """The map has seen these labels, so the promise rests on scores that haven't."""
    raw = labelled.sample
    if calibration.follows_the_score:
        cuts = choose_thresholds(raw, goal)
        high, low = calibration.map([cuts.threshold, cuts.review_from or 0]).tolist()
        # A flat map would give one probability to scores on both sides of the cut.
        if cuts.unmet or np.array_equal(
            calibration.map(raw.scores) >= high, raw.scores >= cuts.threshold
        ):
            review_from = low if cuts.review_from is not None and low < high else None
            return cuts.model_copy(update={"threshold": high, "review_from": review_from})
    return choose_thresholds(out_of_fold(labelled, calibration.requested), goal)
