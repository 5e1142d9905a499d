"""Synthetic search results for the docs, tests and benchmarks. No person judged them."""

import numpy as np
import polars as pl

_WORDS = "red cheap small wooden lamp chair table kettle desk shelf rug mirror".split()  # noqa: SIM905


def generate_rankings(
    queries: int, seed: int = 0, words: tuple[int, ...] = (1, 3, 6), noise: float = 0.8
) -> pl.DataFrame:
    """Ten to twenty graded documents a query, with a `bm25` and a `similarity` score.

    As with real BM25, the first grows with the query's words. `noise` blurs only the scores, so
    the same seed gives the same documents and grades as another ranker would score them.
    """
    rng = np.random.default_rng([seed, *words])
    sizes, lengths = rng.integers(10, 21, queries), rng.choice(words, queries)
    texts = [" ".join([*rng.choice(_WORDS, n - 1), f"x{rng.integers(10**9)}"]) for n in lengths]
    query = np.repeat(np.arange(queries), sizes)
    merit = rng.normal(size=len(query)) + rng.normal(0, 0.7, queries)[query]
    first, second = merit + noise * rng.normal(size=(2, len(query)))
    return pl.DataFrame(
        {
            "query_id": [f"q{seed}-{texts[k].rpartition('x')[2]}" for k in query],
            "query": np.array(texts)[query],
            "doc_id": np.arange(len(query)),
            "grade": np.digitize(merit, [0.9, 1.8]),
            "bm25": ((first + 5) * lengths[query] ** 0.4).round(4),
            "similarity": np.tanh(second / 3).round(4),
        }
    )
