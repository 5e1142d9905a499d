"""Where scores are written, and what they may replace there."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from quorabust.core.errors import InputError
from quorabust.core.files import atomic_write
from quorabust.core.settings import InputSettings
from quorabust.data.reader import read_batches
from quorabust.data.sources import Source, check_names, file_source
from quorabust.kinds.kind import Kind
from quorabust.store import Store
from quorabust.store.base import OUTPUTS

if TYPE_CHECKING:
    from quorabust.store.s3 import S3Store


def refuse_to_replace_labels(out: str, kind: Kind, settings: InputSettings) -> None:
    with _existing(out) as found:
        if found and _has_labels(found, kind, settings):
            raise InputError(f"{out} holds labelled rows, and is not overwritten; name another.")


def refuse_to_replace_others_work(out: str, store: Store) -> None:
    """Nobody watches a flow, so it replaces only bytes that a flow wrote, unedited since."""
    with _existing(out) as found:
        if found and store.size(OUTPUTS + found.digest()) is None:
            raise InputError(
                f"{out} exists, and is not as this flow wrote it, so it is not overwritten. Name "
                "another, or remove it if nobody needs it."
            )


@contextmanager
def destination(out: str, remembered_in: Store | None = None) -> Iterator[BinaryIO]:
    """The file appears whole or not at all."""
    with _staged(out) as file:
        yield file
        if remembered_in:
            file.flush()
            remembered_in.write(OUTPUTS + file_source(out, Path(file.name)).digest(), b"")


@contextmanager
def _staged(out: str) -> Iterator[BinaryIO]:
    if not out.startswith("s3://"):
        with atomic_write(Path(out).expanduser()) as file:
            yield file
        return
    with _scratch_file(out) as path:
        with atomic_write(path) as file:
            yield file
        bucket, key = _in_s3(out)
        bucket.upload(path, key)


@contextmanager
def _existing(out: str) -> Iterator[Source | None]:
    """An empty file holds nothing to lose."""
    check_names([out])
    if not out.startswith("s3://"):
        path = Path(out).expanduser()
        yield file_source(out, path) if path.is_file() and path.stat().st_size else None
        return
    bucket, key = _in_s3(out)
    with _scratch_file(out) as path:
        if size := bucket.size(key):
            bucket.download(key, path)
        yield file_source(out, path) if size else None


def _has_labels(source: Source, kind: Kind, settings: InputSettings) -> bool:
    """Under our names or the user's. An earlier output may carry its input's labels."""
    for reading in (settings, InputSettings()):
        with (
            suppress(InputError),
            closing(read_batches(source, kind.labelled_columns, reading, 1)) as batches,
        ):
            return not {kind.outcomes.decision, "error"} <= {*next(batches).original.columns}
    return False


@contextmanager
def _scratch_file(out: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="quorabust-") as folder:
        yield Path(folder) / f"scores{Path(out).suffix}"


def _in_s3(out: str) -> tuple["S3Store", str]:
    from quorabust.store.s3 import S3Store

    bucket, _, key = out.removeprefix("s3://").partition("/")
    return S3Store(f"s3://{bucket}"), key
