"""Work on rows in pieces that fit the processor's cache, on every core."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

Piece = TypeVar("Piece")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_LARGEST, _SMALLEST = 6000, 1000
_LARGEST_BYTES = 1_500_000


def chunks(rows: pl.DataFrame) -> list[pl.DataFrame]:
    size = min(_LARGEST, max(_SMALLEST, -(-len(rows) // CORES)))
    size = min(size, 1 + int(_LARGEST_BYTES * len(rows) / max(rows.estimated_size(), 1)))
    return [rows.slice(start, size) for start in range(0, max(len(rows), 1), size)]


def in_parallel(work: Callable[[Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
    """Threads suffice: NumPy, Polars, RapidFuzz and XGBoost all release the interpreter lock."""
    if len(pieces) == 1:
        return [work(pieces[0])]
    with ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(work, pieces))
