"""A sentence encoder: each text becomes a vector of bytes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from quorabust.core.arrays import Array, Ints
from quorabust.core.digests import Digest, canonical_json, digest_of, fingerprint
from quorabust.core.errors import InputError, IntegrityError, needing
from quorabust.neural import vector_cache
from quorabust.neural.network import Network, read_tokenizer
from quorabust.neural.pretrained import Download, fetch
from quorabust.store import Store

MAX_TOKENS = 256
# Raise it when the same download would be turned into another graph.
_RECIPE = 1
_LEAST_AGREEMENT = 0.99
_PROBES = (
    "How do I reset my password?",
    "what is the weather like",
    "My card was charged twice for one order, and nobody has answered my message about it.",
    "Why does bread rise?",
    "Is it safe to take two different painkillers within four hours?",
    "cheap flights in March 2031",
)


@dataclass(frozen=True)
class Encoder:
    network: Network
    first_token: bool

    @cached_property
    def digest(self) -> Digest:
        return fingerprint({name: digest_of(data) for name, data in self.to_files().items()})

    def encode(self, texts: list[str]) -> Array:
        """Scaled to fill a byte. Only a vector's direction is used, so its scale isn't kept."""
        return self.network.run(texts or ["."], self._pooled)[: len(texts)]

    def vectors(self, texts: pl.Series) -> tuple[Array, Ints]:
        """A vector for each distinct text, from the cache if one is open, and each text's row."""
        distinct = texts.unique(maintain_order=True)
        where = texts.cast(pl.Enum(distinct)).to_physical().to_numpy().astype(np.int64)
        return vector_cache.through(self, distinct), where

    def _pooled(self, states: Array) -> Array:
        if states.ndim == 3:
            states = states[:, 0] if self.first_token else states.sum(axis=1, dtype=np.float64)
        peak = np.maximum(np.abs(states).max(axis=1, keepdims=True), 1e-20)
        levels: Array = np.round(states * (127 / peak)).astype(np.int8)
        return levels

    def to_files(self) -> dict[str, bytes]:
        pooling = canonical_json({"first_token": self.first_token})
        return {**self.network.to_files(), "pooling.json": pooling}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "Encoder":
        return cls(Network.from_files(files), **json.loads(files["pooling.json"]))


def unit(vectors: Array, dtype: type[np.floating] = np.float64) -> Array:
    values = vectors.astype(dtype)
    # Sums of squared bytes are whole numbers, so no order of adding can change them.
    values /= np.sqrt(np.maximum(np.einsum("ij,ij->i", values, values), 1))[:, None]
    return values


def store_encoder(store: Store, name: str) -> dict[str, Digest]:
    """The digests of a model's files as an encoder. A download is converted once for each store."""
    download = fetch(name)
    key = f"cache/encoders/{fingerprint(download.lineage.model_dump(), _RECIPE)}"
    with suppress(ValueError, IntegrityError):
        files: dict[str, Digest] = json.loads(store.read(key) or b"")
        for digest in files.values():
            store.get(digest)
        return files
    files = {name: store.put(data) for name, data in convert(download).to_files().items()}
    store.write(key, canonical_json(files))
    return files


def convert(download: Download) -> Encoder:
    """In 8 bits, unless that would change this model's vectors."""
    from quorabust.neural.quantise import quantised

    name = download.lineage.name
    limit = download.config("sentence_bert_config.json").get("max_seq_length") or MAX_TOKENS
    tokenizer = read_tokenizer(download.folder, min(limit, MAX_TOKENS))
    if download.is_graph:
        graph = download.weights.read_bytes()
    else:
        with needing("finetune", f"Model {name} has no ONNX file. Converting it"):
            from quorabust.neural import export

        graph = export.checked_graph(export.encoder_module(download), tokenizer, _PROBES)
    first = download.config("1_Pooling/config.json").get("pooling_mode_cls_token", False)
    exact = Encoder(Network(graph, tokenizer, download.lineage), first)
    wanted = unit(exact.encode(list(_PROBES)))
    if wanted.shape[1] < 8:
        raise InputError(f"Model {name} gives scores, not vectors; it is no sentence encoder.")
    quick = replace(exact, network=replace(exact.network, graph=quantised(graph)))
    agreement = (unit(quick.encode(list(_PROBES))) * wanted).sum(axis=1).mean()
    return quick if agreement >= _LEAST_AGREEMENT else exact
