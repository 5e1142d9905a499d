"""A row's numbers, which travel together in one struct column."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from quorabust.core.arrays import Floats
from quorabust.data import cells
from quorabust.data.columns import NUMBER

FEATURES = "features"
_MISSING = ["", "nan", "na", "n/a", "null", "none"]


def parse_features(
    table: pl.DataFrame, named: bool, blank_is_missing: bool
) -> tuple[pl.Series | None, pl.Series]:
    """The struct, and why each row's numbers can't be read.

    Unless the columns were `named`, one that mostly holds words is a note, and is left out.
    """
    columns, faults = [], pl.Series("fault", dtype=pl.String).clear(len(table))
    for key in sorted(name for name in table.columns if name.startswith(NUMBER)):
        name, written = key.removeprefix(NUMBER), table[key].fill_null("")
        values = written.cast(pl.Float64, strict=False)
        if values.has_nulls() or not values.is_finite().all():
            values = cells.number(written)
            if written.str.contains(".", literal=True).any():
                # Beside decimal points, a comma may mark thousands.
                values = values.set(written.str.contains(","), None)
            bad = values.is_null()
            if blank_is_missing:
                bad &= ~written.str.strip_chars().str.to_lowercase().is_in(_MISSING)
            if not named and bad.sum() > values.count():
                continue
            causes = f'{name} is "' + written.str.slice(0, 40) + '"; expected a number'
            faults = faults.fill_null(causes.set(~bad, None))
        columns.append((values + 0.0).alias(name))
    return pl.DataFrame(columns).to_struct(FEATURES) if columns else None, faults


def feature_names(rows: pl.DataFrame) -> tuple[str, ...]:
    return tuple(rows[FEATURES].struct.fields) if FEATURES in rows.columns else ()


def feature_matrix(rows: pl.DataFrame, names: Sequence[str]) -> Floats:
    """NaN where a value, or a whole column, is missing."""
    present = rows[FEATURES].struct.unnest()
    matrix = np.full((len(rows), len(names)), np.nan)
    for k, name in enumerate(names):
        if name in present.schema:
            matrix[:, k] = present[name].to_numpy()
    return matrix


def with_features(rows: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Exactly these features, in this order."""
    if not names:
        return rows.drop(FEATURES, strict=False)
    have = feature_names(rows)
    fields = (
        pl.col(FEATURES).struct.field(name)
        if name in have
        else pl.lit(None, pl.Float64).alias(name)
        for name in names
    )
    return rows.with_columns(pl.struct(*fields).alias(FEATURES))


def flattened(rows: pl.DataFrame) -> pl.DataFrame:
    """A column for each feature, as in a user's file."""
    return rows.unnest(FEATURES) if FEATURES in rows.columns else rows
