"""TF-IDF cosine, word overlap and three lengths."""

from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np
import polars as pl

from quorabust.core.arrays import Floats, Ints, Keys, run_starts, totals
from quorabust.core.chunks import chunks, in_parallel
from quorabust.core.errors import InputError
from quorabust.data.cells import computed
from quorabust.data.keys import combine, hashes
from quorabust.kinds.artifacts import array_files, read_array
from quorabust.kinds.pairs.overlap import both_sides, jaccard
from quorabust.kinds.words import CLEANED, Words, split

_PIECES = split(CLEANED, by_character=False)


class PairFeatureBuilder:
    """Builds `[cos, jaccard, len_ratio, abs_len_diff, len_sum]`.

    The cosine is that of scikit-learn's `TfidfVectorizer(max_features, ngram_range=(1, 2))` on
    the cleaned text. Fit it on training questions only: the vocabulary is part of the model.
    """

    def __init__(self, max_features: int = 4096) -> None:
        self.max_features = max_features
        self._terms: pl.Series | None = None
        self._idf: Floats = np.empty(0)

    @staticmethod
    def feature_names() -> list[str]:
        return ["cos", "jaccard", "len_ratio", "abs_len_diff", "len_sum"]

    def fit(self, questions: Iterable[str]) -> Self:
        texts = _series(questions).to_frame()
        parts = in_parallel(
            lambda part: _terms(Words.of(computed(part[:, 0], _PIECES))), chunks(texts)
        )
        every = np.sort(np.concatenate([terms for _, terms in parts]))
        starts = np.flatnonzero(run_starts(every))
        # Among equally frequent terms the hash decides, where scikit-learn leaves it to chance.
        frequent = np.argsort(-np.diff(starts, append=len(every)), kind="stable")
        self._terms = pl.Series(np.sort(every[starts[frequent[: self.max_features]]]))
        size = len(self._terms)
        containing = sum(
            np.bincount(self._counts(*part)[0] % max(size, 1), minlength=size) for part in parts
        )
        self._idf = np.log((1 + len(texts)) / (1 + containing)) + 1
        return self

    def transform_pairs(self, question1: Iterable[str], question2: Iterable[str]) -> Floats:
        first, second = _series(question1), _series(question2)
        if len(first) != len(second):
            raise InputError(f"There are {len(first)} first questions but {len(second)} second.")
        rows = pl.DataFrame({"question1": first, "question2": second})
        return np.vstack(in_parallel(self.features, chunks(rows)))

    def features(self, rows: pl.DataFrame) -> Floats:
        """One chunk's features, on the calling thread."""
        words = Words.of(computed(both_sides(rows), _PIECES))
        m, n = words.lengths.reshape(2, -1)
        ratio = np.minimum(m, n) / np.maximum(np.maximum(m, n), 1)
        return np.column_stack([self._cosine(words), jaccard(words), ratio, abs(m - n), m + n])

    def to_files(self) -> dict[str, bytes]:
        return array_files({"terms": self._fitted_terms().to_numpy(), "idf": self._idf})

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        builder = cls()
        builder._terms = pl.Series(read_array(files, "terms"))
        builder._idf = read_array(files, "idf")
        return builder

    def _fitted_terms(self) -> pl.Series:
        if self._terms is None:
            raise InputError("Call fit with the training questions first.")
        return self._terms

    def _counts(self, text: Ints, terms: Keys) -> tuple[Ints, Ints]:
        """The filled cells of the text-by-vocabulary matrix, in order, and their counts."""
        known = self._fitted_terms()
        column = pl.Series(terms).replace_strict(
            known, pl.int_range(len(known), eager=True), default=-1, return_dtype=pl.Int64
        )
        found = column.to_numpy()
        cells = np.sort((text * len(known) + found)[found >= 0])
        starts = np.flatnonzero(run_starts(cells))
        return cells[starts], np.diff(starts, append=len(cells))

    def _cosine(self, words: Words) -> Floats:
        pairs, size = len(words.lengths) // 2, max(len(self._idf), 1)
        cells, counts = self._counts(*_terms(words))
        text, column = np.divmod(cells, size)
        weights = counts * self._idf[column]
        norms = np.sqrt(totals(text, weights**2, 2 * pairs)).reshape(2, -1).prod(axis=0)
        half = text.searchsorted(pairs)
        _, a, b = np.intersect1d(
            cells[:half], cells[half:] - pairs * size, assume_unique=True, return_indices=True
        )
        dots = totals(text[a], weights[a] * weights[half + b], pairs)
        cosine: Floats = np.divide(dots, norms, out=np.zeros(pairs), where=norms > 0)
        return cosine


def _terms(words: Words) -> tuple[Ints, Keys]:
    """Unigrams and bigrams with their texts. Like scikit-learn, skip one-letter words."""
    long_enough = (words.vocabulary.str.len_chars() > 1).to_numpy()[words.code]
    text, unigrams = words.text[long_enough], hashes(words.vocabulary)[words.code[long_enough]]
    adjacent = text[1:] == text[:-1]
    bigrams = combine(unigrams[:-1], unigrams[1:])[adjacent]
    return np.concatenate([text, text[1:][adjacent]]), np.concatenate([unigrams, bigrams])


def _series(texts: Iterable[str]) -> pl.Series:
    return texts if isinstance(texts, pl.Series) else pl.Series(list(texts), dtype=pl.String)
