"""Several scores as one probability, by logistic regression."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from pydantic import BaseModel

from quorabust.core.arrays import Floats
from quorabust.core.logistic import expit, fit_logistic
from quorabust.kinds.scorer import Explanation


class Blend(BaseModel, frozen=True):
    """A missing value counts as its column's usual one."""

    names: list[str]
    usual: list[float]
    weights: list[float]
    intercept: float

    @classmethod
    def fit(cls, names: Sequence[str], values: Floats, rows: pl.DataFrame) -> "Blend":
        known = ~np.isnan(values)
        usual = np.where(known, values, 0).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
        centred = np.where(known, values - usual, 0)
        spread = centred.std(axis=0)
        spread[spread == 0] = 1
        columns = np.vstack([(centred / spread).T, np.ones(len(rows))])
        targets, weights = rows["positive"].cast(pl.Float64).to_numpy(), rows["weight"].to_numpy()
        fitted = fit_logistic(columns, targets, weights, np.ones(len(columns)))
        return cls(
            names=list(names),
            usual=usual.tolist(),
            weights=(fitted[:-1] / spread).tolist(),
            intercept=fitted[-1],
        )

    def shares(self, values: Floats) -> Floats:
        return np.nan_to_num((values - self.usual) * self.weights)

    def __call__(self, values: Floats) -> Floats:
        logits = np.full(len(values), self.intercept)
        for share in self.shares(values).T:
            logits += share
        return expit(logits)

    def explain(self, values: Floats) -> list[Explanation]:
        filled = np.where(np.isnan(values), self.usual, values)
        return [
            Explanation(
                dict(zip(self.names, row, strict=True)),
                dict(zip(self.names, shares, strict=True)),
                self.intercept,
            )
            for row, shares in zip(filled.tolist(), self.shares(values).tolist(), strict=True)
        ]
