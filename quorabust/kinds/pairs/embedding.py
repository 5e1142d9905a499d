"""The lexical features, and what a sentence encoder adds to them, under boosted trees."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from quorabust.core.arrays import Array, Floats
from quorabust.kinds.artifacts import part_of, within
from quorabust.kinds.pairs.lexical import LexicalFeatures, fit_features, fit_trees
from quorabust.kinds.pairs.overlap import both_sides
from quorabust.kinds.pairs.vector_network import VectorNetwork, VectorPairs
from quorabust.kinds.scorer import Explanation, TrainingData
from quorabust.kinds.trees import Trees
from quorabust.neural.encoder import Encoder

_NAMES = ("vector_cosine", "vector_network")


@dataclass(frozen=True)
class Embedding:
    lexical: LexicalFeatures
    encoder: Encoder
    network: VectorNetwork
    trees: Trees

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        train, encoder, seed = data.train, data.encoder, data.settings.seed
        assert encoder, "its candidate asks for one"
        lexical, matrix = fit_features(train, seed)
        pairs = _vector_pairs(encoder, train, matrix)
        labels, groups = train["positive"].to_numpy(), train["group"].to_numpy()
        network, unseen = VectorNetwork.cross_fit(pairs, labels, groups, seed)
        stopping = _matrix(lexical, encoder, network, data.tuning)
        return cls(lexical, encoder, network, fit_trees(data, _joined(pairs, unseen), stopping))

    def score(self, rows: pl.DataFrame) -> Floats:
        return self.trees.score(_matrix(self.lexical, self.encoder, self.network, rows))

    def explain(self, rows: pl.DataFrame) -> list[Explanation]:
        matrix = _matrix(self.lexical, self.encoder, self.network, rows)
        return self.trees.explain(matrix, [*self.lexical(rows.head(1)), *_NAMES])

    def to_files(self) -> dict[str, bytes]:
        return {
            **self.lexical.to_files(),
            **within("encoder", self.encoder.to_files()),
            **within("network", self.network.to_files()),
            "trees.ubj": self.trees.to_bytes(),
        }

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        return cls(
            LexicalFeatures.from_files(files),
            Encoder.from_files(part_of(files, "encoder")),
            VectorNetwork.from_files(part_of(files, "network")),
            Trees.from_bytes(files["trees.ubj"]),
        )


def _vector_pairs(encoder: Encoder, rows: pl.DataFrame, lexical: Array) -> VectorPairs:
    vectors, where = encoder.vectors(both_sides(rows))
    return VectorPairs(vectors, where[: len(rows)], where[len(rows) :], lexical)


def _matrix(
    lexical: LexicalFeatures, encoder: Encoder, network: VectorNetwork, rows: pl.DataFrame
) -> Array:
    pairs = _vector_pairs(encoder, rows, lexical.matrix(rows))
    return _joined(pairs, network(pairs, np.arange(len(rows))))


def _joined(pairs: VectorPairs, logits: Floats) -> Array:
    semantic = np.array([pairs.cosines(), logits]).T
    return np.hstack([pairs.beside, semantic], dtype=np.float32)
