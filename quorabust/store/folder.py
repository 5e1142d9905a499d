"""A store in a local folder."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from quorabust.core.files import write_file
from quorabust.store.base import Store, StoredObject


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root
        self.location = str(root)

    def read(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.root / key).read_bytes()
        return None

    def write(self, key: str, data: bytes) -> None:
        write_file(self.root / key, data)

    def size(self, key: str) -> int | None:
        with suppress(FileNotFoundError):
            return (self.root / key).stat().st_size
        return None

    def delete(self, key: str) -> None:
        (self.root / key).unlink(missing_ok=True)

    def objects(self, under: str) -> Iterator[StoredObject]:
        for path in filter(Path.is_file, (self.root / under).rglob("*")):
            # A running flow may rename its unfinished write at any moment.
            with suppress(FileNotFoundError):
                stat = path.stat()
                written_at = datetime.fromtimestamp(stat.st_mtime, UTC)
                yield StoredObject(path.relative_to(self.root).as_posix(), stat.st_size, written_at)
