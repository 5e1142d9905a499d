"""What rows look like, for telling two query mixes apart."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy

from quorabust.core.arrays import Array
from quorabust.kinds.words import Words


@dataclass(frozen=True)
class Traits:
    """Row `row[k]` has the trait `names[code[k]]`."""

    row: Array
    code: Array
    names: pl.Series

    @classmethod
    def one_each(cls, code: Array, names: Sequence[str]) -> "Traits":
        return cls(np.arange(len(code)), code, pl.Series(names))

    @classmethod
    def of_sizes(cls, sizes: Array, edges: Sequence[int], what: str, unit: str) -> "Traits":
        spans = zip((0, *edges), edges, strict=False)
        names = [f"{what} of {low} to {high - 1} {unit}" for low, high in spans]
        names.append(f"{what} of {edges[-1]} {unit} or more")
        return cls.one_each(np.searchsorted(edges, sizes, "right"), names)

    @classmethod
    def of_words(cls, words: Words, rows: int) -> "Traits":
        return cls(words.text % rows, words.code, '"' + words.vocabulary + '"')


@dataclass(frozen=True)
class Profile:
    """A named column for each trait."""

    traits: "scipy.sparse.csr_array"
    names: pl.Series

    @classmethod
    def of(cls, rows: int, *parts: Traits) -> "Profile":
        starts = np.cumsum([0, *(len(part.names) for part in parts)])
        row = np.concatenate([part.row for part in parts])
        column = np.concatenate([part.code + starts[k] for k, part in enumerate(parts)])
        traits = scipy.sparse.csr_array((np.ones(len(row)), (row, column)), (rows, starts[-1]))
        return cls(traits.sign(), pl.concat(part.names for part in parts))
