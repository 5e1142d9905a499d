"""A small network on the product, difference and sum of two vectors, none of which has a side."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from quorabust.core.arrays import Array, Bools, Floats, Ints, group_folds
from quorabust.core.chunks import in_parallel
from quorabust.core.logistic import expit
from quorabust.kinds.artifacts import array_files, read_array
from quorabust.neural.encoder import unit

_FOLDS, _HIDDEN, _BATCH = 4, 96, 256
_EPOCHS, _LEAST_STEPS, _RATE, _DECAY = 3, 60, 2e-3, 0.3
_SCORED_AT_ONCE = 2000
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
            np.full_like(cosine, 3),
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

        with threadpool_limits(1, "blas"):  # a fold to a core is quicker than all cores on each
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
    return np.array_split(rows, 1 + len(rows) // _SCORED_AT_ONCE)


def _descend(
    pairs: VectorPairs,
    centre: Array,
    spread: Array,
    labels: Bools,
    rows: Ints,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Adam with weight decay and dropout, at a rate that falls to zero."""
    width = pairs.inputs(rows[:1], centre, spread, np.float32).shape[1]
    first = rng.standard_normal((width, _HIDDEN), np.float32) * (0.3 / width**0.5)
    second = rng.standard_normal(_HIDDEN, np.float32) / _HIDDEN**0.5
    moments = [(np.zeros_like(each), np.zeros_like(each)) for each in (first, second)]
    per_epoch = -(-len(rows) // _BATCH)
    epochs = max(_EPOCHS, _LEAST_STEPS // max(per_epoch, 1))
    batches = [
        b for _ in range(epochs) for b in np.array_split(rng.permutation(rows), per_epoch or 1)
    ]
    for step, batch in enumerate(batches if len(rows) else (), start=1):
        inputs = pairs.inputs(batch, centre, spread, np.float32)
        hidden = inputs @ first
        kept = ((hidden > 0) & (rng.random(hidden.shape, np.float32) < 0.7)) / np.float32(0.7)
        hidden *= kept
        error = ((expit((hidden @ second).astype(np.float64)) - labels[batch]) / len(batch)).astype(
            np.float32
        )
        gradients = inputs.T @ (kept * np.outer(error, second)), error @ hidden
        rate = _RATE * (1 - step / (len(batches) + 1))
        for weights, gradient, (mean, square) in zip(
            (first, second), gradients, moments, strict=True
        ):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            unbiased = (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
            weights -= rate * (unbiased * mean / (np.sqrt(square) + 1e-8) + _DECAY * weights)
    return first, second
