"""The traits by which one mix of question pairs differs from another."""

import numpy as np
import polars as pl
import scipy

from quorabust.data.cells import computed
from quorabust.kinds.kind import Profile
from quorabust.kinds.pairs.words import CLEANED, Words, both_sides, jaccard, split

_LENGTHS = (8, 12, 16, 20, 26, 34, 48, 72, 120)


def profile(rows: pl.DataFrame) -> Profile:
    """Words show a change of topic; length and overlap, a change in how pairs are proposed."""
    count = len(rows)
    words = Words.of(computed(both_sides(rows), split(CLEANED, by_character=True)))
    length = np.searchsorted(_LENGTHS, words.lengths[:count] + words.lengths[count:], "right")
    overlap = np.minimum((jaccard(words) * 10).astype(np.int64), 9)
    names = [
        *(f"pairs of {a} to {b - 1} words" for a, b in zip((0, *_LENGTHS), _LENGTHS, strict=False)),
        f"pairs of {_LENGTHS[-1]} words or more",
        *(f"pairs sharing {tenth}0% to {tenth + 1}0% of their words" for tenth in range(10)),
    ]
    row = np.concatenate([np.arange(count), np.arange(count), words.text % count])
    column = np.concatenate([length, len(_LENGTHS) + 1 + overlap, len(names) + words.code])
    shape = (count, len(names) + len(words.vocabulary))
    traits = scipy.sparse.csr_array((np.ones(len(row)), (row, column)), shape).sign()
    return Profile(traits, pl.concat([pl.Series(names), '"' + words.vocabulary + '"']))
