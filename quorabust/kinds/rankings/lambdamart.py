"""XGBoost's LambdaMART. Its score is squeezed into 0 to 1, which doesn't make it a probability."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from quorabust.core.arrays import Floats
from quorabust.core.digests import canonical_json
from quorabust.core.logistic import expit
from quorabust.data.features import feature_matrix, feature_names
from quorabust.kinds.scorer import Explanation, TrainingData
from quorabust.kinds.trees import Trees
from quorabust.metrics.ranking import HIGHEST_GRADE


@dataclass(frozen=True)
class Control:
    """Stock settings. It is the bar, and is never tuned."""

    names: list[str]
    trees: Trees

    rounds: ClassVar[int] = 100

    @classmethod
    def parameters(cls, queries: int) -> dict[str, Any]:
        return {}

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        import xgboost

        rows, names = (
            data.train.sort("query_id", maintain_order=True),
            feature_names(data.train),
        )
        query = rows["query_id"].rle_id().to_numpy()
        grades = np.ceil(rows["grade"].to_numpy()).clip(0, HIGHEST_GRADE)
        matrix = xgboost.QuantileDMatrix(_matrix(rows, names), grades, qid=query)
        parameters = {"objective": "rank:ndcg", "seed": data.settings.seed}
        booster = xgboost.train(parameters | cls.parameters(query[-1] + 1), matrix, cls.rounds)
        return cls(list(names), Trees.for_scoring(booster))

    def score(self, rows: pl.DataFrame) -> Floats:
        return expit(self.trees.score(_matrix(rows, self.names)))

    def explain(self, rows: pl.DataFrame) -> list[Explanation]:
        return self.trees.explain(_matrix(rows, self.names), self.names)

    def to_files(self) -> dict[str, bytes]:
        return {"names.json": canonical_json(self.names), "trees.ubj": self.trees.to_bytes()}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        return cls(json.loads(files["names.json"]), Trees.from_bytes(files["trees.ubj"]))


class LambdaMart(Control):
    """Trees as deep as the number of queries can bear.

    Nothing stops it early: NDCG on a few dozen tuning queries is too noisy to say when.
    """

    rounds = 200

    @classmethod
    def parameters(cls, queries: int) -> dict[str, Any]:
        return {
            "max_depth": int(np.clip(np.log2(queries) - 6, 3, 8)),
            "eta": float(np.clip(queries / 50_000, 0.03, 0.15)),
            "subsample": 0.7,
            "colsample_bytree": 0.6,
            "lambdarank_pair_method": "mean",
            "lambdarank_num_pair_per_sample": 2,
        }


def _matrix(rows: pl.DataFrame, names: Sequence[str]) -> Floats:
    """XGBoost works in single precision, and refuses what would be infinite there."""
    return feature_matrix(rows, names).clip(-1e37, 1e37)
