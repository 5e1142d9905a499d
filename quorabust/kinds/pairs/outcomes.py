"""A pair is a duplicate, or it isn't."""

from dataclasses import dataclass

from quorabust.kinds.outcomes import Outcomes
from quorabust.serving.answer import Answer


@dataclass(frozen=True, kw_only=True)
class PairAnswer(Answer):
    """`needs_review` is None unless there is a three-way policy, and its threshold is used."""

    is_duplicate: list[bool]
    needs_review: list[bool] | None


class PairOutcomes(Outcomes):
    decision = "is_duplicate"
    answer_class = PairAnswer
