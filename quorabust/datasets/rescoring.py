"""Scores that come from the user's own model must change when its declared version does."""

import numpy as np
import polars as pl

from quorabust.core.digests import fingerprint
from quorabust.core.errors import InputError
from quorabust.data.features import FEATURES, feature_matrix, feature_names, with_features

_ENOUGH_ROWS = 20
# A score that moves by less than this share of its spread was only rounded differently.
_ROUNDING = 0.01


def check_declared_version(before: pl.DataFrame, now: pl.DataFrame, then: str, today: str) -> None:
    """Judged on the rows that both deliveries have."""
    names = feature_names(now)
    both = now.select("row", FEATURES).join(before.select("row", old=FEATURES), on="row")
    if len(both) < _ENOUGH_ROWS or names != feature_names(before):
        return
    new, old = (
        np.nan_to_num(feature_matrix(both.select(pl.col(side).alias(FEATURES)), names))
        for side in (FEATURES, "old")
    )
    if then != today and np.array_equal(new, old):
        raise InputError(
            f'External version "{today}" is declared, but {len(both):,} rows still have the very '
            f'scores of "{then}". Score every row with the new version.'
        )
    moved = (np.abs(new - old) > _ROUNDING * old.std(axis=0)).any(axis=1)
    if then == today and moved.mean() > 0.5:
        raise InputError(
            f"{moved.sum():,} of {len(both):,} known rows have other scores than before, under the "
            f'same external version "{today}". If the model changed, declare its new version with '
            "--external-version."
        )


def stamped(given: pl.DataFrame, version: str | None) -> pl.DataFrame:
    """A refit's labels remember where their numbers came from."""
    return given.with_columns(scored_by=pl.lit(fingerprint(feature_names(given), version)))


def rescored(given: pl.DataFrame, source: pl.DataFrame, version: str | None) -> pl.DataFrame:
    """Refits' labels with today's numbers. One with others counts only if the source has it."""
    names = feature_names(source)
    if not names:
        return with_features(given, names)
    is_fresh = pl.col("scored_by") == fingerprint(names, version)
    today = source.select("row", FEATURES).unique("row", keep="first")
    older = with_features(given.filter(~is_fresh), ()).join(today, on="row", maintain_order="left")
    return pl.concat([with_features(given.filter(is_fresh), names).select(older.columns), older])
