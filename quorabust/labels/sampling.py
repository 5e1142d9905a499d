"""Rows are drawn for labelling by score, and their labels are weighted back to the traffic.

Most traffic is plainly negative, so a simple random sample spends its labels where there is least
to learn. Each stratum of scores is weighted to its known share, by the labels that did come back.
That holds for any part of a sheet, in any order.
"""

import numpy as np
import polars as pl

from quorabust.core.arrays import Floats
from quorabust.kinds.kind import Kind

_STRATA = 5
# A stratum's labels grow with the cube root of its size: between equal numbers and equal rates.
_ALLOCATION = 1 / 3
# A row that is at least this share of the traffic would sway its stratum, so those have their own.
_FREQUENT_SHARE, _FREQUENT = 0.005, -1
_LEAST_COVER = 0.9
DESIGN = ("stratum", "share", "count")


def label_count(rows: pl.DataFrame, kind: Kind) -> int:
    return rows[kind.unit.key].n_unique() * kind.unit.worth


def _stratified(rows: pl.DataFrame, probs: Floats, kind: Kind) -> pl.DataFrame:
    """A query is in the stratum of its best document."""
    own = pl.Series(np.minimum(probs * _STRATA, _STRATA - 1).astype(np.int64))
    return rows.with_columns(stratum=own).with_columns(pl.col("stratum").max().over(kind.unit.key))


def as_pool(sample: pl.DataFrame, probs: Floats, kind: Kind) -> pl.DataFrame:
    """A random sample's distinct rows, in its order, each with its stratum and that one's share."""
    count = pl.col("count")
    rows = _stratified(sample, probs, kind).with_columns(count=pl.len().over("row").cast(pl.Int64))
    is_frequent = ((count > 2) & (count >= _FREQUENT_SHARE * len(rows))).all().over(kind.unit.key)
    rows = rows.filter(pl.col("row").is_first_distinct()).with_columns(
        stratum=pl.when(is_frequent).then(_FREQUENT).otherwise("stratum")
    )
    mass = count * pl.col(kind.unit.key).is_first_distinct()
    rows = rows.with_columns(mass=mass).with_columns(
        share=pl.col("mass").sum().over("stratum") / pl.col("mass").sum()
    )
    return rows.select(*kind.inputs, "segment", "left", "right", "row", *DESIGN)


def next_rows(pool: pl.DataFrame, labelled: pl.Series, kind: Kind, count: int) -> pl.DataFrame:
    """The rows to label next, in an order in which any number from the top is a fair sample."""
    key = kind.unit.key
    units = pool.with_columns(done=pl.col("row").is_in(labelled.implode()).any().over(key))
    units = units.filter(pl.col(key).is_first_distinct()).sort(
        "done", descending=True, maintain_order=True
    )
    turn = (pl.int_range(pl.len()).over("stratum") + 0.5) / pl.col("share") ** _ALLOCATION
    wanted = max(count // kind.unit.worth, 1)
    units = units.with_columns(turn=turn).filter(~pl.col("done"))
    first = units.sort("turn", "stratum").head(wanted).select(key)
    return first.join(pool, on=key, maintain_order="left_right")


def as_sheet(rows: pl.DataFrame, kind: Kind, label: str, policy: str) -> pl.DataFrame:
    """What a judge sees: no score, and an empty column."""
    return rows.select(
        *(name for name in kind.inputs if rows[name].count()),
        pl.lit(None, pl.String).alias(label),
        *(["segment"] if rows["segment"].count() else []),
        label_policy=pl.lit(policy),
    )


def placed(labels: pl.DataFrame, probs: Floats, pool: pl.DataFrame, kind: Kind) -> pl.DataFrame:
    """Labels with their place in a pool's design, whether or not they were asked for."""
    key = kind.unit.key
    known = pool.unique(key).select(key, own="stratum", own_count="count")
    rows = _stratified(labels, probs, kind).join(known, on=key, how="left", maintain_order="left")
    rows = rows.with_columns(
        stratum=pl.coalesce("own", "stratum"), count=pl.coalesce("own_count", "count")
    )
    shares = pool.select("stratum", "share").unique()
    rows = rows.drop("own", "own_count", "share")
    rows = rows.join(shares, on="stratum", how="left", maintain_order="left")
    return rows.with_columns(pl.col("share").fill_null(0.5 / len(pool)))


def weighted(labels: pl.DataFrame, kind: Kind) -> pl.DataFrame:
    """Labels of several requests count by how much each request's labels are worth."""
    weight, mass = pl.col("weight"), pl.col("count") * pl.col(kind.unit.key).is_first_distinct()
    rows = labels.with_columns(mass=mass.over("request")).with_columns(
        weight=pl.col("share")
        * pl.col("count")
        / pl.col("mass").sum().over("request", "stratum").clip(1)
    )
    rows = rows.with_columns(weight * (weight.sum() / weight.pow(2).sum()).over("request"))
    return rows.drop("mass").with_columns(weight / weight.mean())


def spans_the_scores(labels: pl.DataFrame) -> bool:
    """Whether the labels of some request reach nearly all of its strata."""
    strata = labels.unique(["request", "stratum"]).group_by("request").agg(pl.col("share").sum())
    return bool((strata["share"] >= _LEAST_COVER).any())
