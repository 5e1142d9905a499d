"""Batches that never part a query, since a ranked row's probability depends on the rest of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from quorabust.core.arrays import Ints
from quorabust.core.settings import InputSettings
from quorabust.data import cells
from quorabust.data.columns import Columns
from quorabust.data.keys import hashes
from quorabust.data.reader import Batch, read_batches
from quorabust.data.sources import Source
from quorabust.kinds.kind import Kind


def whole_units(
    sources: Sequence[Source], kind: Kind, columns: Columns, settings: InputSettings
) -> Iterator[Batch]:
    """In the file's order. Memory is bounded where each query's rows stand together."""
    for source in sources:
        batches = read_batches(source, columns, settings)
        if kind.unit is None:
            yield from batches
            continue
        ends, start, held = _ends(source, kind.unit, settings), 0, list[Batch]()
        for batch in batches:
            held.append(batch)
            rows = sum(len(each.lines) for each in held)
            end = int(ends[ends.searchsorted(start + rows, "right") - 1])
            if end > start:
                whole = _joined(held)
                yield _part(whole, slice(end - start))
                start, held = end, [_part(whole, slice(end - start, None))]


def _ends(source: Source, unit: str, settings: InputSettings) -> Ints:
    """The numbers of rows after which no query is unfinished, from 0."""
    batches = read_batches(source, Columns(((unit,),)), settings)
    keys = [hashes(cells.identifier(batch.cells[unit]).fill_null("")) for batch in batches]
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
