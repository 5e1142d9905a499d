"""A sparse linear model of which terms matter when they are shared, unshared or swapped."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from quorabust.arrays import Array, Bools, Ints, group_folds
from quorabust.kinds.pairs.comparison import BITS, VIEWS, Comparison, Features
from quorabust.kinds.pairs.words import SHARED

_FOLDS = 4
# With overall similarity in the model, term weights learn only what similarity misses.
_SIMILARITIES = (
    *("word_jaccard", "stem_rare_cosine", "bigram_jaccard"),
    *("stem_cover_shorter", "stem_cover_longer", "subsequence_of_both"),
)
# Each view has a block of weights for unshared terms and one for shared; then come swaps.
_BLOCKS = 2 * len(VIEWS) + 1
SIZE = (_BLOCKS << BITS) + len(_SIMILARITIES)
_OUTPUTS = ("terms_unshared", "terms_shared", "terms_bigrams", "terms_swapped", "terms_similarity")
_OUTPUT_OF_BLOCK = np.array([0, 1, 0, 1, 2, 1, 3, 4])
# liblinear draws from one random generator for the whole process.
_LIBLINEAR = threading.Lock()


@dataclass(frozen=True)
class Entries:
    """A chunk's sparse inputs to the model."""

    pairs: int
    row: Array
    column: Array
    value: Array

    @classmethod
    def of(cls, comparison: Comparison, features: Features) -> "Entries":
        rows, columns, values = zip(*_blocks(comparison, features), strict=True)
        return cls(
            comparison.swaps.pairs,
            np.concatenate(rows, dtype=np.int32),
            np.concatenate(columns, dtype=np.int32),
            np.concatenate(values, dtype=np.float32),
        )

    def features(self, weights: Array) -> Features:
        """The model's score, whole and in parts, given the weight of each entry."""
        cell = _OUTPUT_OF_BLOCK[self.column >> BITS] * self.pairs + self.row
        parts = np.bincount(cell, weights * self.value, len(_OUTPUTS) * self.pairs)
        parts = parts.reshape(len(_OUTPUTS), self.pairs)
        return {"terms": sum(parts[1:], parts[0]), **dict(zip(_OUTPUTS, parts, strict=True))}


def _blocks(comparison: Comparison, features: Features) -> Iterator[tuple[Array, Array, Array]]:
    pairs = comparison.swaps.pairs
    for number, view in enumerate([*comparison.views.values(), comparison.swaps]):
        shared = view.side == SHARED
        cell = 2 * view.row + shared
        # Many terms say less each than a few do.
        damping = 1 / np.sqrt(np.sqrt(1.0 + np.bincount(cell)))
        yield view.row, ((2 * number + shared) << BITS) | view.term, damping[cell]
    for number, name in enumerate(_SIMILARITIES):
        yield np.arange(pairs), np.full(pairs, (_BLOCKS << BITS) + number), features[name] - 0.5


def cross_fit(
    parts: Sequence[Entries], labels: Bools, groups: Ints, seed: int
) -> tuple[Array, list[Features]]:
    """The weights, and each training chunk's features from folds that never saw its components.

    Features from the finished weights would have memorised the labels, and the trees would
    trust them far more than new pairs deserve.
    """
    from scipy.sparse import csr_array, vstack
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    # A term met once can't help another pair.
    mentions = np.bincount(np.concatenate([part.column for part in parts]), minlength=SIZE)
    kept = np.flatnonzero(mentions > 1)
    compact = np.full(SIZE, len(kept), dtype=np.int32)
    compact[kept] = np.arange(len(kept))
    blocks = []
    for part in parts:
        column = compact[part.column]
        use = column < len(kept)
        cells = (part.row[use], column[use])
        blocks.append(csr_array((part.value[use], cells), (part.pairs, len(kept))))
    matrix = vstack(blocks, format="csr")

    folds = group_folds(groups, _FOLDS, seed)
    # The last column is the zero weight of every term that was left out.
    weights = np.zeros((_FOLDS, len(kept) + 1), dtype=np.float32)
    for fold in range(_FOLDS):
        inside = folds != fold
        if 0 < labels[inside].sum() < inside.sum():
            # Six passes are within noise of convergence for what the trees need.
            model = LogisticRegression(
                C=0.6, solver="liblinear", dual=True, max_iter=6, random_state=seed
            )
            with _LIBLINEAR, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                weights[fold, :-1] = model.fit(matrix[inside], labels[inside]).coef_[0]

    ends = np.cumsum([part.pairs for part in parts])[:-1]
    unseen = [
        part.features(weights[fold[part.row], compact[part.column]])
        for part, fold in zip(parts, np.split(folds, ends), strict=True)
    ]
    return weights.mean(axis=0)[compact], unseen
