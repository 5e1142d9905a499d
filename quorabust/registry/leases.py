"""Taking turns. A lease is a row, so no restart or pooler can drop it unnoticed, or keep it."""

import os
import platform
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.orm import Session

from quorabust.core.digests import fingerprint
from quorabust.core.errors import QuorabustError, TurnLost
from quorabust.registry import schema as t
from quorabust.registry.database import Registry
from quorabust.registry.records import on_server

_POLL_SECONDS = 0.2
_RENEWALS_PER_LEASE = 6


def runs_of(model: str) -> str:
    """The name of the lease that a model's runs take turns by."""
    return f"runs of {model}"


class Lease:
    """It lapses `seconds` after its holder was last heard from."""

    def __init__(self, registry: Registry, name: str, seconds: float) -> None:
        self.registry, self.name, self.seconds = registry, name, seconds
        self.token = uuid.uuid4().hex

    def acquire(self, on_wait: Callable[[], object] = lambda: None) -> None:
        if not self._take():
            on_wait()
            while self._is_taken() or not self._take():
                time.sleep(_POLL_SECONDS)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Renew it throughout the block, and then give it up."""
        done = threading.Event()

        def renew() -> None:
            while not done.wait(self.seconds / _RENEWALS_PER_LEASE):
                with suppress(QuorabustError), self.registry.writing() as db:
                    db.execute(
                        sa.update(t.Lease).where(self._ours).values(expires_at=self._end(db))
                    )

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            done.set()
            with suppress(QuorabustError), self.registry.writing() as db:  # or else it lapses
                db.execute(sa.delete(t.Lease).where(self._ours))

    def require(self, db: Session) -> None:
        """Call in a write transaction: a lease changes hands only in one."""
        if not db.scalar(sa.select(sa.exists().where(self._ours))):
            raise TurnLost(
                f"This run was silent for over {self.seconds:g} seconds, and was taken for dead. "
                "It has recorded nothing since; start it again."
            )

    @property
    def _ours(self) -> sa.ColumnElement[bool]:
        return (t.Lease.name == self.name) & (t.Lease.token == self.token)

    def _end(self, db: Session) -> datetime:
        return _clock(db) + timedelta(seconds=self.seconds)

    def _is_taken(self) -> bool:
        with self.registry.reading() as db:
            return holder(db, self.name) not in (None, self.token)

    def _take(self) -> bool:
        with self.registry.writing() as db:
            if holder(db, self.name) not in (None, self.token):
                return False
            process = {"machine": _machine(), "pid": os.getpid()}
            db.merge(t.Lease(name=self.name, token=self.token, expires_at=self._end(db), **process))
            return True


def holder(db: Session, name: str) -> str | None:
    """The token of a live holder. One that died on this machine needn't be waited for."""
    lease = db.get(t.Lease, name)
    if lease is None or lease.expires_at <= _clock(db):
        return None
    return None if lease.machine == _machine() and _has_ended(lease.pid) else lease.token


def revoke_if_lapsed(db: Session, name: str) -> bool:
    """Whether it is free now. A holder that was only asleep then finds that it can't write."""
    if is_free := holder(db, name) is None:
        db.execute(sa.delete(t.Lease).filter_by(name=name))
    return is_free


def _clock(db: Session) -> datetime:
    """The server's, since two machines may disagree."""
    if on_server(db):
        now: datetime = db.execute(sa.select(sa.func.clock_timestamp())).scalar_one()
        return now
    return datetime.now(UTC)


@cache
def _machine() -> str:
    """The same for two processes only if they see the same process ids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return fingerprint(platform.node(), boot, Path("/proc/self/ns/pid").stat().st_ino)
    except OSError:
        return fingerprint(platform.node())


def _has_ended(pid: int) -> bool:
    if os.name != "posix":  # there, signal 0 is no mere question
        return False
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError as error:
        return isinstance(error, ProcessLookupError)
