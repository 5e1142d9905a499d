"""A query mix is kept as a uniform sample of its rows."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from quorabust.core.digests import Digest
from quorabust.core.settings import InputSettings
from quorabust.data.sources import Source
from quorabust.data.tables import content_hash
from quorabust.kinds.kind import Kind


class Reservoir:
    """A simple random sample of rows, or of whole queries, in bounded memory."""

    def __init__(self, kind: Kind, size: int = 0, seed: int = 0) -> None:
        self.unit, self.size, self.seed = kind.unit, size or kind.mix_rows, seed
        self.seen, self._kept, self._rng = 0, list[pl.DataFrame](), np.random.default_rng(seed)

    def add(self, part: pl.DataFrame) -> None:
        lots = pl.Series(self.unit.lots(part, self._rng, self.seed))
        both = pl.concat([*self._kept, part.with_columns(lot=lots)])
        self._kept, self.seen = [both.bottom_k(self.size + 1, by="lot")], self.seen + len(part)

    def sample(self) -> pl.DataFrame:
        """In random order."""
        rows = self._kept[0].sort("lot", maintain_order=True)
        if self.seen > self.size and rows["lot"].n_unique() > 1:
            rows = rows.filter(pl.col("lot") < pl.col("lot").max())  # the unit that doesn't fit
        return rows.head(self.size).drop("lot")


def draw(parts: Iterable[pl.DataFrame], kind: Kind, size: int = 0, seed: int = 0) -> pl.DataFrame:
    reservoir = Reservoir(kind, size, seed)
    for part in parts:
        reservoir.add(part)
    return reservoir.sample()


def traffic_rows(
    sources: Sequence[Source], kind: Kind, settings: InputSettings
) -> Iterator[pl.DataFrame]:
    """Rows that could be scored. Labels are optional, and null where absent."""
    for batch in kind.batches(sources, kind.traffic_columns, settings):
        yield kind.parse_rows(batch.cells).filter(pl.col("fault").is_null())


def as_mix(rows: pl.DataFrame, kind: Kind) -> tuple[Digest, pl.DataFrame]:
    """A mix's name, and the rows to keep for it, which have no labels."""
    inputs = rows.select(*kind.inputs, "segment")
    inputs = inputs.sort(inputs.columns)
    return content_hash(inputs), kind.keyed(inputs)
