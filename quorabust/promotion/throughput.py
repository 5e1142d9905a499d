"""How fast a version scores rows that it has never met."""

import time
from collections.abc import Callable

import polars as pl

from quorabust.kinds.outcomes import Scores
from quorabust.neural.vector_cache import cached_vectors, lookups

_UNCACHED_ROWS = 500

Scoring = Callable[[pl.DataFrame], Scores]


def timed_scores(score: Scoring, rows: pl.DataFrame) -> tuple[Scores, float]:
    """The scores, and rows a second. Serving has no cache of vectors, so timing uses none."""
    before = lookups()
    scores, rate = _timed(score, rows)
    if lookups() > before:
        with cached_vectors(None):
            score(rows.tail(20))  # a graph is loaded at its first use
            rate = _timed(score, rows.gather_every(1 + len(rows) // _UNCACHED_ROWS))[1]
    return scores, rate


def _timed(score: Scoring, rows: pl.DataFrame) -> tuple[Scores, float]:
    started = time.perf_counter()
    return score(rows), len(rows) / (time.perf_counter() - started)
