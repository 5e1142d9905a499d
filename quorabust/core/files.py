"""Files that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from quorabust.core.errors import InputError, QuorabustError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise QuorabustError(f"Can't write {path}: {error.strerror or error}.") from None


def write_file(path: Path, data: bytes) -> None:
    with atomic_write(path) as file:
        file.write(data)


def refuse_to_overwrite(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists, and is not overwritten; remove it or name another.")
