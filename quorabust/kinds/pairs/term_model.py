"""A sparse linear model of which terms matter when they are shared, unshared or swapped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from quorabust.core.arrays import Array, Bools, Ints, group_folds, run_starts
from quorabust.core.chunks import in_parallel
from quorabust.kinds.pairs.comparison import BITS, VIEWS, Comparison, Features
from quorabust.kinds.pairs.overlap import SHARED
from quorabust.kinds.sparse_logistic import SparseLogistic

_FOLDS = 4
_RIDGE = 2.5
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

    def matrix(self, compact: Array, width: int) -> "scipy.sparse.csr_array":
        column = compact[self.column]
        use = column < width
        cells = (self.row[use], column[use])
        return scipy.sparse.csr_array((self.value[use], cells), (self.pairs, width))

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
        yield view.row, ((2 * number + shared.astype(np.int32)) << BITS) | view.term, damping[cell]
    for number, name in enumerate(_SIMILARITIES):
        yield np.arange(pairs), np.full(pairs, (_BLOCKS << BITS) + number), features[name] - 0.5


def cross_fit(
    parts: Sequence[Entries], labels: Bools, groups: Ints, seed: int
) -> tuple[Array, list[Features]]:
    """The weights, and each training chunk's features from folds that never saw its components.

    Features from the finished weights would have memorised the labels, and the trees would
    trust them far more than new pairs deserve.
    """

    compact, width = _compact_columns(parts)
    matrix = scipy.sparse.vstack([part.matrix(compact, width) for part in parts], format="csr")
    folds = group_folds(groups, _FOLDS, seed)
    problem = SparseLogistic(matrix, labels, _RIDGE)
    fitted = in_parallel(problem.fit, [folds != fold for fold in range(_FOLDS)])
    # One more column, for the zero weight of every term that was left out.
    weights = np.pad(fitted, ((0, 0), (0, 1)))

    ends = np.cumsum([part.pairs for part in parts])[:-1]
    unseen = [
        part.features(weights[fold[part.row], compact[part.column]])
        for part, fold in zip(parts, np.split(folds, ends), strict=True)
    ]
    return weights.mean(axis=0)[compact], unseen


def _compact_columns(parts: Sequence[Entries]) -> tuple[Array, int]:
    """Number the terms that are met twice or more; one met once can't help another pair."""
    mentions = np.sort(np.concatenate([part.column for part in parts]))
    repeated = mentions[~run_starts(mentions)]
    kept = repeated[run_starts(repeated)]
    compact = np.full(SIZE, len(kept), dtype=np.int32)
    compact[kept] = np.arange(len(kept))
    return compact, len(kept)
