"""Traffic repeats questions that a scorer was trained on, and the held-out roles never do.

Where a much-asked question is more often a duplicate, both parts of the traffic then need a map.
"""

import math

import numpy as np
import polars as pl

from quorabust.core.arrays import Bools, Keys, Sample
from quorabust.data.keys import lots
from quorabust.metrics.bootstrap import standard_error

_LEAST_ROWS, _LEAST_GAP, _STANDARD_ERRORS = 300, 0.05, 4
# What fitting gives up, for a sample of rows that repeat its questions.
_WITHHELD_SHARE, _MOST_WITHHELD = 0.06, 1500


def is_linked(rows: pl.DataFrame) -> Bools:
    """Which rows of a role share a question with another."""
    return rows["group"].is_duplicated().to_numpy()


def links_matter(train: pl.DataFrame) -> bool:
    """Whether linked rows are clearly labelled otherwise than lone ones."""
    rows = train.filter("current")
    linked = is_linked(rows)
    if min(linked.sum(), (~linked).sum()) < _LEAST_ROWS:
        return False
    labels = rows["positive"].to_numpy()
    sample = Sample.of(np.zeros(len(rows)), labels, None, rows["group"])
    error = math.hypot(
        *(standard_error(sample[part], labels[part] * 1.0) for part in (linked, ~linked))
    )
    gap = abs(labels[linked].mean() - labels[~linked].mean())
    return bool(gap > max(_LEAST_GAP, _STANDARD_ERRORS * error))


def expected_share(train: pl.DataFrame, fraction: float) -> float:
    """Of new rows like the sources', those that repeat a question of the `fraction` that trains."""
    return float(is_linked(train).mean()) * fraction


def as_new_rows(held_out: pl.DataFrame, linked: Bools, repeating: float) -> pl.DataFrame:
    """Weighted to stand for the rows that repeat nothing, where this share of linked ones does."""
    return held_out.with_columns(pl.col("weight") * pl.Series(1 - repeating * linked))


def beside_repeats(new: pl.DataFrame, repeating: pl.DataFrame, share: float) -> pl.DataFrame:
    """Both parts of the traffic in one table, the second with this share of the weight."""
    weight = share / (1 - share) * float(new["weight"].sum()) / len(repeating)
    group = pl.col("group") + new["group"].max() + 1
    return pl.concat([new, repeating.with_columns(group, weight=weight).select(new.columns)])


def to_withhold(train: pl.DataFrame) -> Bools:
    """Training rows that are kept from the fit, each of which shares a question with one in it."""
    pool = np.flatnonzero(is_linked(train) & train["current"].to_numpy())
    wanted = min(int(_WITHHELD_SHARE * len(train)), _MOST_WITHHELD, len(pool) // 3)
    withheld = np.zeros(len(train), dtype=bool)
    withheld[pool[lots(train["row"].to_numpy()[pool]).argsort()[:wanted]]] = True
    return withheld & repeats(train, questions_of(train.filter(~withheld)))


def questions_of(rows: pl.DataFrame) -> Keys:
    return np.unique(np.concatenate([rows["left"].to_numpy(), rows["right"].to_numpy()]))


def repeats(rows: pl.DataFrame, questions: Keys) -> Bools:
    """Which keyed rows have one of `questions`, which are in order."""
    return has_any(np.array([rows["left"].to_numpy(), rows["right"].to_numpy()]), questions)


def has_any(sides: Keys, questions: Keys) -> Bools:
    found: Bools = (questions.take(questions.searchsorted(sides), mode="clip") == sides).any(axis=0)
    return found
