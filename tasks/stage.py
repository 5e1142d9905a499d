"""What every stage shares: how it is declared, how it reports, and what it is handed."""

import logging
import textwrap
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, ParamSpec, TypeVar

from prefect import Task, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.exceptions import MissingContextError
from pydantic import BaseModel

from quorabust.core.digests import Digest
from quorabust.core.errors import Unavailable

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
RunState = Literal["awaiting_approval", "live", "no_change", "refused", "needs_labels"]
RETRY_SECONDS = [1.0, 4.0, 10.0]


class Outcome(BaseModel, frozen=True):
    """How a run ended. `details` has the version's metrics and verdicts, or a check's findings."""

    state: RunState
    message: str
    version: int | None = None
    next: str | None = None
    details: dict[str, Any] = {}
    inputs: Digest | None = None
    rows_to_label: Digest | None = None

    @property
    def exit_status(self) -> int:
        return 3 if self.state in ("refused", "needs_labels") else 0

    def after(self, news: str) -> "Outcome":
        return self.model_copy(update={"message": f"{news}\n{self.message}".strip()})

    def as_json(self) -> dict[str, Any]:
        own = self.model_dump(include={"state", "message", "version", "next"})
        return {"candidate": None, "holdout": None, **self.details, **own}


def _is_transient(task: object, task_run: object, state: State[Any]) -> bool:
    return isinstance(state.data, Unavailable)


def stage(function: Callable[Parameters, Result]) -> Task[Parameters, Result]:
    """Prefect neither caches nor keeps results: finished work is found in our own registry."""
    return task(
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=_is_transient,
    )(function)


def report(message: str) -> None:
    """Progress, for the terminal and for the run's log in Prefect."""
    logging.getLogger("quorabust").info(message)
    with suppress(MissingContextError):
        get_run_logger().info(message)


def publish(title: str, summary: str) -> None:
    """Indented as code, so that no question or file name in it is rendered as Markdown."""
    create_markdown_artifact(textwrap.indent(summary, "    "), description=title)
