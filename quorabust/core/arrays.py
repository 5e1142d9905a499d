"""Array types, and the checked form in which every statistic receives its rows."""

from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quorabust.core.errors import InputError

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Keys: TypeAlias = NDArray[np.uint64]
Array: TypeAlias = NDArray[Any]

# Unweighted rows all share this one weight, which takes no memory and marks them as such.
_ONE = np.float64(1).tobytes()


@dataclass(frozen=True)
class Sample:
    """Scored, labelled rows. Rows of one group are not independent of each other."""

    scores: Floats
    labels: Bools
    weights: Floats
    groups: Ints

    @classmethod
    def of(
        cls,
        scores: ArrayLike,
        labels: ArrayLike,
        weights: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> "Sample":
        """Check a caller's arrays. Labels may be 0/1, -1/1 or booleans."""
        values = np.asarray(scores, dtype=np.float64)
        if values.ndim != 1 or not len(values):
            raise InputError("Scores must be a non-empty, one-dimensional array.")
        if not np.isfinite(values).all():
            raise InputError(f"Score {np.argmin(np.isfinite(values))} is not a finite number.")
        for name, other in (("labels", labels), ("weights", weights), ("groups", groups)):
            if other is not None and np.asarray(other).shape != values.shape:
                raise InputError(f"There are {len(values)} scores but {np.size(other)} {name}.")
        return cls(
            values,
            _binary(np.asarray(labels)),
            np.ndarray(len(values), np.float64, _ONE, strides=(0,))
            if weights is None
            else _weights(weights),
            np.arange(len(values)) if groups is None else codes(np.asarray(groups)),
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Bools | Ints) -> "Sample":
        return Sample(self.scores[rows], self.labels[rows], self.weights[rows], self.groups[rows])

    @property
    def is_unweighted(self) -> bool:
        return cast(object, self.weights.base) is _ONE

    def at_most(self, rows: int) -> "Sample":
        """About this many rows, as whole groups drawn at random."""
        if len(self) <= rows:
            return self
        part = self[group_folds(self.groups, -(-len(self) // rows)) == 0]
        return part if part.weights.any() else self

    def rescored(self, scores: Floats) -> "Sample":
        return Sample(scores, self.labels, self.weights, self.groups)

    def mean(self, values: Array) -> float:
        return float((self.weights * values).sum() / self.weights.sum())


def _binary(labels: Array) -> Bools:
    positive: Bools = labels == 1
    rest = len(labels) - np.count_nonzero(positive)
    if np.count_nonzero(labels == 0) != rest and np.count_nonzero(labels == -1) != rest:
        found = ", ".join(map(str, np.unique(labels.astype(str))[:5]))
        raise InputError(f"Labels must be 0/1, -1/1 or true/false; found {found}.")
    return positive


def _weights(weights: ArrayLike) -> Floats:
    values = np.asarray(weights, dtype=np.float64)
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise InputError("Weights must be finite, not negative, and not all zero.")
    return values


def codes(values: Array) -> Ints:
    """Number the distinct values from 0, in sorted order."""
    return np.unique(values, return_inverse=True)[1].astype(np.int64, copy=False)


def run_starts(ordered: Array) -> Bools:
    """Mark the first element of each run of equal values."""
    starts = np.ones(len(ordered), dtype=bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return starts


def totals(bins: Array, values: Array, size: int = 0) -> Floats:
    """The sum of the values that fall in each bin."""
    return np.bincount(bins, values, size).astype(np.float64, copy=False)


def effective_size(weights: Floats) -> float:
    """Kish's effective sample size: how many equal rows carry as much information."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0


def group_folds(groups: Array, count: int, seed: int = 0) -> Ints:
    """Deal whole groups into folds at random."""
    numbered = codes(groups)
    shuffled: Ints = np.random.default_rng(seed).permutation(numbered.max() + 1)
    return shuffled[numbered] % count
