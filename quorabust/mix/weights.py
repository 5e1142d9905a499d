"""Can labelled rows stand for a new mix? Only by shares of what has been labelled as such.

Unlabelled rows can't show that rows which look alike are judged alike. So rows are reweighted by
declared segment and by the mix that they were labelled for, and no shift may be left after that.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl
import scipy

from quorabust.core.arrays import Floats, totals
from quorabust.data.features import feature_names, with_features
from quorabust.data.keys import lots
from quorabust.kinds.kind import Kind
from quorabust.mix.shift import Observed, Shift, find_shift

# Less than a shift, or traffic just over that line would be "explained" by noise alone.
_RESIDUE = 0.7
_LEAST_SHARE = 0.03
_SCORE_BINS, _TELLING_TRAITS = 10, 30
_COARSEST, _LEAST_ROWS = 2, 300


def explain(
    traffic: Observed, labelled: Mapping[str, Observed], kind: Kind, min_shift: float
) -> dict[str, float] | None:
    """The shares in which labelled mixes make up the traffic, if any do. One alone comes first."""
    if traffic.rows is None or traffic.scores is None:
        return None
    known = {name: each for name, each in labelled.items() if each.scores is not None}
    trials = [{name: 1.0} for name in known]
    if len(known) > 1:
        trials.append(_best_shares(traffic, known, kind))
    for shares in trials:
        blend = _blend(known, shares, traffic.rows, kind)
        if blend and _leaves_none(find_shift(blend, traffic, kind, min_shift), min_shift):
            return shares
    return None


def _leaves_none(shift: Shift, min_shift: float) -> bool:
    """Finding no shift with too few rows to see one proves nothing."""
    needed = max(shift.needed_distance, shift.scores.needed_effect if shift.scores else np.inf)
    return shift.strength <= _RESIDUE and needed <= _COARSEST * min_shift


def by_segment(rows: pl.DataFrame, mix: pl.DataFrame) -> pl.DataFrame:
    """The rows, with each declared segment weighted to its share of the mix."""
    if not (rows["segment"].count() and mix["segment"].count()):
        return rows
    # Half a row for a segment that the sample lacks, so that it keeps a map of its own.
    wanted = rows.join(
        mix["segment"].value_counts(),
        on="segment",
        how="left",
        nulls_equal=True,
        maintain_order="left",
        suffix="_wanted",
    )[:, -1].fill_null(0.5)
    weight = pl.col("weight")
    raked = rows.with_columns((weight / weight.sum().over("segment") * wanted).fill_nan(0))
    return raked.with_columns(weight / weight.filter(weight > 0).mean())


def uncovered_share(rows: pl.DataFrame, mix: pl.DataFrame) -> float:
    """Of the mix, in declared segments that have next to no labels among these rows."""
    if not (rows["segment"].count() and mix["segment"].count()):
        return 0.0
    have = rows.filter(pl.col("weight") > 0).group_by("segment").agg(have=pl.len())
    need = mix.group_by("segment").agg(share=pl.len() / len(mix))
    both = need.join(have, on="segment", how="left", nulls_equal=True).fill_null(0)
    return float(both.filter(pl.col("have") < 100 * pl.col("share"))["share"].sum())


def _best_shares(traffic: Observed, known: Mapping[str, Observed], kind: Kind) -> dict[str, float]:
    """By matching the histogram of scores, and the traits in which the labelled mixes differ."""
    sides = [*known.values(), traffic]
    assert traffic.rows is not None
    tables = [_like(each.rows, traffic.rows, kind) for each in sides if each.rows is not None]
    rows = pl.concat(table.with_columns(side=k) for k, table in enumerate(tables))
    traits, side = kind.profile(rows).traits, rows["side"].to_numpy()
    shares = np.array([traits[side == k].mean(axis=0) for k in range(len(sides))])
    telling = (shares[:-1].var(axis=0) / (shares[:-1].mean(axis=0) + 0.01)).argsort()
    histograms = np.array([_histogram(each.scores) for each in sides if each.scores is not None])
    moments = np.hstack([histograms, shares[:, telling[-_TELLING_TRAITS:]]])
    moments /= np.sqrt(moments.mean(axis=0) + 0.01)
    # A heavy last equation makes the shares add up to one.
    equations = np.vstack([moments.T, np.full(len(sides), 100.0)])
    found = scipy.optimize.nnls(equations[:, :-1], equations[:, -1])[0]
    found[found < _LEAST_SHARE] = 0
    return {
        name: round(s / found.sum(), 3) for name, s in zip(known, found.tolist(), strict=True) if s
    }


def _histogram(scores: pl.DataFrame) -> Floats:
    bins = np.minimum(scores["score"].to_numpy() * _SCORE_BINS, _SCORE_BINS - 1).astype(np.int64)
    counts = totals(bins, scores["weight"].to_numpy(), _SCORE_BINS)
    histogram: Floats = counts / counts.sum()
    return histogram


def _like(rows: pl.DataFrame, traffic: pl.DataFrame, kind: Kind) -> pl.DataFrame:
    rows = with_features(rows, feature_names(traffic))
    return rows.select(*kind.inputs, "segment", "left", "right", "row")


def _blend(
    known: Mapping[str, Observed], shares: Mapping[str, float], traffic: pl.DataFrame, kind: Kind
) -> Observed | None:
    """What the labelled mixes look like in these shares, and in the traffic's segments."""

    def together(tables: list[pl.DataFrame]) -> pl.DataFrame:
        weight = pl.col("weight")
        parts = zip(tables, shares.values(), strict=True)
        return by_segment(
            pl.concat(rows.with_columns(weight / weight.sum() * share) for rows, share in parts),
            traffic,
        )

    parts = [known[name] for name in shares]
    scores = together(
        [
            part.scores.with_columns(pl.col("group") * len(parts) + k)
            for k, part in enumerate(parts)
            if part.scores is not None
        ]
    )
    rows = together(
        [_like(p.rows, traffic, kind).with_columns(weight=1.0) for p in parts if p.rows is not None]
    )
    # The classifier takes no weights, so rows, or whole queries, are thinned in their place.
    keys = rows[kind.unit.key].to_numpy()
    weights = rows["weight"].to_numpy()
    heavy = np.quantile(weights, 0.98, weights=weights, method="inverted_cdf")
    rows = rows.filter(lots(keys) * heavy < weights)
    return Observed(rows, scores) if len(rows) >= _LEAST_ROWS else None
