"""What is read, sampled, labelled and scored together. Unless a kind says otherwise, one row."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from quorabust.core.arrays import Array, Ints
from quorabust.core.settings import InputSettings
from quorabust.data.columns import Columns
from quorabust.data.graph import independent_groups
from quorabust.data.reader import Batch, read_batches
from quorabust.data.sources import Source


class Unit:
    name = "labels"
    key = "row"
    # One unit's labels say about as much as those of so many lone rows.
    worth = 1
    # Up to so many rows that share a question do so by chance, and may be drawn apart.
    chance_repeats = 3
    large_components_train = True
    callers_share_batches = True

    def batches(self, source: Source, columns: Columns, settings: InputSettings) -> Iterator[Batch]:
        return read_batches(source, columns, settings)

    def groups(self, rows: pl.DataFrame) -> Ints:
        return independent_groups(rows)

    def lots(self, rows: pl.DataFrame, rng: np.random.Generator, seed: int) -> Array:
        """A random number for each row, the same throughout a unit."""
        return rng.random(len(rows))

    def sampled(
        self, rows: list[dict[str, Any]], share: float, request: str
    ) -> list[dict[str, Any]]:
        """What the decision log keeps of a request's rows."""
        return [row for row in rows if random.random() < share]
