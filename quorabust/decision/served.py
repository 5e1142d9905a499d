"""A version's decision policy: which role chooses it, and its cuts as served probabilities."""

import numpy as np

from quorabust.arrays import Sample
from quorabust.calibration.bound import Calibration, Evidence
from quorabust.decision.policy import DecisionPolicy, Thresholds, choose_thresholds
from quorabust.digests import Digest
from quorabust.settings import DecisionSettings


def choose_policy(
    goal: DecisionSettings,
    tuning: Sample,
    tuning_hash: Digest,
    evidence: Evidence,
    calibration: Calibration,
) -> DecisionPolicy:
    """`tuning` holds probabilities; `evidence`, the calibration role's raw scores."""
    if not goal.promises:
        cuts = choose_thresholds(tuning, goal)
        return DecisionPolicy(goal=goal, cuts=cuts, role="tuning", role_hash=tuning_hash)
    # Tuning picked the scorer, so it flatters it. And the map has seen the calibration labels,
    # so the promise rests on the raw scores, which haven't.
    raw = evidence.sample
    if calibration.segments or calibration.queries:
        parts = "segments" if calibration.segments else "queries"
        cuts = choose_thresholds(calibration.on(evidence), goal).voided(
            f"{parts} have maps of their own"
        )
    else:
        cuts = _as_probabilities(choose_thresholds(raw, goal), raw, calibration)
    if cuts.unmet:
        cuts = cuts.model_copy(update={"threshold": 1.0})
    return DecisionPolicy(goal=goal, cuts=cuts, role="calibration", role_hash=evidence.role_hash)


def _as_probabilities(cuts: Thresholds, raw: Sample, calibration: Calibration) -> Thresholds:
    high, low = calibration.map([cuts.threshold, cuts.review_from or 0]).tolist()
    review_from = low if cuts.review_from is not None and low < high else None
    served = cuts.model_copy(update={"threshold": high, "review_from": review_from})
    if np.array_equal(calibration.map(raw.scores) >= high, raw.scores >= cuts.threshold):
        return served
    return served.voided("the map gives one probability to scores on both sides of the cut")
