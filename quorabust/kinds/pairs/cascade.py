"""Lexical, then embedding, then cross-encoder: a pair goes on only while its answer is in doubt."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from pydantic import BaseModel

from quorabust.core.arrays import Bools, Floats, Sample
from quorabust.core.logistic import logit
from quorabust.data.tables import scored
from quorabust.kinds.artifacts import part_of, within
from quorabust.kinds.blend import Blend
from quorabust.kinds.pairs.cross_encoder import CrossEncoder, both_logits
from quorabust.kinds.pairs.lexical import Lexical
from quorabust.kinds.scorer import Explanation, TrainingData
from quorabust.metrics.auc import roc_auc

_STAGES = ("lexical", "embedding", "cross_encoder")
_LOWS = (0, 0.01, 0.02, 0.04, 0.06, 0.09, 0.13, 0.2, 0.3, 0.5)
_HIGHS = (0.5, 0.6, 0.7, 0.8, 0.87, 0.93, 1)
_ROWS_TO_CHOOSE_ON = 20_000


class Band(BaseModel, frozen=True):
    """A cheap stage's calibration, and the band of probabilities in which a pair goes on."""

    platt: Blend
    low: float
    high: float

    def holds(self, probabilities: Floats) -> Bools:
        return (self.low <= probabilities) & (probabilities < self.high)


@dataclass(frozen=True)
class Cascade:
    lexical: Lexical
    stack: CrossEncoder
    first: Band
    second: Band

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        lexical, stack = data.parts["lexical"], data.parts["cross-encoder"]
        assert isinstance(lexical, Lexical) and isinstance(stack, CrossEncoder)
        rows = data.tuning.sort("row").head(_ROWS_TO_CHOOSE_ON)
        middle = stack.embedding.score(rows)
        cheap = [logit(scores)[:, None] for scores in (lexical.score(rows), middle)]
        maps = [Blend.fit([_STAGES[k]], logits, rows) for k, logits in enumerate(cheap)]
        first, second = _cheapest(
            scored(rows, stack.blend(both_logits(stack.network, rows, middle))),
            [(platt, platt(logits)) for platt, logits in zip(maps, cheap, strict=True)],
            data.settings.cascade.max_auc_loss,
        )
        return cls(lexical, stack, first, second)

    def score(self, rows: pl.DataFrame) -> Floats:
        return self._run(rows)[0]

    def explain(self, rows: pl.DataFrame) -> list[Explanation]:
        """Only the last stage that a pair reached counts toward its score."""
        scores, stages = self._run(rows)
        return [
            Explanation({"stages": stage + 1}, {_STAGES[stage]: value}, 0.0)
            for value, stage in zip(logit(scores).tolist(), stages.tolist(), strict=True)
        ]

    def _run(self, rows: pl.DataFrame) -> tuple[Floats, np.ndarray]:
        stack, stages = self.stack, np.zeros(len(rows), dtype=np.int64)
        scores = self.first.platt(logit(self.lexical.score(rows))[:, None])
        if len(on := np.flatnonzero(self.first.holds(scores))):
            middle = stack.embedding.score(rows[on])
            scores[on], stages[on] = self.second.platt(logit(middle)[:, None]), 1
            doubtful = self.second.holds(scores[on])
            on = on[doubtful]
            scores[on] = stack.blend(both_logits(stack.network, rows[on], middle[doubtful]))
            stages[on] = 2
        return scores, stages

    def to_files(self) -> dict[str, bytes]:
        return {
            **within("lexical", self.lexical.to_files()),
            **within("stack", self.stack.to_files()),
            "first.json": self.first.model_dump_json().encode(),
            "second.json": self.second.model_dump_json().encode(),
        }

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        return cls(
            Lexical.from_files(part_of(files, "lexical")),
            CrossEncoder.from_files(part_of(files, "stack")),
            Band.model_validate_json(files["first.json"]),
            Band.model_validate_json(files["second.json"]),
        )


def _cheapest(full: Sample, stages: list[tuple[Blend, Floats]], loss: float) -> tuple[Band, Band]:
    """The bands that send the fewest pairs on, for at most this much ROC-AUC.

    Both costly stages read the same tokens, so a pass through either counts the same.
    """
    least = (roc_auc(full) or 0) - loss
    options = [
        [
            (band := Band(platt=platt, low=low, high=high), band.holds(probabilities))
            for low, high in itertools.product(_LOWS, _HIGHS)
        ]
        for platt, probabilities in stages
    ]
    by_cost = sorted(
        itertools.product(*options),
        key=lambda both: np.count_nonzero(both[0][1]) + np.count_nonzero(both[0][1] & both[1][1]),
    )
    for (first, goes_on), (second, goes_further) in by_cost:
        scores = np.where(goes_on, np.where(goes_further, full.scores, stages[1][1]), stages[0][1])
        if (roc_auc(full.rescored(scores)) or 0) >= least:
            return first, second
    return by_cost[-1][0][0], by_cost[-1][1][0]
