"""What two questions share and don't: by word, stem and bigram, and as strings.

Terms are hashed into buckets, so there is no vocabulary to look up and no unknown word.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from rapidfuzz import distance, process

from quorabust.arrays import Array, Bools, Keys, run_starts
from quorabust.data.keys import combine, hashes
from quorabust.kinds.pairs.words import (
    FIRST_ONLY,
    SECOND_ONLY,
    SHARED,
    Overlap,
    Words,
    both_sides,
    cleaned,
    spaced,
)

BITS = 20
VIEWS = ("word", "stem", "bigram")
_STEM_LETTERS = 4
# Edit distance is quadratic, and the start of a long text says enough.
_COMPARED_CHARACTERS = 400
_MAX_SWAPS = 16
Features = dict[str, Array]


@dataclass(frozen=True)
class Comparison:
    """The part of a chunk's features that needs no training. Each pair's shorter text is first."""

    texts: Keys
    views: dict[str, Overlap]
    swaps: Overlap
    features: Features

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "Comparison":
        pairs = len(rows)
        texts = _shorter_first(cleaned(both_sides(rows)).str.strip_chars())
        words = Words.of(spaced(texts))
        word = hashes(words.vocabulary)[words.code]
        stem = _bucket(hashes(words.vocabulary.str.slice(0, _STEM_LETTERS))[words.code])
        # The first word makes a bigram with the start of its text: "why" there is telling.
        previous = np.where(run_starts(words.text), np.uint64(1), np.roll(word, 1))
        terms = {"word": _bucket(word), "stem": stem, "bigram": _bucket(combine(previous, word))}
        views = {name: Overlap.of(pairs, words.text, terms[name], BITS) for name in VIEWS}
        numeric = words.vocabulary.str.contains(r"\d").to_numpy()[words.code]
        numbers = Overlap.of(pairs, words.text[numeric], terms["word"][numeric], BITS).by_side()
        features = {
            **by_side("numbers", numbers),
            **_order_features(words, _is_shared(views["stem"], words.text % max(pairs, 1), stem)),
            **_string_features(texts),
        }
        swaps = _swaps(views["word"])
        return cls(texts.hash().to_numpy(), views, swaps, features)


def by_side(name: str, values: Array) -> Features:
    sides = ("shorter_only", "longer_only", "shared")
    return {f"{name}_{side}": row for side, row in zip(sides, values, strict=True)}


def _bucket(keys: Keys) -> Array:
    return (keys >> np.uint64(64 - BITS)).view(np.int64)


def _shorter_first(texts: pl.Series) -> pl.Series:
    """A fixed order lets features tell the sides apart, and makes swapping them change nothing."""
    pairs = len(texts) // 2
    sides = pl.DataFrame({"a": texts[:pairs], "b": texts[pairs:]})
    a, b = pl.col("a"), pl.col("b")
    longer = a.str.len_bytes().cast(pl.Int64) - b.str.len_bytes()
    swap = sides.select((longer > 0) | ((longer == 0) & (a > b))).to_series().to_numpy()
    first = np.arange(pairs) + pairs * swap
    return texts.gather(np.concatenate([first, np.arange(pairs) + pairs * ~swap]))


def _is_shared(overlap: Overlap, row: Array, term: Array) -> Bools:
    found = ((overlap.row.astype(np.int64) << BITS) | overlap.term).searchsorted(
        (row << BITS) | term
    )
    shared: Bools = overlap.side[found] == SHARED
    return shared


def _order_features(words: Words, shared: Bools) -> Features:
    """Where in each text the unmatched words stand."""
    text, length = words.text[~shared], words.lengths
    position = np.flatnonzero(~shared) - (length.cumsum() - length)[text]

    def per_text(values: Array | None) -> Array:
        return np.bincount(text, values, len(length))

    columns = {
        "words": length,
        "unmatched_position": per_text((position + 0.5) / length[text])
        / np.maximum(per_text(None), 1),
        "unmatched_runs": per_text((position == 0) | np.roll(shared, 1)[~shared]),
        "first_word_unmatched": per_text(position == 0),
        "last_word_unmatched": per_text(position == length[text] - 1),
    }
    return {
        f"{name}_{side}": half
        for name, values in columns.items()
        for side, half in zip(("shorter", "longer"), values.reshape(2, -1), strict=True)
    }


def _string_features(texts: pl.Series) -> Features:
    starts = texts.str.slice(0, _COMPARED_CHARACTERS)
    strings, pairs = starts.to_list(), len(texts) // 2
    m, n = starts.str.len_chars().to_numpy().reshape(2, -1) + 1.0
    common, edits, prefix, suffix = (
        process.cpdist(strings[:pairs], strings[pairs:], scorer=scorer)
        for scorer in (
            distance.LCSseq.similarity,
            distance.Levenshtein.distance,
            distance.Prefix.similarity,
            distance.Postfix.similarity,
        )
    )
    return {
        "characters_shorter": m,
        "characters_longer": n,
        "character_ratio": m / n,
        "subsequence_of_both": 2 * common / (m + n),
        "subsequence_of_shorter": common / m,
        "edit_share": edits / n,
        "common_prefix": prefix,
        "common_suffix": suffix,
    }


def _swaps(words: Overlap) -> Overlap:
    """In pairs that differ little, each word of one side with each of the other: "buy"/"sell"."""
    counts = words.by_side()
    few = (counts[FIRST_ONLY] * counts[SECOND_ONLY] <= _MAX_SWAPS)[words.row]
    first, second = (few & (words.side == side) for side in (FIRST_ONLY, SECOND_ONLY))
    partners = counts[SECOND_ONLY][words.row[first]]
    row, a = np.repeat(words.row[first], partners), np.repeat(words.term[first], partners)
    nth = np.arange(len(row)) - np.repeat(partners.cumsum() - partners, partners)
    b = words.term[second][words.row[second].searchsorted(row) + nth]
    term = _bucket(combine(np.minimum(a, b).astype(np.uint64), np.maximum(a, b).astype(np.uint64)))
    return Overlap(words.pairs, row, term, np.zeros(len(row), dtype=np.int8))
