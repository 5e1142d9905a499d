"""A query mix is kept as a uniform sample of its rows."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from quorabust.data.keys import combine, hashes
from quorabust.data.sources import Source
from quorabust.data.tables import content_hash
from quorabust.data.units import whole_units
from quorabust.digests import Digest
from quorabust.kinds.kind import Kind
from quorabust.settings import InputSettings


def draw(parts: Iterable[pl.DataFrame], kind: Kind, size: int = 0, seed: int = 0) -> pl.DataFrame:
    """A simple random sample of rows, or of whole queries, in bounded memory."""
    rng, size, kept, seen = np.random.default_rng(seed), size or kind.mix_rows, [], 0
    for part in parts:
        salt = np.full(len(part), seed, dtype=np.uint64)
        lots = combine(hashes(part[kind.unit]), salt) if kind.unit else rng.random(len(part))
        kept.append(part.with_columns(lot=pl.Series(lots)))
        kept, seen = [pl.concat(kept).bottom_k(size, by="lot")], seen + len(part)
    sample = kept[0].sort("lot")
    if kind.unit and seen > size and sample["lot"].n_unique() > 1:
        sample = sample.filter(pl.col("lot") < pl.col("lot").max())  # the last may be cut short
    return sample.drop("lot")


def traffic_rows(
    sources: Sequence[Source], kind: Kind, settings: InputSettings
) -> Iterator[pl.DataFrame]:
    """Rows that could be scored. Labels are optional, and null where absent."""
    for batch in whole_units(sources, kind, kind.traffic_columns, settings):
        yield kind.parse_rows(batch.cells).filter(pl.col("fault").is_null())


def as_mix(rows: pl.DataFrame, kind: Kind) -> tuple[Digest, pl.DataFrame]:
    """A mix's name, and the rows to keep for it, which have no labels."""
    inputs = rows.select(*kind.inputs, "segment")
    inputs = inputs.sort(inputs.columns)
    return content_hash(inputs), kind.keyed(inputs)
