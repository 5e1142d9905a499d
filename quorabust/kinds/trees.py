"""Gradient-boosted trees over a dense feature matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from quorabust.core.arrays import Array, Floats
from quorabust.kinds.scorer import Explanation

# XGBoost is slow to import, and only some commands and kinds need it.
if TYPE_CHECKING:
    import xgboost

_PATIENCE = 20


@dataclass(frozen=True)
class Trees:
    booster: "xgboost.Booster"

    @classmethod
    def fit(
        cls,
        train: tuple[Array, pl.DataFrame],
        tuning: tuple[Array, pl.DataFrame],
        parameters: Mapping[str, float],
        rounds: int,
    ) -> "Trees":
        import xgboost

        def matrix(
            features: Array, rows: pl.DataFrame, like: xgboost.DMatrix | None = None
        ) -> xgboost.DMatrix:
            return xgboost.QuantileDMatrix(
                features,
                rows["positive"].to_numpy(),
                weight=rows["weight"].to_numpy() if like else None,
                ref=like,
                max_bin=int(parameters.get("max_bin", 256)),
                nthread=int(parameters.get("nthread", 0)),
            )

        training = matrix(*train)
        booster = xgboost.train(
            {"objective": "binary:logistic", "tree_method": "hist", **parameters},
            training,
            rounds,
            evals=[(matrix(*tuning, like=training), "tuning")],
            early_stopping_rounds=_PATIENCE,
            verbose_eval=False,
        )
        # Rounds past the best are cut off here, so that no loader has to remember to skip them.
        return cls.for_scoring(booster[: booster.best_iteration + 1])

    @classmethod
    def from_bytes(cls, data: bytes) -> "Trees":
        import xgboost

        return cls.for_scoring(xgboost.Booster(model_file=bytearray(data)))

    @classmethod
    def for_scoring(cls, booster: "xgboost.Booster") -> "Trees":
        # Scoring already runs a chunk on each core.
        booster.set_param({"nthread": 1})
        booster.num_features()  # applies the setting now, not in a race between those threads
        return cls(booster)

    def to_bytes(self) -> bytes:
        return bytes(self.booster.save_raw("ubj"))

    def score(self, features: Array) -> Floats:
        scores = self.booster.inplace_predict(features, validate_features=False)
        return np.asarray(scores, dtype=np.float64).reshape(-1)

    def explain(self, features: Array, names: Sequence[str]) -> list[Explanation]:
        """Exact Shapley values of the trees' margin."""
        import xgboost

        shares = self.booster.predict(xgboost.DMatrix(features, nthread=1), pred_contribs=True)
        known = np.where(np.isnan(features), np.array(None), features)
        return [
            Explanation(
                dict(zip(names, values, strict=True)), dict(zip(names, parts, strict=True)), base
            )
            for values, (*parts, base) in zip(known.tolist(), shares.tolist(), strict=True)
        ]
