"""Adding rows."""

import getpass
import os
from typing import TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session

from quorabust.core.errors import InputError
from quorabust.registry.schema import Record

Row = TypeVar("Row", bound=Record)


def add(db: Session, row: Row) -> Row:
    db.add(row)
    db.flush()
    return row


def add_once(db: Session, row: Row) -> Row:
    """For rows keyed by their content: an earlier one with the same key says the same."""
    key = sa.inspect(type(row)).primary_key_from_instance(row)
    return db.get(type(row), key) or add(db, row)


def on_server(db: Session) -> bool:
    return db.get_bind().dialect.name == "postgresql"


def signature(db: Session, by: str | None = None) -> dict[str, str | None]:
    """The fields of a `Signed` row."""
    if by is not None and not (by.strip() and by.isprintable()):
        raise InputError("--by needs a name.")
    try:
        os_user = getpass.getuser()
    except (KeyError, OSError):  # a container may run under an id that has no name
        os_user = f"uid {os.getuid()}"
    login = db.scalar(sa.text("SELECT session_user")) if on_server(db) else None
    return {"by": by.strip() if by else os_user, "os_user": os_user, "db_login": login}
