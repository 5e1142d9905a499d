"""Ways to give each label a vote for a text: linear heads, nearest examples and label names."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import scipy

from quorabust.core.arrays import Array, Ints, run_starts
from quorabust.data.keys import hashes
from quorabust.kinds.artifacts import array_files, part_of, read_array, within
from quorabust.kinds.intents.softmax import fit_term_head, fit_vector_head
from quorabust.kinds.intents.terms import Sparse, Terms
from quorabust.neural.encoder import Encoder, unit

# These bound a scorer's size and its time for a text, however many rows it was trained on.
_MOST_WEIGHTS, _MOST_REMEMBERED, _MOST_OF_A_LABEL = 4_000_000, 30_000, 500

Votes = dict[str, Array]


@dataclass(frozen=True)
class Examples:
    """In order of label. Each label starts with its name, so none is without a text."""

    texts: pl.Series
    labels: Ints
    count: int

    @property
    def remembered(self) -> Ints:
        """Each label's name, and then its examples by hash, since they come alphabetically."""
        lots = np.where(run_starts(self.labels), 0, hashes(self.texts))
        place = np.lexsort((lots, self.labels)).argsort() - self.labels.searchsorted(self.labels)
        count = min(_MOST_REMEMBERED, np.count_nonzero(place < _MOST_OF_A_LABEL))
        return np.sort(np.argsort(place, kind="stable")[: max(count, self.count)])


@dataclass(frozen=True)
class TermVoter:
    terms: list[Terms]
    head: Array
    memory: Sparse
    starts: Ints

    @classmethod
    def fit(cls, examples: Examples, with_letters: bool, seed: int) -> "TermVoter":
        most = max(_MOST_WEIGHTS // examples.count, 5000)
        terms = [
            Terms.fit(examples.texts, letters, most)
            for letters in (False, True)[: 1 + with_letters]
        ]
        parts, kept = [each(examples.texts) for each in terms], examples.remembered
        rows = scipy.sparse.hstack(parts, format="csr")
        head = fit_term_head(rows, examples.labels, seed)
        starts = np.flatnonzero(run_starts(examples.labels[kept]))
        return cls(
            terms, head.astype(np.float16).astype(np.float32), parts[0][kept].T.tocsr(), starts
        )

    def __call__(self, texts: pl.Series) -> Votes:
        parts = [each(texts) for each in self.terms]
        return {
            "term_head": scipy.sparse.hstack(parts, format="csr") @ self.head,
            "term_nearest": np.maximum.reduceat((parts[0] @ self.memory).toarray(), self.starts, 1),
        }

    def to_files(self) -> dict[str, bytes]:
        arrays: dict[str, Any] = {"head": self.head.astype(np.float16), "starts": self.starts}
        arrays |= {
            name: getattr(self.memory, name) for name in ("data", "indices", "indptr", "shape")
        }
        for number, terms in enumerate(self.terms):
            arrays |= {f"keys{number}": terms.keys, f"idf{number}": terms.idf}
        return array_files(arrays)

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "TermVoter":
        arrays = {name.removesuffix(".npy"): read_array(files, name[:-4]) for name in files}
        terms = [
            Terms(arrays[f"keys{k}"], arrays[f"idf{k}"], k == 1)
            for k in (0, 1)
            if f"keys{k}" in arrays
        ]
        cells = (arrays["data"], arrays["indices"], arrays["indptr"])
        memory = scipy.sparse.csr_array(cells, tuple(arrays["shape"]))
        return cls(terms, arrays["head"].astype(np.float32), memory, arrays["starts"])


@dataclass(frozen=True)
class VectorVoter:
    """`head` has a last row for the intercept."""

    encoder: Encoder
    head: Array
    memory: Array
    starts: Ints

    @classmethod
    def fit(cls, examples: Examples, encoder: Encoder, seed: int) -> "VectorVoter":
        distinct, where = encoder.vectors(examples.texts)
        vectors, kept = distinct[where], examples.remembered
        rows = unit(vectors, np.float32)
        centre = rows.mean(axis=0, dtype=np.float64).astype(np.float32)
        head = fit_vector_head(rows - centre, examples.labels, seed)
        head[-1] -= np.einsum("i,ij->j", centre, head[:-1])
        return cls(encoder, head, vectors[kept], np.flatnonzero(run_starts(examples.labels[kept])))

    @cached_property
    def _remembered(self) -> tuple[Array, Array]:
        # Products of bytes add up exactly, in any order, as long as the sums fit the mantissa.
        memory: Array = self.memory.astype(
            np.float32 if self.memory.shape[1] <= 1024 else np.float64
        )
        return memory.T, 1 / np.sqrt(np.maximum(np.einsum("ij,ij->i", memory, memory), 1))

    def __call__(self, texts: pl.Series) -> Votes:
        distinct, where = self.encoder.vectors(texts)
        vectors, (memory, scale) = distinct[where].astype(np.float64), self._remembered
        lengths = np.sqrt(np.maximum(np.square(vectors).sum(axis=1, keepdims=True), 1))
        similarity = vectors.astype(memory.dtype) @ memory
        similarity *= scale
        return {
            "vector_head": (vectors @ self.head[:-1] / lengths + self.head[-1]).astype(np.float32),
            "vector_name": similarity[:, self.starts] / lengths,
            "vector_nearest": np.maximum.reduceat(similarity, self.starts, 1) / lengths,
        }

    def to_files(self) -> dict[str, bytes]:
        arrays = {"head": self.head, "memory": self.memory, "starts": self.starts}
        return {**array_files(arrays), **within("encoder", self.encoder.to_files())}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "VectorVoter":
        arrays = (read_array(files, name) for name in ("head", "memory", "starts"))
        return cls(Encoder.from_files(part_of(files, "encoder")), *arrays)
