"""Texts as flat arrays of words, so that no feature needs a Python loop over rows."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from quorabust.core.arrays import Ints
from quorabust.data.cells import computed
from quorabust.data.keys import FOLDED

# Scripts that don't put spaces between words get a token for each character.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
# Lower case, with a space for each run of punctuation.
CLEANED = FOLDED.str.replace_all(r"[^\w ]+", " ").str.strip_chars()


def split(texts: pl.Expr, by_character: bool) -> pl.Expr:
    """Cleaned texts as lists for `Words.of`, with or without a token per unspaced character."""
    return (texts.str.replace_all(_UNSPACED, " ${0} ") if by_character else texts).str.split(" ")


@dataclass(frozen=True)
class Words:
    """For each word in reading order, its `text` and its `code` in this batch's vocabulary."""

    vocabulary: pl.Series
    code: Ints
    text: Ints
    lengths: Ints

    @classmethod
    def of(cls, pieces: pl.Series) -> "Words":
        exploded = pieces.to_frame("piece").with_row_index("text").explode("piece")
        flat = exploded["piece"]
        vocabulary = flat.unique(maintain_order=True)
        code = flat.cast(pl.Enum(vocabulary)).to_physical().to_numpy().astype(np.int64)
        # Two spaces in a row leave an empty piece between them.
        is_word = (vocabulary != "").to_numpy()[code]
        text = exploded["text"].to_numpy()[is_word].astype(np.int64)
        return cls(vocabulary, code[is_word], text, np.bincount(text, minlength=len(pieces)))

    @classmethod
    def in_texts(cls, texts: pl.Series, characters: int = 1000) -> "Words":
        """Of each text's start, which bounds the time and memory that long ones take."""
        return cls.of(computed(texts.str.slice(0, characters), split(CLEANED, by_character=True)))
