"""Vectors that earlier runs computed, kept in the store. Deleting them costs only time."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from quorabust.core.arrays import Array, Keys
from quorabust.core.digests import Digest, digest_of
from quorabust.data.keys import hashes
from quorabust.store import Store

if TYPE_CHECKING:
    from quorabust.neural.encoder import Encoder


@dataclass
class VectorCache:
    """Shards, each named by the hash of its bytes. They hold hashes of texts, never texts."""

    store: Store
    lookups: int = 0
    _held: dict[Digest, tuple[Keys, Array]] = field(default_factory=dict)

    def shards(self, encoder: Digest) -> Iterator[tuple[Keys, Array]]:
        for found in self.store.objects(f"cache/vectors/{encoder}/"):
            name = found.key.rpartition("/")[2]
            if name not in self._held:
                data = self.store.read(found.key)
                if data is None or digest_of(data) != name:
                    continue  # damaged or unfinished: its texts are encoded again
                with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
                    self._held[name] = arrays["keys"], arrays["vectors"]
            yield self._held[name]

    def unknown(self, encoder: Digest, texts: pl.Series) -> pl.Series:
        known = [np.empty(0, np.uint64), *(keys for keys, _ in self.shards(encoder))]
        return texts.filter(
            ~pl.Series(hashes(texts)).is_in(pl.Series(np.concatenate(known)).implode())
        )

    def add(self, encoder: "Encoder", texts: pl.Series) -> None:
        keys, buffer = hashes(texts), io.BytesIO()
        order = keys.argsort()
        np.savez(buffer, keys=keys[order], vectors=encoder.encode(texts.to_list())[order])
        data = buffer.getvalue()
        self.store.write(f"cache/vectors/{encoder.digest}/{digest_of(data)}", data)


_OPEN: ContextVar[VectorCache | None] = ContextVar("vector_cache", default=None)


@contextmanager
def cached_vectors(cache: VectorCache | None) -> Iterator[None]:
    """Inside the block, every encoder looks in this cache first."""
    token = _OPEN.set(cache)
    try:
        yield
    finally:
        _OPEN.reset(token)


def lookups() -> int:
    cache = _OPEN.get()
    return cache.lookups if cache else 0


def through(encoder: "Encoder", texts: pl.Series) -> Array:
    cache = _OPEN.get()
    if cache is None:
        return encoder.encode(texts.to_list())
    cache.lookups += 1
    wanted, result = hashes(texts), None
    order, missing = wanted.argsort(), np.ones(len(texts), dtype=bool)
    wanted = wanted[order]
    for keys, vectors in cache.shards(encoder.digest) if len(texts) else ():
        if result is None:
            result = np.empty((len(texts), vectors.shape[1]), np.int8)
        at = np.minimum(wanted.searchsorted(keys), len(wanted) - 1)
        hit = wanted[at] == keys
        result[order[at[hit]]], missing[order[at[hit]]] = vectors[hit], False
    if result is None:
        return encoder.encode(texts.to_list())
    if missing.any():
        result[missing] = encoder.encode(texts.filter(missing).to_list())
    return result
