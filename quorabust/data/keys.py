"""When two texts are one question, and two rows one row.

These keys are stored in every model's ledger. Changing them needs a migration.
"""

import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from quorabust.core.arrays import Floats, Keys
from quorabust.data.cells import TEXT, computed_with, normalised

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SCRAMBLE = np.uint64(0xBF58476D1CE4E5B9)
FOLDED = normalised("NFKC").str.to_lowercase()
_WRITTEN = FOLDED.str.replace_all(r"\s{2,}|[^\S ]", " ").str.strip_chars()
_LETTERS = TEXT.str.replace_all(r"[^\w ]+", "").cast(pl.Binary)


def hashes(texts: pl.Series) -> Keys:
    """Polars' own hash may change between its releases; this one is fixed."""
    return np.fromiter(
        map(xxh3_64_intdigest, texts.cast(pl.Binary).to_list()), np.uint64, len(texts)
    )


def combine(first: Keys, second: Keys) -> Keys:
    mixed = (first * _GOLDEN) ^ second
    mixed ^= mixed >> np.uint64(31)
    return mixed * _SCRAMBLE


def lots(keys: Keys, purpose: int = 0) -> Floats:
    """A number from 0 to 1 for each key, as good as random, and the same on every run."""
    drawn: Floats = combine(keys, np.full(len(keys), purpose, dtype=np.uint64)) / 2.0**64
    return drawn


def text_keys(texts: pl.Series) -> tuple[Keys, Keys]:
    """Two keys for each text: as written, and as a question.

    The first ignores case and the amount of spacing, and finds repeated rows. The second
    ignores punctuation and spaces too, and keeps roles apart. It may join "C++" with "C#",
    which costs nothing, but it never parts two texts that a scorer can't tell apart.
    """
    written, letters = computed_with(texts, _WRITTEN, _LETTERS)
    return hashes(written), _question_keys(written, letters)


def question_keys(rows: pl.DataFrame, inputs: tuple[str, ...]) -> Keys:
    """A row of keys for each of `inputs`."""
    texts = pl.concat([rows[name] for name in inputs])
    return _question_keys(*computed_with(texts, _WRITTEN, _LETTERS)).reshape(len(inputs), -1)


def _question_keys(written: pl.Series, letters: pl.Series) -> Keys:
    bare = [text.replace(b" ", b"") for text in letters.to_list()]
    keys = np.fromiter(map(xxh3_64_intdigest, bare), np.uint64, len(bare))
    if len(only_symbols := np.flatnonzero(keys == xxh3_64_intdigest(b""))):
        keys[only_symbols] = hashes(written.gather(only_symbols))
    return keys


def with_keys(rows: pl.DataFrame, inputs: tuple[str, ...]) -> pl.DataFrame:
    """Add each side's question key and written key, and a row key that ignores their order."""
    count = len(rows)
    exact, question = text_keys(pl.concat([rows[inputs[0]], rows[inputs[-1]]]))
    first, second = exact[:count], exact[count:]
    return rows.with_columns(
        left=pl.Series(question[:count]),
        right=pl.Series(question[count:]),
        left_written=pl.Series(first),
        right_written=pl.Series(second),
        row=pl.Series(combine(np.minimum(first, second), np.maximum(first, second))),
    )
