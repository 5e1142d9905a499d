"""A model's memory of every question and row that it has met. It holds keys, never text."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from quorabust.core.arrays import Bools, Ints, Keys
from quorabust.core.roles import HOLDOUT, NO_ROLE, SUCCESSOR, TRAIN

_QUESTIONS = pl.Schema({"question": pl.UInt64(), "role": pl.Int8()})
_ROWS = pl.Schema({"row": pl.UInt64(), "policy": pl.String(), "arrived": pl.Int32()})


@dataclass(frozen=True)
class Ledger:
    """`arrived` is the number of the freeze that first saw a row, or 0 if a refit brought it."""

    questions: pl.DataFrame = field(default_factory=_QUESTIONS.to_frame)
    rows: pl.DataFrame = field(default_factory=_ROWS.to_frame)

    def roles_of(self, questions: Keys) -> Ints:
        asked = pl.DataFrame({"question": questions})
        found = asked.join(self.questions, on="question", how="left", maintain_order="left")
        return found["role"].fill_null(NO_ROLE).to_numpy().astype(np.int64)

    def touch_training(self, rows: pl.DataFrame) -> Bools:
        """Which rows have a question that a scorer may have trained on."""
        left, right = (self.roles_of(rows[side].to_numpy()) for side in ("left", "right"))
        touching: Bools = (left == TRAIN) | (right == TRAIN)
        return touching

    def extended(self, questions: Keys, roles: Ints, rows: pl.DataFrame) -> "Ledger":
        """Entries are only ever added, so what has left the data keeps its role and policy."""
        met = pl.DataFrame({"question": questions, "role": roles}, schema=_QUESTIONS)
        return Ledger(
            _added(self.questions, met.filter(pl.col("role") != NO_ROLE), "question"),
            _added(self.rows, rows.select(_ROWS.names()).cast(_ROWS), "row"),
        )

    def with_holdout_retired(self) -> "Ledger":
        moves = {HOLDOUT: TRAIN, SUCCESSOR: HOLDOUT}
        return Ledger(self.questions.with_columns(pl.col("role").replace(moves)), self.rows)


def _added(table: pl.DataFrame, more: pl.DataFrame, key: str) -> pl.DataFrame:
    return pl.concat([table, more]).filter(pl.col(key).is_first_distinct()).sort(key)
