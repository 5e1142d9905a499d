"""Roles as files that `quorabust run` and other tools can read."""

import polars as pl

from quorabust.kinds.kind import Kind


def role_table(rows: pl.DataFrame, kind: Kind) -> pl.DataFrame:
    """Optional columns appear only where they say something."""
    optional = (*kind.optional_texts, "grade", "segment")
    label = kind.label_type.truth.alias(kind.label)
    return rows.select(
        *(name for name in kind.ids if rows[name].count()),
        *(name for name in kind.inputs if name not in optional or rows[name].count()),
        *([] if kind.label == "grade" else [label]),
        *(name for name in ("grade", "segment") if rows[name].count()),
        *(["weight"] if (rows["weight"] != 1).any() else []),
    ).cast({pl.Boolean: pl.Int8})
