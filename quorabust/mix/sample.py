"""A query mix is kept as a uniform sample of its rows."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from quorabust.data.cells import faults
from quorabust.data.keys import with_keys
from quorabust.data.reader import read_batches
from quorabust.data.snapshot import parse_rows
from quorabust.data.sources import Source
from quorabust.data.tables import content_hash
from quorabust.digests import Digest
from quorabust.kinds.kind import Kind
from quorabust.settings import InputSettings

SAMPLE_ROWS = 5000


def draw(parts: Iterable[pl.DataFrame], size: int = SAMPLE_ROWS, seed: int = 0) -> pl.DataFrame:
    """A simple random sample, in bounded memory."""
    rng, kept = np.random.default_rng(seed), []
    for part in parts:
        kept.append(part.with_columns(lot=pl.Series(rng.random(len(part)))))
        kept = [pl.concat(kept).bottom_k(size, by="lot")]
    return kept[0].sort("lot").drop("lot")


def traffic_rows(
    sources: Sequence[Source], kind: Kind, settings: InputSettings
) -> Iterator[pl.DataFrame]:
    """Rows that could be scored. Labels are optional, and null where absent."""
    for source in sources:
        for batch in read_batches(source, kind.traffic_columns, settings):
            rows = parse_rows(batch.cells, kind)
            yield rows.filter(faults(rows, kind.inputs).is_null())


def as_mix(rows: pl.DataFrame, kind: Kind) -> tuple[Digest, pl.DataFrame]:
    """A mix's name, and the rows to keep for it, which have no labels."""
    inputs = rows.select(*kind.inputs, "segment")
    inputs = inputs.sort(inputs.columns)
    return content_hash(inputs), with_keys(inputs, kind.inputs)
