"""Ingest: sources become one table in a canonical order, named by the hash of its content."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from quorabust.data import cells
from quorabust.data.reader import read_batches
from quorabust.data.sources import Source
from quorabust.data.tables import content_hash
from quorabust.digests import Digest
from quorabust.kinds.kind import Kind
from quorabust.settings import InputSettings


@dataclass(frozen=True)
class Snapshot:
    """`origins` says where each row came from. It is kept apart, since no hash may depend on it."""

    digest: Digest
    rows: pl.DataFrame
    origins: pl.DataFrame


def take_snapshot(sources: Sequence[Source], kind: Kind, settings: InputSettings) -> Snapshot:
    tables = [_read(source, kind, settings) for source in sources]
    content = [name for name in tables[0].columns if name not in _ORIGIN]
    # Ids hold within one source. Sources are numbered by content, so their order doesn't matter.
    with_ids = [k for k, t in enumerate(tables) if any(t[name].count() for name in kind.ids)]
    if len(with_ids) > 1:
        with_ids.sort(key=lambda k: content_hash(tables[k].select(content).sort(content)))
    for scope, k in enumerate(with_ids):
        tables[k] = tables[k].with_columns(id_scope=pl.lit(scope, pl.Int32))
    table = pl.concat(tables).sort(content, maintain_order=True)
    rows = table.select(content)
    return Snapshot(content_hash(rows), rows, table.select(_ORIGIN))


_ORIGIN = ("source", "unit", "line")


def _read(source: Source, kind: Kind, settings: InputSettings) -> pl.DataFrame:
    parts = [
        parse_rows(batch.cells, kind).with_columns(line=batch.lines)
        for batch in read_batches(source, kind.labelled_columns, settings)
    ]
    return pl.concat(parts).with_columns(
        id_scope=pl.lit(0, pl.Int32), source=pl.lit(source.name), unit=pl.lit(source.unit)
    )


def _column(table: pl.DataFrame, name: str) -> pl.Series:
    absent = pl.repeat(None, len(table), dtype=pl.String, eager=True)
    return table.get_column(name, default=absent).alias(name)


def parse_inputs(table: pl.DataFrame, kind: Kind) -> pl.DataFrame:
    """What scoring needs of a row."""
    texts = (cells.text(table[name]) for name in kind.inputs)
    return pl.DataFrame([*texts, cells.name(_column(table, "segment"))])


def parse_rows(table: pl.DataFrame, kind: Kind) -> pl.DataFrame:
    """Typed rows. A label that can't be read is null, and `bad_label` says what stood there."""
    binary, grades = cells.name(_column(table, kind.label)), cells.name(_column(table, "grade"))
    rows = parse_inputs(table, kind).with_columns(
        *(cells.identifier(_column(table, name)) for name in kind.ids),
        cells.name(_column(table, "label_policy")),
    )
    # A grade can be cut again under another policy, so it wins over a yes or no beside it.
    graded = grades.is_not_null() | (binary.is_null() & (kind.label not in table.columns))
    yes_or_no = cells.truth(binary)
    yes_or_no = yes_or_no.set(~yes_or_no.is_in([0.0, 1.0]).fill_null(True), None)
    label = cells.number(grades).zip_with(graded, yes_or_no)
    written = grades.zip_with(graded, binary).fill_null("").str.slice(0, 40)
    return rows.with_columns(
        label=label, graded=graded, bad_label=written.set(label.is_not_null(), None)
    )
