"""The columns and candidates of rankings."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import polars as pl

from quorabust.data import cells
from quorabust.data.columns import feature_name
from quorabust.data.features import feature_matrix, feature_names
from quorabust.data.keys import combine, hashes, text_keys
from quorabust.kinds.external import External
from quorabust.kinds.kind import Kind
from quorabust.kinds.profile import Profile, Traits
from quorabust.kinds.rankings.lambdamart import Control, LambdaMart
from quorabust.kinds.rankings.outcomes import RankingOutcomes
from quorabust.kinds.rankings.queries import WholeQuery
from quorabust.kinds.scorer import Candidate, Scorer
from quorabust.kinds.words import Words

_COUNTS, _LENGTHS = (3, 6, 10, 16, 32, 64, 128), (2, 3, 4, 6, 9)
_PROFILED_FEATURES = 64
_TOTALS = "it looks like a row of totals"
_QUARTERS = ("missing", "lowest quarter", "second quarter", "third quarter", "highest quarter")


class Rankings(Kind):
    name = "rankings"
    texts = ("query_id",)
    optional_texts = ("query", "doc_id")
    label = "grade"
    targets = ("positive", "grade")
    default_positive_at = 1.0
    unit = WholeQuery()
    texts_are_ids = features_may_be_missing = True
    mix_rows = 30_000
    outcomes = RankingOutcomes()
    candidates: ClassVar[Mapping[str, Candidate[Scorer]]] = {
        "control": Candidate(Control, reads_features=True),
        "lambdamart": Candidate(LambdaMart, reads_features=True),
        "external": Candidate(External, reads_features=True),
    }

    @property
    def default_candidates(self) -> tuple[str, ...]:
        return ("external",) if self.external_version else ("lambdamart",)

    def features_to_read(
        self, named: tuple[str, ...], external_version: str | None
    ) -> tuple[str, ...] | None:
        return tuple(sorted({feature_name(name) for name in named})) or None

    def parse_texts(self, table: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame(
            [
                cells.identifier(cells.text(table["query_id"])).fill_null(""),
                cells.name(cells.column(table, "query")),
                cells.identifier(cells.name(cells.column(table, "doc_id"))),
                cells.name(cells.column(table, "segment")),
            ]
        )

    def parse_inputs(self, table: pl.DataFrame) -> pl.DataFrame:
        """A spreadsheet's totals are all numbers, so they would pass for a query of one row."""
        query = pl.col("query_id")
        is_total = query.str.contains(r"(?i)^((grand )?totals?|sum):?$") & query.is_unique()
        cause = pl.when(is_total).then(pl.lit(_TOTALS)).otherwise("fault")
        return super().parse_inputs(table).with_columns(fault=cause)

    def fault_types(self, rows: pl.DataFrame) -> pl.Series:
        return super().fault_types(rows).set(rows["fault"] == _TOTALS, "row_of_totals")

    def keyed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A query is its id, and also its text. A document without an id is its numbers."""
        by_id = hashes("id " + rows["query_id"])
        by_text = np.where(
            rows["query"].is_null(), by_id, text_keys(rows["query"].fill_null(""))[1]
        )
        numbers = by_id
        for name in feature_names(rows):
            numbers = combine(numbers, feature_matrix(rows, [name])[:, 0].view(np.uint64))
        # Two documents may well have the same score, and are still two.
        nth = pl.DataFrame({"key": numbers}).select(
            pl.int_range(pl.len(), dtype=pl.UInt64).over("key")
        )
        row = np.where(
            rows["doc_id"].is_null(),
            combine(numbers, nth.to_series().to_numpy()),
            combine(by_id, hashes(rows["doc_id"].fill_null(""))),
        )
        keys = {
            "left": by_id,
            "right": by_text,
            "left_written": by_id,
            "right_written": by_id,
            "row": row,
        }
        return rows.with_columns(pl.Series(name, values) for name, values in keys.items())

    def profile(self, rows: pl.DataFrame) -> Profile:
        words = Words.in_texts(rows["query"].fill_null(""))
        counts = rows.select(pl.len().over("query_id", "side")).to_series().to_numpy()
        parts = [
            Traits.of_sizes(counts, _COUNTS, "queries", "documents"),
            Traits.of_sizes(words.lengths, _LENGTHS, "queries", "words"),
            Traits.of_words(words, len(rows)),
        ]
        names = feature_names(rows)
        for name in names[:: 1 + len(names) // _PROFILED_FEATURES]:
            values = feature_matrix(rows, [name])[:, 0]
            known = ~np.isnan(values)
            edges = np.quantile(values[known], [0.25, 0.5, 0.75]) if known.any() else np.empty(0)
            quarter = (1 + edges.searchsorted(values)) * known
            parts.append(Traits.one_each(quarter, [f"{name}, {part}" for part in _QUARTERS]))
        return Profile.of(len(rows), *parts)
