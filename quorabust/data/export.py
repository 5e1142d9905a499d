"""Roles as files that `quorabust run` and other tools can read."""

import polars as pl

from quorabust.kinds.kind import Kind


def role_table(rows: pl.DataFrame, kind: Kind) -> pl.DataFrame:
    """Optional columns appear only where they say something."""
    filled = [name for name in ("grade", "segment") if rows[name].count()]
    return rows.select(
        *(name for name in kind.ids if rows[name].count()),
        *kind.inputs,
        pl.col("positive").cast(pl.Int8).alias(kind.label),
        *filled,
        *(["weight"] if (rows["weight"] != 1).any() else []),
    )
