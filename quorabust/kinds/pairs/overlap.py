"""The terms that the two sides of a pair share, and those that they don't."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from quorabust.core.arrays import Array, Ints, run_starts
from quorabust.kinds.words import Words

FIRST_ONLY, SECOND_ONLY, SHARED = range(3)


def both_sides(rows: pl.DataFrame) -> pl.Series:
    """Every first question, then every second."""
    return rows["question1"].clone().append(rows["question2"])


@dataclass(frozen=True)
class Overlap:
    """Each pair's distinct terms, in order of row and term, and which side has them."""

    pairs: int
    row: Array
    term: Array
    side: Array

    @classmethod
    def of(cls, pairs: int, text: Ints, term: Array, bits: int) -> "Overlap":
        """`text` counts through the first questions and then the second. Terms fit in `bits`."""
        second = text >= pairs
        # One sort of packed integers puts a shared term's two mentions next to each other.
        packed = ((text - pairs * second) << (bits + 1)) | (term << 1) | second
        packed.sort()
        key = packed >> 1
        first = np.flatnonzero(run_starts(key))
        last = np.append(first[1:], len(key))[: len(first)] - 1
        lowest, key = packed[first] & 1, key[first]
        side = lowest + 2 * ((packed[last] & 1) - lowest)
        # Narrow types, since training keeps every chunk's overlaps at once.
        row, term = (part.astype(np.int32) for part in (key >> bits, key & ((1 << bits) - 1)))
        return cls(pairs, row, term, side.astype(np.int8))

    @property
    def cell(self) -> Array:
        """Each term's place in a flattened `by_side` result."""
        return self.side.astype(np.int64) * self.pairs + self.row

    def by_side(self, values: Array | None = None) -> Array:
        """Sums, or counts, as three rows: first only, second only, shared."""
        sums = np.bincount(self.cell, values, 3 * self.pairs)
        return sums.reshape(3, self.pairs)


def jaccard(words: Words) -> Array:
    """Of each pair's sets of words; 1 where both are empty."""
    bits = len(words.vocabulary).bit_length()
    counts = Overlap.of(len(words.lengths) // 2, words.text, words.code, bits).by_side()
    union = counts.sum(axis=0)
    return np.where(union > 0, counts[SHARED] / np.maximum(union, 1), 1.0)
