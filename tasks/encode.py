"""Texts that no earlier run has met become vectors, a shard at a time."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import polars as pl

from quorabust.core.digests import Digest
from quorabust.data.tables import get_table
from quorabust.neural.vector_cache import VectorCache
from quorabust.store import Store, open_store
from quorabust.tasks.stage import report, stage
from quorabust.tasks.workers import Workers, receive, scratch, send

if TYPE_CHECKING:
    from quorabust.neural.encoder import Encoder

SHARD_TEXTS = 10_000

EncoderFiles = tuple[tuple[str, Digest], ...]


@dataclass(frozen=True)
class Shard:
    store: str
    encoder: EncoderFiles
    key: str


@lru_cache(maxsize=1)
def load_encoder(location: str, files: EncoderFiles) -> "Encoder":
    from quorabust.neural.encoder import Encoder

    store = open_store(location)
    return Encoder.from_files({name: store.get(digest) for name, digest in files})


@stage
def encode(job: Shard) -> int:
    store = open_store(job.store)
    texts = receive(store, job.key).to_series()
    VectorCache(store).add(load_encoder(job.store, job.encoder), texts)
    return len(texts)


def encode_roles(
    pool: Workers, store: Store, files: EncoderFiles, roles: list[Digest], columns: list[str]
) -> None:
    texts = pl.concat(c.alias("text") for role in roles for c in get_table(store, role, columns))
    texts = texts.unique(maintain_order=True)
    new = VectorCache(store).unknown(load_encoder(store.location, files).digest, texts)
    report(f"encode: {len(new):,} of {len(texts):,} distinct texts are new")
    # By length, so that each shard's batches are full.
    table, done = new.to_frame().sort(pl.col("text").str.len_bytes(), maintain_order=True), 0
    with scratch(store) as prefix:
        shards = (
            Shard(store.location, files, send(store, f"{prefix}{number}", part))
            for number, part in enumerate(table.iter_slices(SHARD_TEXTS))
        )
        for count in pool.map(encode, shards):
            report(f"encode: {(done := done + count):,} of {len(new):,}")
