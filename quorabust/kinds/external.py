"""The user's own model, known by its scores and its declared version."""

from collections.abc import Mapping
from typing import Self

import polars as pl
from pydantic import BaseModel

from quorabust.calibration.methods import are_probabilities
from quorabust.core.arrays import Floats
from quorabust.core.logistic import logit
from quorabust.data.features import feature_matrix, feature_names
from quorabust.kinds.blend import Blend
from quorabust.kinds.scorer import Explanation, TrainingData


class External(BaseModel, frozen=True):
    """One column of probabilities is passed on as it is. Anything else is blended first."""

    blend: Blend
    as_given: bool

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        names = feature_names(data.train)
        values = feature_matrix(data.train, names)
        if len(names) == 1 and are_probabilities(values):
            usual = float(logit(values).mean())
            same = Blend(names=list(names), usual=[usual], weights=[1], intercept=usual)
            return cls(blend=same, as_given=True)
        blend = Blend.fit(names, values, data.train)
        if len(names) == 1:  # a lone score that runs against the labels is never turned around
            blend = blend.model_copy(update={"weights": [abs(blend.weights[0])]})
        return cls(blend=blend, as_given=False)

    def _values(self, rows: pl.DataFrame) -> Floats:
        values = feature_matrix(rows, self.blend.names)
        return logit(values) if self.as_given else values

    def score(self, rows: pl.DataFrame) -> Floats:
        return self.blend(self._values(rows))

    def explain(self, rows: pl.DataFrame) -> list[Explanation]:
        return self.blend.explain(self._values(rows))

    def to_files(self) -> dict[str, bytes]:
        return {"blend.json": self.model_dump_json().encode()}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        return cls.model_validate_json(files["blend.json"])
