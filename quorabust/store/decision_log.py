"""What was decided for each request, and, only if asked for, a sample of the traffic's text.

It expires, so it lives in tables of its own and not in the append-only registry.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from quorabust.core.errors import InputError, QuorabustError
from quorabust.core.settings import Settings
from quorabust.store.database import Database, RowRefused, Utc, sqlite_file

_TABLES = sa.MetaData()
DECISIONS = sa.Table(
    "decisions",
    _TABLES,
    sa.Column("request_id", sa.String(32), primary_key=True),
    sa.Column("at", Utc, nullable=False, index=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("version", sa.Integer),
    sa.Column("version_hash", sa.String(64), nullable=False),
    sa.Column("stale", sa.Boolean),
    sa.Column("probs", sa.JSON, nullable=False),
    sa.Column("decided", sa.JSON, nullable=False),
    sa.Column("decision_threshold", sa.Double, nullable=False),
    sa.Column("decision_threshold_source", sa.Text, nullable=False),
)
TRAFFIC = sa.Table(
    "traffic",
    _TABLES,
    sa.Column("at", Utc, nullable=False, index=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("inputs", sa.JSON, nullable=False),
)
_Entry = tuple[sa.Table, dict[str, Any], int]
_BATCH_ROWS = 5000
_FLUSH_SECONDS, _PURGE_SECONDS, _LAST_FLUSH_SECONDS = 0.5, 600, 10
_MAX_WAITING_SCORES = 2_000_000
_NEWEST_TRAFFIC = 5000


class _LogDatabase(Database):
    """It may share the registry's database, but must never hold up the registry's writers."""

    writers_lock = Database.writers_lock + 1


class DecisionLog:
    """`record` only queues. A thread writes, so a slow or failed database delays no request."""

    def __init__(self, settings: Settings, model: str | None = None) -> None:
        url = settings.decision_log_url
        default = sqlite_file(settings.home / "decisions.db")
        self.database = _LogDatabase(url.get_secret_value() if url else default)
        self.model, self.settings = model or settings.name, settings.serving
        self._overflowed = self._refused = 0
        self.problem: str | None = None
        self._waiting: deque[_Entry] = deque()
        # Each is changed by one thread only, so none needs a lock.
        self._queued = self._written = 0
        self._purged_at: float | None = None

    @property
    def dropped(self) -> int:
        return self._overflowed + self._refused

    def record(self, answer: object, decision: str, traffic: Iterable[dict[str, Any]]) -> None:
        """`answer` has a field for each column, and one named `decision`."""
        if self._queued - self._written > _MAX_WAITING_SCORES:
            self._overflowed += 1
            return
        stamp = {"at": datetime.now(UTC), "model": self.model}
        known = {**stamp, "decided": {decision: getattr(answer, decision)}}
        facts = {c.name: getattr(answer, c.name) for c in DECISIONS.c if c.name not in known}
        self._queue(DECISIONS, facts | known, len(facts["probs"]))
        for inputs in traffic:
            # A missing value may come as NaN, which JSON doesn't have.
            values = {name: value if value == value else None for name, value in inputs.items()}
            self._queue(TRAFFIC, {"inputs": values, **stamp}, len(inputs))

    def _queue(self, table: sa.Table, row: dict[str, Any], scores: int) -> None:
        size = 20 + scores  # a row itself takes the memory of about twenty probabilities
        self._queued += size
        self._waiting.append((table, row, size))

    def flush(self) -> None:
        """Rows stay queued until they are committed, so an outage loses none that fit."""
        try:
            if self._purged_at is None or time.monotonic() - self._purged_at > _PURGE_SECONDS:
                self._purge()
            while count := min(len(self._waiting), _BATCH_ROWS):
                self._write_first(count)
                if count < _BATCH_ROWS:
                    break
        except (QuorabustError, OSError) as error:
            if self.problem is None:
                logging.getLogger("quorabust").info(f"The decision log can't be written. {error}")
            self.problem = f"The decision log can't be written. {error}"
        else:
            self.problem = None

    def create(self) -> None:
        if not self.database.exists:
            Path(self.database.location).parent.mkdir(parents=True, exist_ok=True)
            Path(self.database.location).touch(0o600)
        with self.database.transaction(write=True) as connection:
            _TABLES.create_all(connection)

    def _purge(self) -> None:
        self.create()
        oldest = datetime.now(UTC) - timedelta(days=self.settings.retention_days)
        with self.database.transaction(write=True) as connection:
            for table in (DECISIONS, TRAFFIC):
                expired = table.delete().where(table.c.at < oldest, table.c.model == self.model)
                connection.execute(expired)
        self._purged_at = time.monotonic()

    def _write_first(self, count: int) -> None:
        """A row that can never be written is found by halving, counted as lost, and passed over."""
        try:
            self._insert([self._waiting[k] for k in range(count)])
        except (RowRefused, sa.exc.StatementError, TypeError, ValueError):
            if count > 1:
                self._write_first(count // 2)
                self._write_first(count - count // 2)
                return
            self._refused += 1
        self._written += sum(self._waiting.popleft()[2] for _ in range(count))

    def _insert(self, batch: list[_Entry]) -> None:
        with self.database.transaction(write=True) as connection:
            if self.problem:  # the failed attempt may have committed without our hearing of it
                ids = [row["request_id"] for into, row, _ in batch if into is DECISIONS]
                connection.execute(DECISIONS.delete().where(DECISIONS.c.request_id.in_(ids)))
            for table in (DECISIONS, TRAFFIC):
                if rows := [row for into, row, _ in batch if into is table]:
                    connection.execute(table.insert(), rows)

    @contextmanager
    def writing(self) -> Iterator[None]:
        stop = threading.Event()

        def keep_flushing() -> None:
            while not stop.wait(_FLUSH_SECONDS):
                self.flush()
            self.flush()

        self.flush()
        thread = threading.Thread(target=keep_flushing, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(_LAST_FLUSH_SECONDS)
            if lost := len(self._waiting):
                logging.getLogger("quorabust").info(
                    f"The decision log lost its last {lost:,} rows."
                )

    def find(self, request_id: str) -> dict[str, Any]:
        rows = self._read(DECISIONS.select().where(DECISIONS.c.request_id == request_id))
        if not rows:
            raise InputError(
                f"Request {request_id!r} is not in {self.database.location}. Decisions are "
                f"kept for {self.settings.retention_days:g} days."
            )
        return rows[0]

    def recent_probs(self, version_hash: str, since: datetime, rows: int) -> list[list[float]]:
        """A version's newest answers, a list for each request, until there are about `rows`."""
        ours = sa.select(DECISIONS.c.probs, DECISIONS.c.at).filter_by(
            model=self.model, version_hash=version_hash
        )
        found, count = list[list[float]](), 0
        if self.database.exists:
            with self.database.transaction(write=False) as connection:
                newest = ours.order_by(DECISIONS.c.at.desc()).limit(rows)
                with connection.execution_options(yield_per=100).execute(newest) as requests:
                    for probs, at in requests:
                        if count >= rows or at < since:
                            return found
                        found.append(probs)
                        count += len(probs)
        if not found:
            raise InputError(
                f'{self.database.location} has no decision of the live version of "{self.model}". '
                "`quorabust serve` writes them, unless serving.decision_log is off."
            )
        return found

    def kept_rows(self) -> int:
        count = sa.select(sa.func.count().label("rows")).where(TRAFFIC.c.model == self.model)
        return sum(row["rows"] for row in self._read(count))

    def recent_traffic(self) -> list[dict[str, Any]]:
        newest = TRAFFIC.select().filter_by(model=self.model).order_by(TRAFFIC.c.at.desc())
        rows = self._read(newest.limit(_NEWEST_TRAFFIC))
        if not rows:
            raise InputError(
                f'No traffic of "{self.model}" has been kept. To keep a share of it, set '
                "serving.traffic_sample and restart `quorabust serve`."
            )
        return [row["inputs"] for row in rows]

    def _read(self, query: sa.Select[Any]) -> list[dict[str, Any]]:
        if not self.database.exists:
            return []
        with self.database.transaction(write=False) as connection:
            return [dict(row) for row in connection.execute(query).mappings()]
