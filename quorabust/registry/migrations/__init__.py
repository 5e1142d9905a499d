"""Alembic migrations. A released revision is never edited; a change is a new one."""

import threading
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection

# Alembic keeps its connection in module globals, so two threads would mix up their databases.
_ALEMBIC = threading.Lock()


def configure(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def upgrade(connection: Connection) -> None:
    with _ALEMBIC:
        command.upgrade(configure(connection), "head")
