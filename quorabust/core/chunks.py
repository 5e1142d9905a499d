"""Work on rows in pieces that fit the processor's cache, on every core."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import polars as pl
from threadpoolctl import threadpool_limits

Piece = TypeVar("Piece")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_LARGEST, _SMALLEST = 6000, 1000
_LARGEST_BYTES = 1_500_000
_BLAS = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Its sums, and so hashes, vary with threads. The limit is global, so fits take turns."""
    with _BLAS, threadpool_limits(1, "blas"):
        yield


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
