"""A PostgreSQL connection that gives up on a server which has stopped answering."""

import time
from typing import Any

import psycopg


class TimedConnection(psycopg.Connection[Any]):
    """A frozen server or pooler still acknowledges packets, so only the client can keep time."""

    timeout: float

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        """Every statement, fetch and commit waits here."""
        started = time.monotonic()
        try:
            return super().wait(gen, *arguments, **{"timeout": self.timeout, **options})
        except Exception:
            if time.monotonic() - started < self.timeout:
                raise
            self.close()
            raise psycopg.OperationalError(f"no answer in {self.timeout:g} seconds") from None
