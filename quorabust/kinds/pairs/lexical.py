"""The default candidate: overlap, string and term-model features under boosted trees."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from quorabust.core.arrays import Array, Floats
from quorabust.core.chunks import chunks, in_parallel
from quorabust.kinds.artifacts import array_files, read_array
from quorabust.kinds.pairs import term_model
from quorabust.kinds.pairs.comparison import BITS, VIEWS, Comparison, Features
from quorabust.kinds.pairs.rarity import Rarity
from quorabust.kinds.pairs.term_model import Entries
from quorabust.kinds.scorer import Explanation, TrainingData
from quorabust.kinds.trees import Trees

_TREES = {
    "max_depth": 6,
    "max_bin": 32,
    "min_child_weight": 10,
    "colsample_bytree": 0.4,
    "lambda": 10,
}


@dataclass(frozen=True)
class LexicalFeatures:
    rarity: Rarity
    term_weights: Array

    def __call__(self, rows: pl.DataFrame) -> Features:
        features, entries = _unlearned(Comparison.of(rows), self.rarity)
        return features | entries.features(self.term_weights[entries.column])

    def matrix(self, rows: pl.DataFrame) -> Array:
        return np.vstack(in_parallel(lambda part: _matrix(self(part)), chunks(rows)))

    def to_files(self) -> dict[str, bytes]:
        idf = self.rarity.idf.ravel()
        tables = _packed("idf", idf, idf.max()) | _packed("term_weights", self.term_weights, 0)
        return array_files(tables)

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        idf = _unpacked(files, "idf", len(VIEWS) << BITS).reshape(len(VIEWS), -1)
        return cls(Rarity(idf), _unpacked(files, "term_weights", term_model.SIZE))


@dataclass(frozen=True)
class Lexical:
    features: LexicalFeatures
    trees: Trees

    @classmethod
    def fit(cls, data: TrainingData) -> Self:
        features, training = fit_features(data.train, data.settings.seed)
        return cls(features, fit_trees(data, training, features.matrix(data.tuning)))

    def score(self, rows: pl.DataFrame) -> Floats:
        return np.concatenate(
            in_parallel(lambda part: self.trees.score(_matrix(self.features(part))), chunks(rows))
        )

    def explain(self, rows: pl.DataFrame) -> list[Explanation]:
        features = self.features(rows)
        return self.trees.explain(_matrix(features), list(features))

    def to_files(self) -> dict[str, bytes]:
        return {**self.features.to_files(), "trees.ubj": self.trees.to_bytes()}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        return cls(LexicalFeatures.from_files(files), Trees.from_bytes(files["trees.ubj"]))


def fit_trees(data: TrainingData, training: Array, stopping: Array) -> Trees:
    # Smaller steps fit a little better, and on few rows they cost little time.
    eta = float(np.clip(len(training) / 600_000, 0.05, 0.12))
    parameters = {**_TREES, "eta": eta, "seed": data.settings.seed}
    fitting, tuning = (training, data.train), (stopping, data.tuning)
    return Trees.fit(fitting, tuning, parameters, round(18 / eta))


def fit_features(train: pl.DataFrame, seed: int) -> tuple[LexicalFeatures, Array]:
    comparisons = in_parallel(Comparison.of, chunks(train))
    rarity = Rarity.fit(comparisons)
    plain, entries = zip(*in_parallel(lambda c: _unlearned(c, rarity), comparisons), strict=True)
    del comparisons  # the largest thing in memory, and the fit below needs the room
    labels, groups = train["positive"].to_numpy(), train["group"].to_numpy()
    weights, learned = term_model.cross_fit(entries, labels, groups, seed)
    matrix = np.vstack([_matrix(a | b) for a, b in zip(plain, learned, strict=True)])
    return LexicalFeatures(rarity, weights), matrix


def _unlearned(comparison: Comparison, rarity: Rarity) -> tuple[Features, Entries]:
    features = comparison.features | rarity.features(comparison)
    return features, Entries.of(comparison, features)


def _matrix(features: Features) -> Array:
    return np.ascontiguousarray(np.array(list(features.values()), dtype=np.float32).T)


def _packed(name: str, table: Array, usual: float) -> dict[str, Array]:
    """Most buckets hold the usual value, so only the others are stored, with that one last."""
    where = np.flatnonzero(table != usual).astype(np.int32)
    return {f"{name}_at": where, name: np.append(table[where], np.float32(usual))}


def _unpacked(files: Mapping[str, bytes], name: str, size: int) -> Array:
    values = read_array(files, name)
    table = np.full(size, values[-1], dtype=np.float32)
    table[read_array(files, f"{name}_at")] = values[:-1]
    return table
