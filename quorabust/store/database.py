"""Connections and transactions: the one place that commits, and explains database errors."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy import DateTime, Dialect, Text
from sqlalchemy.pool import ConnectionPoolEntry
from sqlalchemy.types import TypeDecorator

from quorabust.core.errors import InputError, QuorabustError, Unavailable

_WAIT_SECONDS = 60
# How long PostgreSQL may be silent. A pooled connection that fails its ping is simply replaced.
PING_SECONDS, READ_SECONDS, WRITE_SECONDS = 5.0, 30.0, 70.0
# All of it is local to the transaction, so that it holds behind a pooler too. A stricter level of
# isolation would fix the view before the lock is won. A writer that freezes is thrown out.
_BEGIN_WRITING = f"""
SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '{_WAIT_SECONDS}s';
SET LOCAL idle_in_transaction_session_timeout = '120s'
"""
# PostgreSQL's codes for lost connections and races, full resources, timeouts and restarts.
_TRANSIENT_STATES = ("08", "25P03", "40", "53", "55P03", "57")


class RowRefused(QuorabustError):
    """The database won't take some value, however often it is offered."""


class StorableText(TypeDecorator[str]):
    """PostgreSQL takes no NUL, and neither database half of a surrogate pair."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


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

    writers_lock = 0x51756F7261

    def __init__(self, url: str | sa.URL) -> None:
        self.engine = _engine(url)
        self.location = _location(self.engine.url)
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        if self.is_sqlite:
            sa.event.listen(self.engine, "do_connect", _connect_to_sqlite)
            sa.event.listen(self.engine, "checkin", _forget_if_read_only)
        else:
            sa.event.listen(self.engine, "checkout", _timeout_of(READ_SECONDS))
            sa.event.listen(self.engine, "checkin", _timeout_of(PING_SECONDS))

    @property
    def exists(self) -> bool:
        return not self.is_sqlite or Path(self.engine.url.database or "").exists()

    @contextmanager
    def transaction(self, write: bool) -> Iterator[sa.Connection]:
        with explained(self.engine.url), self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            elif write:
                _timeout_of(WRITE_SECONDS)(connection.connection.dbapi_connection)
                connection.exec_driver_sql(_BEGIN_WRITING)
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(self.writers_lock)))
            else:
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection


def sqlite_file(path: Path) -> sa.URL:
    """Never parsed from text, where a ? or a % in a folder's name would mean something else."""
    return sa.URL.create("sqlite", database=str(path))


def read_only_query(url: str, query: str, timeout: float) -> Iterator[dict[str, Any]]:
    """Stream the rows of a user's own query. Nothing that it does is committed."""
    engine = _engine(url, any_database=True)
    if engine.dialect.name == "sqlite" and not Path(engine.url.database or "").exists():
        raise InputError(f"{_location(engine.url)}: no such database.")
    try:
        with explained(engine.url), engine.connect() as connection:
            if engine.dialect.name == "sqlite":
                connection.exec_driver_sql("PRAGMA query_only = ON")
            elif engine.driver == "psycopg":
                _timeout_of(timeout)(connection.connection.dbapi_connection)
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
        # A pooler may run each transaction on another session, which lacks what was prepared.
        arguments = {"connect_timeout": 10, "prepare_threshold": None}
        address = address.set(drivername="postgresql+psycopg")
    elif address.drivername == "sqlite" and address.database not in (None, "", ":memory:"):
        address = address.set(database=str(Path(address.database or "").resolve()))
        arguments = {"timeout": _WAIT_SECONDS}
    elif not any_database:
        raise InputError("The database must be PostgreSQL or a SQLite file.")
    try:
        engine = sa.create_engine(
            address, connect_args=arguments, pool_pre_ping=True, hide_parameters=True
        )
    except (ImportError, sa.exc.NoSuchModuleError) as error:
        raise QuorabustError(
            f"{_location(address)} needs a driver ({error}). For PostgreSQL, install "
            "Quorabust with its postgres extra."
        ) from None
    if engine.driver == "psycopg":
        sa.event.listen(engine, "do_connect", _connect_to_postgresql)
    return engine


def _location(url: sa.URL) -> str:
    """A password may also travel as a query parameter, so those are left out."""
    if url.get_backend_name() == "sqlite":
        return url.database or ""
    return url.set(query={}).render_as_string(hide_password=True)


def _connect_to_postgresql(_: Dialect, __: object, words: list[Any], named: dict[str, Any]) -> Any:
    from quorabust.store.postgres import TimedConnection  # its driver is an extra

    connection = TimedConnection.connect(*words, **named)
    connection.timeout = READ_SECONDS
    return connection


def _timeout_of(seconds: float) -> Callable[..., None]:
    def set_on(connection: Any, *_: object) -> None:
        if connection is not None:
            connection.timeout = seconds

    return set_on


def _connect_to_sqlite(
    _: Dialect, record: ConnectionPoolEntry, words: list[Any], named: dict[str, Any]
) -> sqlite3.Connection:
    path, named = Path(words[0]), {**named, "isolation_level": None}  # we say BEGIN ourselves
    record.info["is_read_only"] = path.exists() and not os.access(path.parent, os.W_OK)
    if record.info["is_read_only"]:
        # A reader of WAL must make side files, unless a writer has, or the file can't change.
        mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
        return sqlite3.Connection(f"{path.as_uri()}?{mode}", **{**named, "uri": True})
    _configure_sqlite(connection := sqlite3.Connection(path, **named))
    return connection


def _forget_if_read_only(_: object, record: ConnectionPoolEntry) -> None:
    """Its owner may write to the file meanwhile, which such a connection would never notice."""
    if record.info.get("is_read_only"):
        record.invalidate()


def _configure_sqlite(connection: sqlite3.Connection) -> None:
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
        is_the_rows = isinstance(error, sa.exc.DataError | sa.exc.IntegrityError)
        kind = Unavailable if transient else RowRefused if is_the_rows else QuorabustError
        raise kind(f"{_location(url)}: {cause}") from None
    except sa.exc.TimeoutError:
        raise Unavailable(f"{_location(url)}: every connection to it is busy.") from None
