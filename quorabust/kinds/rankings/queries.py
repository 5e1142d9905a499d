"""A query stays whole, since a ranked row's probability depends on the rest of it."""

import random
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from quorabust.core.arrays import Array, Ints
from quorabust.core.settings import InputSettings
from quorabust.data import cells
from quorabust.data.columns import Columns
from quorabust.data.graph import independent_groups
from quorabust.data.keys import combine, hashes
from quorabust.data.reader import Batch, read_batches
from quorabust.data.sources import Source
from quorabust.kinds.units import Unit


class WholeQuery(Unit):
    name = "whole queries"
    key = "left"
    worth = 10
    chance_repeats = 0
    large_components_train = False  # that would leave the held-out roles only small queries
    callers_share_batches = False  # two callers may use the same query id

    def batches(self, source: Source, columns: Columns, settings: InputSettings) -> Iterator[Batch]:
        """In the file's order. Memory is bounded where each query's rows stand together."""
        ends, start, held = _ends(source, settings), 0, list[Batch]()
        for batch in read_batches(source, columns, settings):
            held.append(batch)
            rows = sum(len(each.lines) for each in held)
            end = int(ends[ends.searchsorted(start + rows, "right") - 1])
            if end > start:
                whole = _joined(held)
                yield _part(whole, slice(end - start))
                start, held = end, [_part(whole, slice(end - start, None))]

    def groups(self, rows: pl.DataFrame) -> Ints:
        return independent_groups(rows, whole=True)

    def lots(self, rows: pl.DataFrame, rng: np.random.Generator, seed: int) -> Array:
        return combine(hashes(rows["query_id"]), np.full(len(rows), seed, dtype=np.uint64))

    def sampled(
        self, rows: list[dict[str, Any]], share: float, request: str
    ) -> list[dict[str, Any]]:
        """A whole request at a time, under ids that no other request shares."""
        kept = rows if random.random() < share else []
        return [{**row, "query_id": f"{request} {row['query_id']}"} for row in kept]


def _ends(source: Source, settings: InputSettings) -> Ints:
    """The numbers of rows after which no query is unfinished, from 0."""
    batches = read_batches(source, Columns((("query_id",),)), settings)
    keys = [hashes(cells.identifier(batch.cells["query_id"]).fill_null("")) for batch in batches]
    rows = pl.DataFrame({"key": np.concatenate(keys)}).with_row_index()
    closed = rows.filter(pl.col("index").max().over("key").cum_max() == pl.col("index"))
    return np.append(0, closed["index"].to_numpy().astype(np.int64) + 1)


def _joined(batches: list[Batch]) -> Batch:
    return Batch(
        batches[0].source,
        pl.concat([batch.lines for batch in batches]),
        pl.concat([batch.original for batch in batches]),
        pl.concat([batch.cells for batch in batches]),
    )


def _part(batch: Batch, rows: slice) -> Batch:
    return replace(
        batch, lines=batch.lines[rows], original=batch.original[rows], cells=batch.cells[rows]
    )
