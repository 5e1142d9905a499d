"""The registry's database: its sessions, its migrations, and the lock that runs take turns by."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.orm import Session

from quorabust.core.errors import QuorabustError
from quorabust.store.database import Database, explained

REVISION = "0002"
_RUN_LOCKS = 0x5175


class Registry(Database):
    _migrated = False

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """One consistent view."""
        self.migrate()
        with self.transaction(write=False) as connection, Session(connection) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Commits if the block ends normally, and otherwise leaves no trace."""
        self.migrate()
        with self.transaction(write=True) as connection, Session(connection) as session:
            yield session
            session.flush()

    @contextmanager
    def turn(self, model: str, on_wait: Callable[[], object]) -> Iterator[None]:
        """One run of a model at a time. The lock dies with its process, so none is left behind."""
        key = zlib.crc32(model.encode()) >> 1
        if self.is_sqlite:
            from filelock import FileLock, Timeout

            lock = FileLock(f"{self.engine.url.database}.{key}.lock")
            try:
                held = lock.acquire(blocking=False)
            except Timeout:
                on_wait()
                held = lock.acquire()
            with held:
                yield
            return
        with explained(self.engine.url), self.engine.connect() as connection:
            try:
                connection.execution_options(isolation_level="AUTOCOMMIT")
                if not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(_RUN_LOCKS, key))):
                    on_wait()
                    connection.execute(sa.select(sa.func.pg_advisory_lock(_RUN_LOCKS, key)))
                yield
            finally:
                connection.invalidate()  # closing the connection releases the lock

    def migrate(self) -> None:
        """Create the tables, or bring older ones up to date."""
        if self._migrated and self.exists:
            return
        if not self.exists:
            self.engine.dispose()  # its connections may be to a file that has since been deleted
            Path(self.engine.url.database or "").parent.mkdir(parents=True, exist_ok=True)
        with self.transaction(write=False) as connection:
            revision = None
            if sa.inspect(connection).has_table("quorabust_revision"):
                revision = connection.scalar(sa.text("SELECT version_num FROM quorabust_revision"))
        if revision and revision > REVISION:
            raise QuorabustError(f"{self.location} was written by a newer Quorabust; upgrade.")
        if revision != REVISION:
            from quorabust.registry.migrations import upgrade  # Alembic is slow to import

            with self.transaction(write=True) as connection:
                upgrade(connection)
        self._migrated = True
