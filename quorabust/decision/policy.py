"""A decision policy: an objective, and the threshold that it chose."""

from typing import Literal

from pydantic import BaseModel

from quorabust.arrays import Sample
from quorabust.decision.sweep import best_cut
from quorabust.digests import Digest
from quorabust.settings import DecisionSettings


class DecisionPolicy(BaseModel, frozen=True):
    format: Literal[1] = 1
    goal: DecisionSettings
    threshold: float
    value: float
    role_hash: Digest


def choose_policy(tuning: Sample, role_hash: Digest, goal: DecisionSettings) -> DecisionPolicy:
    cut = best_cut(tuning, goal)
    return DecisionPolicy(goal=goal, threshold=cut.threshold, value=cut.value, role_hash=role_hash)
