"""A registry and a store that belong together."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote

import sqlalchemy as sa

from quorabust.core.digests import Digest
from quorabust.core.errors import InputError, QuorabustError, Unavailable
from quorabust.core.settings import Settings
from quorabust.core.steps import Step
from quorabust.registry import schema as t
from quorabust.registry.database import Registry
from quorabust.registry.leases import Lease
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.records import add
from quorabust.store import Store, open_store
from quorabust.store.base import NAMED
from quorabust.store.database import sqlite_file

_registry = lru_cache(maxsize=8)(Registry)
_store = lru_cache(maxsize=8)(open_store)


@dataclass(frozen=True)
class Workspace:
    """With a `lease`, it writes only while that is held."""

    settings: Settings
    lease: Lease | None = None

    @cached_property
    def registry(self) -> Registry:
        url = self.settings.registry_url
        return _registry(url.get_secret_value() if url else _local_registry(self.settings.home))

    @cached_property
    def store(self) -> Store:
        return _store(self.settings.store_url or str(self.settings.home / "store"))

    def require_registry(self) -> None:
        """A command typed in the wrong folder shouldn't leave an empty registry there."""
        if not self.registry.exists:
            raise InputError(
                f"There is no registry at {self.registry.location}. If yours is elsewhere, set "
                "QUORABUST_HOME; otherwise train a first version.",
                Step("run", needs=("sources",), model=self.settings.name),
            )

    @contextmanager
    def reading(self) -> Iterator[ModelState]:
        self.require_registry()
        with self.registry.reading() as db:
            yield ModelState(db, self.settings.name)

    @contextmanager
    def consulting(self) -> Iterator[ModelState]:
        """Reading, for a block that also scores rows or fetches artifacts."""
        self.require_registry()
        with self.registry.consulting() as db:
            yield ModelState(db, self.settings.name)

    @contextmanager
    def writing(self, *artifacts: Digest | None) -> Iterator[ModelState]:
        """A write transaction whose rows may name these artifacts, which must be stored already."""
        newest = None
        with self.registry.writing() as db:
            if self.lease:
                self.lease.require(db)
            for digest in artifacts:
                if digest and not db.get(t.Artifact, digest):
                    # Checked under the writers' lock, which `gc` also holds while it deletes.
                    size = self.store.size(Store.key_of(digest))
                    if size is None:
                        raise Unavailable(f"Artifact {digest} left the store before it was named.")
                    newest = add(db, t.Artifact(digest=digest, size=size)).digest
            yield ModelState(db, self.settings.name)
        if newest:
            # By this, `gc` can tell a copy of the registry from before now. Any later mark will
            # do as well, so a failure here is no reason to repeat what has been committed.
            with suppress(QuorabustError):
                self.store.write(NAMED + newest, b"")


def _local_registry(home: Path) -> sa.URL:
    """Release 0.1.0 read the path as a URL, and so left some registries outside their workspace."""
    path = home / "registry.db"
    stray = Path(unquote(str(path).partition("?")[0]))
    is_stray = not path.exists() and (home / "store").is_dir() and stray.is_file()
    return sqlite_file(stray if is_stray else path)
