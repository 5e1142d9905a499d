"""Rows that the user has pinned to a role, as when a data set comes with its own split."""

import numpy as np
import polars as pl

from quorabust.core.arrays import Floats

OVERLAP = "overlaps_pinned_role"
# Each pin's shares of train, tuning, calibration and holdout. A later pin outranks an earlier.
PINS: dict[str, Floats] = {
    "train": np.array([1.0, 0, 0, 0, 0]),
    "validation": np.array([0, 0.5, 0.5, 0, 0]),
    "tuning": np.array([0, 1.0, 0, 0, 0]),
    "calibration": np.array([0, 0, 1.0, 0, 0]),
    "final_holdout": np.array([0, 0, 0, 1.0, 0]),
}


def mark_overlaps(rows: pl.DataFrame) -> pl.DataFrame:
    """A question under two pins stays with the later one, so a published test set stays whole."""
    if not rows["pin"].count():
        return rows
    ranks = {pin: rank for rank, pin in enumerate(PINS)}
    ranked = rows.filter(pl.col("check").is_null()).with_columns(
        rank=pl.col("pin").replace_strict(ranks, default=-1),
        place=pl.format("{}, {} {}", "source", "unit", "line"),
    )
    mentions = pl.concat(
        ranked.select("index", "rank", "pin", "place", question=side) for side in ("left", "right")
    ).sort("rank", "index")
    owners = mentions.unique("question", keep="last")
    lost = mentions.join(owners, on="question").filter(pl.col("rank") < pl.col("rank_right"))
    marks = lost.sort("index", "rank_right", "index_right").unique("index", keep="last")
    cause = pl.format("its text is pinned to {} at {}", "pin_right", "place_right")
    marked = rows.update(marks.select("index", check=pl.lit(OVERLAP), cause=cause), on="index")
    return marked.sort("index")
