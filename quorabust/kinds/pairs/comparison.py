"""What two questions share and don't: by word, stem and bigram, and as strings.

Terms are hashed into buckets, so there is no vocabulary to look up and no unknown word.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from rapidfuzz import distance, process

from quorabust.core.arrays import Array, Bools, Keys, run_starts
from quorabust.data.cells import TEXT, computed_with
from quorabust.data.keys import combine, hashes
from quorabust.kinds.pairs.overlap import FIRST_ONLY, SECOND_ONLY, SHARED, Overlap, both_sides
from quorabust.kinds.words import CLEANED, Words, split

BITS = 20
VIEWS = ("word", "stem", "bigram")
_STEM_LETTERS = 4
# Edit distance is quadratic, and the start of a long text says enough.
_COMPARED_CHARACTERS = 400
_MAX_SWAPS = 16
_BYTES = TEXT.str.len_bytes()
_OF_TEXT = (
    split(TEXT, by_character=True).alias("pieces"),
    TEXT.str.slice(0, _COMPARED_CHARACTERS).alias("start"),
    TEXT.str.len_chars().clip(upper_bound=_COMPARED_CHARACTERS).alias("characters"),
    TEXT.hash().alias("hash"),
)
_OF_WORD = (
    TEXT.str.slice(0, _STEM_LETTERS).alias("stem"),
    TEXT.str.contains(r"\d").alias("numeric"),
)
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
        texts = (
            _shorter_first(*computed_with(both_sides(rows), CLEANED, _BYTES))
            .to_frame("text")
            .select_seq(_OF_TEXT)
        )
        words = Words.of(texts["pieces"])
        vocabulary = words.vocabulary.to_frame("text").select_seq(_OF_WORD)
        word = hashes(words.vocabulary)[words.code]
        stem = _bucket(hashes(vocabulary["stem"])[words.code])
        # The first word makes a bigram with the start of its text: "why" there is telling.
        previous = np.where(run_starts(words.text), np.uint64(1), np.roll(word, 1))
        terms = {"word": _bucket(word), "stem": stem, "bigram": _bucket(combine(previous, word))}
        views = {name: Overlap.of(pairs, words.text, terms[name], BITS) for name in VIEWS}
        numeric = vocabulary["numeric"].to_numpy()[words.code]
        numbers = Overlap.of(pairs, words.text[numeric], terms["word"][numeric], BITS).by_side()
        features = {
            **by_side("numbers", numbers),
            **_order_features(words, _is_shared(views["stem"], words.text % max(pairs, 1), stem)),
            **_string_features(texts),
        }
        swaps = _swaps(views["word"])
        return cls(texts["hash"].to_numpy(), views, swaps, features)


def by_side(name: str, values: Array) -> Features:
    sides = ("shorter_only", "longer_only", "shared")
    return {f"{name}_{side}": row for side, row in zip(sides, values, strict=True)}


def _bucket(keys: Keys) -> Array:
    return (keys >> np.uint64(64 - BITS)).view(np.int64)


def _shorter_first(texts: pl.Series, sizes: pl.Series) -> pl.Series:
    """A fixed order lets features tell the sides apart, and makes swapping them change nothing."""
    pairs = len(texts) // 2
    m, n = sizes.to_numpy().reshape(2, -1)
    swap = (m > n) | ((m == n) & (texts.slice(0, pairs) > texts.slice(pairs)).to_numpy())
    first = np.arange(pairs) + pairs * swap
    return texts[np.concatenate([first, np.arange(pairs) + pairs * ~swap]).astype(np.uint32)]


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


def _string_features(texts: pl.DataFrame) -> Features:
    strings, pairs = texts["start"].to_list(), len(texts) // 2
    m, n = texts["characters"].to_numpy().reshape(2, -1) + 1.0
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
