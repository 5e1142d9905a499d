"""How well each query's documents are ordered. Ties count as if they were broken at random."""

import polars as pl

from quorabust.core.arrays import Floats

HIGHEST_GRADE = 31
_SHOWN = 10


def by_query(rows: pl.DataFrame, scores: Floats) -> pl.DataFrame:
    """Each query's `ndcg_at_10` and `mrr`, null where it has nothing to find, with its weight."""
    gain, positive = pl.col("gain"), pl.col("positive")
    tie, query = ("query_id", "score"), "query_id"
    place = pl.int_range(1, pl.len() + 1)
    discount = (place <= _SHOWN) / (place + 1).log(2)
    # The chance that the first relevant document is here, given that it was no earlier.
    hazard = (positive.sum() / (pl.len() - place + 1)).clip(0, 1).over(tie)
    reached = (1 - pl.col("hazard")).cum_prod().shift(fill_value=1)
    ordered = (
        rows.select(
            "query_id",
            "positive",
            "weight",
            "group",
            gain=2 ** pl.col("grade").clip(0, HIGHEST_GRADE) - 1,
        )
        .with_columns(score=scores)
        .sort(tie, descending=(False, True))
        .with_columns(shared_gain=gain.mean().over(tie), hazard=hazard)
    )
    ideal = (gain.sort(descending=True) * discount).sum()
    return ordered.group_by(query, maintain_order=True).agg(
        pl.col("weight").mean(),
        pl.col("group").first(),
        ndcg_at_10=pl.when(ideal > 0).then((pl.col("shared_gain") * discount).sum() / ideal),
        mrr=pl.when(positive.any()).then((reached * pl.col("hazard") / place).sum()),
    )
