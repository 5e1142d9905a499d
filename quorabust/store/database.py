"""Connections and transactions: the one place that commits, and explains database errors."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import DateTime, Dialect
from sqlalchemy.types import TypeDecorator

from quorabust.core.errors import InputError, QuorabustError, Unavailable

_WRITER_LOCK = 0x51756F7261
_WAIT_SECONDS = 60
# PostgreSQL's classes for lost connections, lost races, full resources and restarts.
_TRANSIENT_STATES = ("08", "40", "53", "57")


class Utc(TypeDecorator[datetime]):
    """SQLite forgets time zones."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Database:
    """Writers take turns, on both databases, so a write transaction sees all earlier ones."""

    def __init__(self, url: str | sa.URL) -> None:
        self.engine = _engine(url)
        self.location = _location(self.engine.url)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", _configure_sqlite)

    @property
    def exists(self) -> bool:
        return not self.is_sqlite or Path(self.engine.url.database or "").exists()

    @contextmanager
    def transaction(self, write: bool) -> Iterator[sa.Connection]:
        with explained(self.engine.url), self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            elif write:
                # A stricter level would fix the view before the lock is won.
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_WRITER_LOCK)))
            else:
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection


def sqlite_file(path: Path) -> sa.URL:
    """Never parsed from text, where a ? or a % in a folder's name would mean something else."""
    return sa.URL.create("sqlite", database=str(path))


def read_only_query(url: str, query: str) -> Iterator[dict[str, Any]]:
    """Stream the rows of a user's own query. Nothing that it does is committed."""
    engine = _engine(url, any_database=True)
    if engine.dialect.name == "sqlite" and not Path(engine.url.database or "").exists():
        raise InputError(f"{_location(engine.url)}: no such database.")
    try:
        with explained(engine.url), engine.connect() as connection:
            if engine.dialect.name == "sqlite":
                connection.exec_driver_sql("PRAGMA query_only = ON")
            streaming = connection.execution_options(stream_results=True, no_parameters=True)
            yield from map(dict, streaming.exec_driver_sql(query).mappings())
    finally:
        engine.dispose()


def _engine(url: str | sa.URL, any_database: bool = False) -> sa.Engine:
    try:
        address = sa.make_url(url)
        # With an unescaped @, the rest of the password would be taken for the host, and shown.
        if "@" in (address.host or "") or ("@" in (address.database or "") and address.host):
            raise ValueError
    except (sa.exc.ArgumentError, ValueError):
        raise InputError(
            "A database URL can't be parsed. Write postgresql://USER:PASSWORD@HOST/DATABASE or "
            "sqlite:////PATH, with special characters in the password percent-encoded."
        ) from None
    arguments: dict[str, object] = {}
    if address.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        address, arguments = address.set(drivername="postgresql+psycopg"), {"connect_timeout": 10}
    elif address.drivername == "sqlite" and address.database not in (None, "", ":memory:"):
        address = address.set(database=str(Path(address.database or "").resolve()))
        arguments = {"timeout": _WAIT_SECONDS}
    elif not any_database:
        raise InputError("The database must be PostgreSQL or a SQLite file.")
    try:
        return sa.create_engine(
            address, connect_args=arguments, pool_pre_ping=True, hide_parameters=True
        )
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        raise QuorabustError(
            f"{_location(address)} needs a driver ({error}). For PostgreSQL, install "
            "Quorabust with its postgres extra."
        ) from None


def _location(url: sa.URL) -> str:
    """A password may also travel as a query parameter, so those are left out."""
    if url.get_backend_name() == "sqlite":
        return url.database or ""
    return url.set(query={}).render_as_string(hide_password=True)


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # we say BEGIN ourselves, so that it covers reads and DDL
    connection.execute("PRAGMA foreign_keys = ON")
    # Switching a new file to WAL ignores the busy timeout, so first users must take turns.
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if "locked" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


@contextmanager
def explained(url: sa.URL) -> Iterator[None]:
    try:
        yield
    except sa.exc.DBAPIError as error:
        cause = str(error.orig).strip().partition("\n")[0]
        state = getattr(error.orig, "sqlstate", None) or ""
        unreachable = (
            isinstance(error, sa.exc.OperationalError)
            and url.get_backend_name() != "sqlite"
            and not state
            and not any(word in cause for word in ("password", "does not exist", "pg_hba"))
        )
        transient = unreachable or state.startswith(_TRANSIENT_STATES) or "is locked" in cause
        raise (Unavailable if transient else QuorabustError)(f"{_location(url)}: {cause}") from None
