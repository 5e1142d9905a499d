"""Encoding and scoring in shards, which travel to and from workers through the store."""

import io
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import polars as pl

from quorabust.core.digests import Digest
from quorabust.core.errors import Unavailable
from quorabust.data.tables import get_table
from quorabust.neural.encoder import Encoder
from quorabust.neural.vector_cache import VectorCache
from quorabust.pipeline.run import Run
from quorabust.registry import schema as t
from quorabust.store import Store, open_store
from quorabust.store.base import SCRATCH
from quorabust.versions.predictor import Predictor

SHARD_TEXTS = 10_000

EncoderFiles = tuple[tuple[str, Digest], ...]


@dataclass(frozen=True)
class EncodingJob:
    store: str
    encoder: EncoderFiles
    key: str


@dataclass(frozen=True)
class ScoringJob:
    store: str
    version: Digest
    threshold: float
    key: str


@lru_cache(maxsize=1)
def load_encoder(location: str, files: EncoderFiles) -> Encoder:
    store = open_store(location)
    return Encoder.from_files({name: store.get(digest) for name, digest in files})


def plan_encoding(run: Run, split_id: int, files: EncoderFiles, prefix: str) -> list[EncodingJob]:
    """For the texts of a split that no earlier run has met."""
    store, columns = run.workspace.store, list(run.kind.texts)
    with run.workspace.consulting() as model:
        roles = [role.artifact for role in model.db.get_one(t.Split, split_id).roles]
    texts = pl.concat(c.alias("text") for role in roles for c in get_table(store, role, columns))
    texts = texts.unique(maintain_order=True)
    new = VectorCache(store).unknown(load_encoder(store.location, files).digest, texts)
    run.report(f"encode: {len(new):,} of {len(texts):,} distinct texts are new")
    # By length, so that each shard's batches are full.
    table = new.to_frame().sort(pl.col("text").str.len_bytes(), maintain_order=True)
    return [
        EncodingJob(store.location, files, send(store, f"{prefix}{number}", part))
        for number, part in enumerate(table.iter_slices(SHARD_TEXTS))
    ]


def encode(job: EncodingJob) -> int:
    store = open_store(job.store)
    texts = receive(store, job.key).to_series()
    VectorCache(store).add(load_encoder(job.store, job.encoder), texts)
    return len(texts)


@lru_cache(maxsize=1)
def _predictor(store: str, version: Digest) -> Predictor:
    return Predictor.load(open_store(store), version)


def score_shard(job: ScoringJob) -> str:
    store = open_store(job.store)
    found = _predictor(job.store, job.version).columns(receive(store, job.key), job.threshold)
    return send(store, f"{job.key}.scored", found)


@contextmanager
def scratch(store: Store) -> Iterator[str]:
    """A prefix for shards, emptied at the end."""
    prefix = f"{SCRATCH}{uuid.uuid4().hex}/"
    try:
        yield prefix
    finally:
        for left in list(store.objects(prefix)):
            store.delete(left.key)


def send(store: Store, key: str, rows: pl.DataFrame) -> str:
    store.write(key, rows.write_ipc(None, compression="lz4").getvalue())
    return key


def receive(store: Store, key: str) -> pl.DataFrame:
    if (data := store.read(key)) is None:
        raise Unavailable(f"{key} is not in {store.location}. Do all workers share that store?")
    return pl.read_ipc(io.BytesIO(data))
