"""TF-IDF of words and word pairs, or of the runs of letters in words."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl
import scipy

from quorabust.core.arrays import Array, Keys, run_starts
from quorabust.data.keys import combine, hashes
from quorabust.kinds.words import Words

Sparse: TypeAlias = "scipy.sparse.csr_array"

_RUNS = (2, 3, 4, 5)
_READ_CHARACTERS, _WORD_LETTERS = 2000, 30


# Not TfidfVectorizer: it fits 3 times slower and reads 5 times slower (benchmarks/learners.py).
@dataclass(frozen=True)
class Terms:
    """`idf` ends with that of an unknown term, which still counts toward a text's length."""

    keys: Keys
    idf: Array
    of_letters: bool

    @classmethod
    def fit(cls, texts: pl.Series, of_letters: bool, most: int) -> "Terms":
        counts, keys = _counts(texts, of_letters)
        frequency = np.bincount(counts.indices, minlength=len(keys))
        kept = np.sort(np.argsort(-frequency, kind="stable")[:most])
        idf = 1 + np.log((1 + len(texts)) / (1 + np.append(frequency[kept], 0)))
        return cls(keys[kept], idf.astype(np.float32), of_letters)

    def __call__(self, texts: pl.Series) -> Sparse:
        counts, keys = _counts(texts, self.of_letters)
        size, at = len(self.keys), self.keys.searchsorted(keys)
        column = np.where(np.append(self.keys, np.uint64(0))[at] == keys, at, size)[counts.indices]
        row = np.repeat(np.arange(len(texts)), np.diff(counts.indptr))
        values = (1 + np.log(counts.data)) * self.idf[column]
        values /= np.sqrt(np.bincount(row, values * values))[row]
        known = column < size
        cells = (values[known].astype(np.float32), (row[known], column[known]))
        return scipy.sparse.csr_array(cells, (len(texts), size))


def _counts(texts: pl.Series, of_letters: bool) -> tuple[Sparse, Keys]:
    """Columns are in order of key, so that a text's sums don't depend on its batch."""
    words = Words.in_texts(texts, _READ_CHARACTERS)
    if of_letters:
        spelling, keys = _tally(*_letter_runs(words.vocabulary), len(words.vocabulary))
        cells = (np.ones(len(words.code)), (words.text, words.code))
        counts = scipy.sparse.csr_array(cells, (len(texts), len(words.vocabulary))) @ spelling
        counts.sort_indices()
        return counts, keys
    word, follows = hashes(words.vocabulary)[words.code], ~run_starts(words.text)
    pairs = combine(np.roll(word, 1), word)[follows]
    return _tally(np.append(words.text, words.text[follows]), np.append(word, pairs), len(texts))


def _letter_runs(vocabulary: pl.Series) -> tuple[Array, Keys]:
    word = pl.col("word")
    padded = pl.DataFrame({"word": " " + vocabulary.str.slice(0, _WORD_LETTERS) + " "})
    starts = (
        padded.with_row_index().with_columns(at=pl.int_ranges(word.str.len_chars())).explode("at")
    )
    runs = pl.concat(
        starts.filter(pl.col("at") + size <= word.str.len_chars()).select(
            "index", word.str.slice("at", size)
        )
        for size in _RUNS
    )
    return runs["index"].to_numpy(), hashes(runs["word"])


def _tally(row: Array, terms: Keys, rows: int) -> tuple[Sparse, Keys]:
    keys, column = np.unique(terms, return_inverse=True)
    return scipy.sparse.csr_array((np.ones(len(row)), (row, column)), (rows, len(keys))), keys
