"""Maps that know a row's query: one for each bucket of queries, or one of the rank within it.

Both are monotone within a query, so neither changes its order.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel

from quorabust.calibration.maps import Map
from quorabust.calibration.methods import fit_map
from quorabust.calibration.selection import FOLDS, out_of_fold, simplest_adequate
from quorabust.core.arrays import Floats, Ints, Sample, group_folds
from quorabust.core.logistic import logit
from quorabust.metrics.probability import log_loss

Way = Literal["length", "count", "spread", "rank"]
_WAYS: tuple[Way, ...] = ("length", "count", "spread", "rank")
_BUCKETS, _LEAST_QUERIES = 3, 10
# Four rivals get four chances to beat the global map by luck, so each must beat it clearly.
_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class Context:
    """For each row, its query's words, candidates and spread of scores, and its own rank."""

    query: Ints
    traits: dict[Way, Floats]

    @classmethod
    def of(cls, query: pl.Series, words: pl.Series, scores: Floats) -> "Context":
        rows = pl.DataFrame({"query": query, "words": words, "logit": logit(scores)})
        score = pl.col("logit")
        table = rows.select(
            query=pl.col("query").rank("dense").cast(pl.Int64) - 1,
            length=pl.col("words").max().over("query").fill_null(0),
            count=pl.len().over("query"),
            # The range, since unlike a sum it doesn't depend on the order of rows.
            spread=(score.max() - score.min()).over("query"),
            rank=(score.rank().over("query") - 0.5) / pl.len().over("query"),
        )
        traits = {way: table[way].cast(pl.Float64).to_numpy() for way in _WAYS}
        return cls(table["query"].to_numpy(), traits)


class QueryMaps(BaseModel, frozen=True):
    """A map for each bucket between `edges`; for the way "rank", one map of the rank."""

    way: Way
    edges: list[float]
    maps: list[Map]

    def __call__(self, scores: Floats, context: Context) -> Floats:
        trait = context.traits[self.way]
        if self.way == "rank":
            return self.maps[0](trait)
        bucket, result = np.searchsorted(self.edges, trait), np.empty(len(scores))
        for number, own in enumerate(self.maps):
            result[bucket == number] = own(scores[bucket == number])
        return result


def fit_query_maps(
    sample: Sample, context: Context, overall: Map, requested: str
) -> tuple[QueryMaps | None, dict[str, float]]:
    """None where the global map does as well in cross-validation over queries."""
    first = np.unique(context.query, return_index=True)[1]
    edges: dict[Way, list[float]] = {
        way: _edges(context.traits[way][first]) for way in _WAYS if way != "rank"
    }
    ways = [way for way in _WAYS if requested in (way, "auto") and edges.get(way) != []]
    folds = group_folds(sample.groups, FOLDS)
    trials = {"global": out_of_fold(sample, overall.method, bounded=True)}
    for way in ways:
        trials[way] = np.empty(len(sample))
        for fold in np.unique(folds):
            fitted = _fit(sample, context, folds != fold, way, edges.get(way, []))
            trials[way][folds == fold] = fitted(sample.scores, context)[folds == fold]
    losses = {way: log_loss(sample.rescored(trial)) for way, trial in trials.items()}
    if not ways or (
        requested == "auto" and simplest_adequate(sample, trials, _STANDARD_ERRORS) == "global"
    ):
        return None, losses
    best = min(ways, key=losses.__getitem__)
    return _fit(sample, context, np.ones(len(sample), bool), best, edges.get(best, [])), losses


def _edges(trait: Floats) -> list[float]:
    """As near to thirds of the queries as ties allow, set before any label is looked at."""
    values, counts = np.unique(trait, return_counts=True)
    edges, up_to, taken = list[float](), counts.cumsum(), 0
    for wanted in np.arange(1, _BUCKETS) * len(trait) / _BUCKETS:
        at = np.abs(up_to - wanted).argmin()
        if min(up_to[at] - taken, len(trait) - up_to[at]) >= _LEAST_QUERIES:
            edges.append(float(values[at]))
            taken = up_to[at]
    return edges


def _fit(
    sample: Sample, context: Context, rows: np.ndarray, way: Way, edges: list[float]
) -> QueryMaps:
    trait = context.traits[way]
    if way == "rank":
        return QueryMaps(way=way, edges=[], maps=[fit_map(sample.rescored(trait)[rows], "beta")])
    buckets = (rows & (np.searchsorted(edges, trait) == k) for k in range(len(edges) + 1))
    parts = (sample[own if sample.weights[own].any() else rows] for own in buckets)
    return QueryMaps(way=way, edges=edges, maps=[fit_map(part, "platt", True) for part in parts])
