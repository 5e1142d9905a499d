"""A scorer's parts and arrays as plain files. Nothing is pickled."""

import io
from collections.abc import Mapping

import numpy as np

from quorabust.core.arrays import Array


def within(folder: str, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """A part's files, as those of the scorer that holds it."""
    return {f"{folder}/{name}": data for name, data in files.items()}


def part_of(files: Mapping[str, bytes], folder: str) -> dict[str, bytes]:
    prefix = f"{folder}/"
    return {name[len(prefix) :]: data for name, data in files.items() if name.startswith(prefix)}


def array_files(arrays: Mapping[str, Array]) -> dict[str, bytes]:
    return {f"{name}.npy": array_bytes(array) for name, array in arrays.items()}


def read_array(files: Mapping[str, bytes], name: str) -> Array:
    return array_of(files[f"{name}.npy"])


def array_bytes(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def array_of(data: bytes) -> Array:
    array: Array = np.load(io.BytesIO(data), allow_pickle=False)
    return array
