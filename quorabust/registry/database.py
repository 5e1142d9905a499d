"""The registry's database: its sessions and its migrations."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import ORMExecuteState, Session

from quorabust.core.errors import QuorabustError
from quorabust.store.database import Database, explained

REVISION = "0003"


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
    def consulting(self) -> Iterator[Session]:
        """For use beside long work: no transaction or connection is held between two queries.

        Rows never change, so a later query can only find more of them.
        """
        self.migrate()
        depth = 0

        def fetch_and_let_go(query: ORMExecuteState) -> sa.Result[Any]:
            nonlocal depth
            depth += 1  # an eager relationship is loaded in the midst of its parent's query
            try:
                rows = query.invoke_statement().freeze()
            finally:
                depth -= 1
            if not depth:
                query.session.commit()
            return rows()

        with explained(self.engine.url), Session(self.engine, expire_on_commit=False) as session:
            sa.event.listen(session, "do_orm_execute", fetch_and_let_go)
            yield session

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
