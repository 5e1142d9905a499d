"""The control: five lexical features under stock XGBoost. It is the bar, and is never tuned."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from quorabust.core.arrays import Floats
from quorabust.core.chunks import chunks, in_parallel
from quorabust.kinds.pairs.five_features import PairFeatureBuilder
from quorabust.kinds.pairs.overlap import both_sides
from quorabust.kinds.scorer import Explanation, TrainingData
from quorabust.kinds.trees import Trees

# Five columns give a second thread nothing to do, and other candidates train at the same time.
_TREES = {"max_depth": 6, "eta": 0.1, "subsample": 0.9, "colsample_bytree": 0.9, "nthread": 1}
_ROUNDS = 200


@dataclass(frozen=True)
class Control:
    builder: PairFeatureBuilder
    trees: Trees

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        train, tuning, seed = data.train, data.tuning, data.settings.seed
        builder = PairFeatureBuilder().fit(both_sides(train))
        fitting, stopping = (
            (builder.transform_pairs(rows["question1"], rows["question2"]), rows)
            for rows in (train, tuning)
        )
        return cls(builder, Trees.fit(fitting, stopping, {**_TREES, "seed": seed}, _ROUNDS))

    def score(self, rows: pl.DataFrame) -> Floats:
        return np.concatenate(
            in_parallel(lambda part: self.trees.score(self.builder.features(part)), chunks(rows))
        )

    def explain(self, rows: pl.DataFrame) -> list[Explanation]:
        return self.trees.explain(self.builder.features(rows), self.builder.feature_names())

    def to_files(self) -> dict[str, bytes]:
        return {**self.builder.to_files(), "trees.ubj": self.trees.to_bytes()}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        return cls(PairFeatureBuilder.from_files(files), Trees.from_bytes(files["trees.ubj"]))
