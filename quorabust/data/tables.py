"""Tables as artifacts, as content hashes, and as CSV that is safe to open."""

import hashlib
import io
from pathlib import Path
from typing import BinaryIO

import polars as pl

from quorabust.core.arrays import Floats, Sample
from quorabust.core.digests import Digest
from quorabust.core.files import atomic_write
from quorabust.data.cells import guarded
from quorabust.data.features import flattened
from quorabust.store import Store

_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)


def put_table(store: Store, table: pl.DataFrame) -> Digest:
    buffer = io.BytesIO()
    table.write_parquet(buffer, compression="zstd", compression_level=1, statistics=False)
    return store.put(buffer.getvalue())


def get_table(store: Store, digest: Digest, columns: list[str] | None = None) -> pl.DataFrame:
    return pl.read_parquet(io.BytesIO(store.get(digest)), columns=columns)


def scored(rows: pl.DataFrame, scores: Floats) -> Sample:
    """A role's rows as the statistics take them."""
    return Sample(scores, *(rows[name].to_numpy() for name in ("positive", "weight", "group")))


def content_hash(table: pl.DataFrame) -> Digest:
    """Of the values in their present order. Unlike Parquet's bytes, no library upgrade moves it."""
    sha = hashlib.sha256(f"{len(table)} rows".encode())
    for column in flattened(table):
        sha.update(f"\n{column.name}\n".encode() + column.is_null().to_numpy().tobytes())
        values = column.drop_nulls()
        if column.dtype == pl.String:
            sha.update(values.str.len_bytes().to_numpy().astype("<u8").tobytes())
            sha.update(values.str.join("").cast(pl.Binary).item())
        else:
            sha.update(values.to_numpy().astype("<f8").tobytes())
    return sha.hexdigest()


def append_csv(table: pl.DataFrame, file: BinaryIO, header: bool) -> None:
    texts = [name for name, dtype in table.schema.items() if dtype in _TEXT_TYPES]
    # By position: a user's column name, such as "^a$", could be taken for a pattern.
    safe = table.with_columns(
        guarded(pl.nth(table.get_column_index(name)).cast(pl.String)).alias(name) for name in texts
    )
    if header:
        names = pl.DataFrame({"name": table.columns}).select(guarded(pl.col("name")))
        names.transpose().write_csv(file, include_header=False)
    safe.write_csv(file, include_header=False)


def write_csv(table: pl.DataFrame, path: Path) -> None:
    with atomic_write(path) as file:
        append_csv(flattened(table), file, header=True)
