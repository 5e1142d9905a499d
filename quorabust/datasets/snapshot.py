"""Ingest: sources become one table in a canonical order, named by the hash of its content."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch

import polars as pl

from quorabust.core.digests import Digest
from quorabust.core.errors import InputError
from quorabust.core.settings import InputSettings
from quorabust.data.features import FEATURES, feature_names, with_features
from quorabust.data.reader import Batch, read_batches
from quorabust.data.sources import Source
from quorabust.data.tables import content_hash
from quorabust.kinds.kind import Kind


@dataclass(frozen=True)
class Snapshot:
    """`origins` says where each row came from. It is kept apart, since no hash may depend on it."""

    digest: Digest
    rows: pl.DataFrame
    origins: pl.DataFrame


def take_snapshot(
    sources: Sequence[Source], kind: Kind, settings: InputSettings, is_sheet: bool = False
) -> Snapshot:
    """In a sheet, a blank label is one that nobody has got to yet."""
    tables = [_read(source, kind, settings) for source in sources]
    if kind.features is None:
        tables = _with_common_features(tables, sources)
    if is_sheet:
        tables = [table.filter(IS_FILLED_IN) for table in tables]
        if not any(map(len, tables)):
            raise InputError(f"{', '.join(s.name for s in sources)}: no label is filled in.")
    return snapshot_of(tables, kind)


def snapshot_of(tables: list[pl.DataFrame], kind: Kind) -> Snapshot:
    """Of each source's rows, as `with_origin` gives them."""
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
IS_FILLED_IN = pl.col("bad_label").ne_missing("")


def _read(source: Source, kind: Kind, settings: InputSettings) -> pl.DataFrame:
    parts = []
    for batch in read_batches(source, kind.labelled_columns, settings):
        if doubt := kind.own_decisions(batch, settings):
            raise InputError(doubt)
        parts.append(with_origin(kind.parse_rows(batch.cells), batch, _pin(source.name, settings)))
        kind.label_type.require_few_enough(parts[-1]["label"], parts[-1]["source"])
    return pl.concat(parts, how="diagonal_relaxed")


def with_origin(rows: pl.DataFrame, batch: Batch, pin: str | None = None) -> pl.DataFrame:
    return rows.with_columns(
        line=batch.lines,
        pin=pl.lit(pin, pl.String),
        id_scope=pl.lit(0, pl.Int32),
        source=pl.lit(batch.source.name),
        unit=pl.lit(batch.source.unit),
    )


def _pin(name: str, settings: InputSettings) -> str | None:
    for pattern, role in settings.pins.items():
        in_prefix = name.startswith(f"{pattern.rstrip('/')}/")
        if name == pattern or in_prefix or fnmatch(name, os.path.expanduser(pattern)):  # noqa: PTH111
            return role
    return None


def _with_common_features(
    tables: list[pl.DataFrame], sources: Sequence[Source]
) -> list[pl.DataFrame]:
    """A column with nothing in it is no feature. Any other must be in every source."""
    filled = [
        {name for name in feature_names(table) if table[FEATURES].struct.field(name).count()}
        for table in tables
    ]
    names = sorted(set().union(*filled))
    for table, source in zip(tables, sources, strict=True):
        if not names:
            raise InputError(f"{source.name} has no column of numbers to rank by.")
        if absent := [name for name in names if name not in feature_names(table)]:
            raise InputError(
                f"{source.name} lacks {', '.join(absent[:5])}, which another source has. To use "
                "only some columns, name them in input.features."
            )
    return [with_features(table, names) for table in tables]
