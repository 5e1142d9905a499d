"""A small network on the product, difference and sum of two vectors, none of which has a side."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from quorabust.core.arrays import Array, Bools, Floats, Ints, group_folds
from quorabust.core.chunks import in_parallel, one_blas_thread
from quorabust.kinds.artifacts import array_files, read_array
from quorabust.neural.encoder import unit

_FOLDS, _HIDDEN, _BATCH, _CONSTANT = 4, 96, 256, 3
_EPOCHS, _LEAST_STEPS, _RATE, _PENALTY = 3, 50, 4e-3, 1000
# Smaller inputs stand in for smaller starting weights, which MLPClassifier has no setting for.
_SHRINK = 0.25
_READ_AT_ONCE = 2000
_ARRAYS = ("centre", "spread", "first", "second")


@dataclass(frozen=True)
class VectorPairs:
    """Row k has `vectors[left[k]]` and `vectors[right[k]]`, and its other features in `beside`."""

    vectors: Array
    left: Ints
    right: Ints
    beside: Array

    def inputs(self, rows: Ints, centre: Array, spread: Array, dtype: type[np.floating]) -> Array:
        """Scaled so that each part is about as large as the others."""
        width = self.vectors.shape[1]
        u, v = (unit(self.vectors[side[rows]], dtype) for side in (self.left, self.right))
        product = u * v
        cosine = product.sum(axis=1, keepdims=True)
        parts = [
            product * (width / 2),
            np.abs(u - v) * width**0.5,
            (u + v) * (width**0.5 / 2),
            np.clip((self.beside[rows] - centre) / spread, -4, 4) * 2,
            (cosine - 0.7) * 20,
            np.full_like(cosine, _CONSTANT),
        ]
        return np.concatenate(parts, axis=1, dtype=dtype)

    def cosines(self) -> Floats:
        parts = (
            (unit(self.vectors[self.left[rows]]) * unit(self.vectors[self.right[rows]])).sum(axis=1)
            for rows in _pieces(np.arange(len(self.left)))
        )
        return np.concatenate(list(parts))


@dataclass(frozen=True)
class VectorNetwork:
    """One hidden layer for each fold. New pairs get their mean."""

    centre: Array
    spread: Array
    first: Array
    second: Array

    @classmethod
    def cross_fit(
        cls, pairs: VectorPairs, labels: Bools, groups: Ints, seed: int
    ) -> tuple["VectorNetwork", Floats]:
        """Also each training row's logit, from the fold that never saw its component."""
        centre = pairs.beside.mean(axis=0, dtype=np.float64).astype(np.float32)
        spread = pairs.beside.std(axis=0, dtype=np.float64).astype(np.float32) + 1e-6
        folds, unseen = group_folds(groups, _FOLDS, seed), np.zeros(len(labels))

        def fit(fold: int) -> tuple[Array, Array]:
            rng = np.random.default_rng([seed, fold])
            first, second = _descend(
                pairs, centre, spread, labels, np.flatnonzero(folds != fold), rng
            )
            own = np.flatnonzero(folds == fold)
            unseen[own] = cls(centre, spread, first[None], second[None])(pairs, own)
            return first, second

        with one_blas_thread():  # a fold to a core is quicker than all cores on each
            first, second = zip(*in_parallel(fit, range(_FOLDS)), strict=True)
        return cls(centre, spread, np.array(first), np.array(second)), unseen

    def __call__(self, pairs: VectorPairs, rows: Ints) -> Floats:
        """In double precision, so that the order of sums in a batch is lost in rounding."""
        first, second = np.hstack(list(self.first), dtype=np.float64), self.second.ravel()
        parts = (
            np.maximum(pairs.inputs(part, self.centre, self.spread, np.float64) @ first, 0) @ second
            for part in _pieces(rows)
        )
        logits: Floats = np.concatenate(list(parts)) / len(self.first)
        return logits

    def to_files(self) -> dict[str, bytes]:
        return array_files({name: getattr(self, name) for name in _ARRAYS})

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> "VectorNetwork":
        return cls(*(read_array(files, name) for name in _ARRAYS))


def _pieces(rows: Ints) -> list[Ints]:
    return np.array_split(rows, 1 + len(rows) // _READ_AT_ONCE)


def _descend(
    pairs: VectorPairs,
    centre: Array,
    spread: Array,
    labels: Bools,
    rows: Ints,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """The mean weights of the second half of training, which are steadier than the last."""
    from sklearn.neural_network import MLPClassifier

    if not len(rows):
        width = pairs.inputs(rows, centre, spread, np.float32).shape[1]
        return np.zeros((width, _HIDDEN + 1), np.float32), np.zeros(_HIDDEN + 1, np.float32)
    model = MLPClassifier(_HIDDEN, alpha=_PENALTY / len(rows), learning_rate_init=_RATE)
    model.random_state = rng.integers(2**32)
    epochs = max(_EPOCHS, _LEAST_STEPS // -(-len(rows) // _BATCH))
    pieces = [piece for _ in range(epochs) for piece in _pieces(rng.permutation(rows))]
    late = len(pieces) // 2
    sums: list[Array] = [np.zeros((), np.float32)] * 4
    for number, piece in enumerate(pieces):
        model.batch_size = -(-len(piece) // -(-len(piece) // _BATCH))  # so that none is a scrap
        inputs = pairs.inputs(piece, centre, spread, np.float32) * _SHRINK
        model.partial_fit(inputs, labels[piece], classes=[False, True])
        if number >= late:
            sums = list(map(np.add, sums, model.coefs_ + model.intercepts_))
    first, second, bias, intercept = (each / (len(pieces) - late) for each in sums)
    # Biases become weights of the constant input, and the intercept that of a constant unit.
    first = np.pad(first * _SHRINK, ((0, 0), (0, 1)))
    first[-1] += np.append(bias, 1) / _CONSTANT
    return first, np.append(second, intercept)
