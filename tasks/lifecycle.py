"""The start and end of a flow: its settings, its turn, its summary and its notification."""

import tempfile
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any

from prefect.artifacts import create_markdown_artifact
from prefect.context import FlowRunContext
from pydantic import BeforeValidator

from quorabust.core.errors import InputError, Refused
from quorabust.core.settings import Settings, load_settings
from quorabust.data.frames import FRAME, is_frame
from quorabust.data.sources import Source
from quorabust.pipeline import run as runs
from quorabust.pipeline.run import Run
from quorabust.registry.workspace import Workspace
from quorabust.results.outcome import Outcome
from quorabust.tasks.stages import report, stage

# Prefect stores a flow's parameters. So the passwords and rows of a `Model` travel beside them.
CALLER: ContextVar[tuple[Settings, Mapping[str, Source]] | None] = ContextVar(
    "caller", default=None
)
# A frame would pass for a list of its column names.
Names = Annotated[list[str], BeforeValidator(lambda names: [FRAME] if is_frame(names) else names)]
_WORTH_TELLING = ("awaiting_approval", "refused", "needs_labels")
_start = stage(runs.start)


@contextmanager
def recorded(flow: str, by: str | None, **flags: Any) -> Iterator[Run]:
    """A run that raises is recorded too."""
    settings, frames = CALLER.get() or (load_settings(**flags), {})
    context = FlowRunContext.get()
    prefect_run_id = str(context.flow_run.id) if context and context.flow_run else None
    connect(flow, settings)
    waiting = f'Waiting for another run of "{settings.name}" to end.'
    with Workspace(settings).registry.turn(settings.name, on_wait=lambda: report(waiting)):
        run = _start(flow, settings, by, prefect_run_id)
        run.frames, run.report = frames, report
        try:
            yield run
        except Refused as refusal:
            finish(run, Outcome(state="refused", message=refusal.message, next=refusal.next))
            raise
        except Exception as error:
            runs.record_failure(run, error)
            raise


@stage
def connect(flow: str, settings: Settings) -> None:
    workspace = Workspace(settings)
    _refuse_a_doomed_home(settings)
    if flow == "retrain":
        workspace.registry.migrate()
    with workspace.reading():
        pass  # here, where an outage is waited out


def _refuse_a_doomed_home(settings: Settings) -> None:
    """A Prefect worker with no working_dir runs each flow in a folder that it then deletes."""
    here = Path.cwd()
    scratch = here.parent == Path(tempfile.gettempdir()).resolve() and here.name.endswith("prefect")
    if (
        scratch
        and settings.home.is_relative_to(here)
        and not (settings.registry_url and settings.store_url)
    ):
        raise InputError(
            f"The workspace would be in {here}, which the worker deletes after this run. Set the "
            "deployment's working_dir, or an absolute QUORABUST_HOME."
        )


@stage
def finish(run: Run, outcome: Outcome) -> Outcome:
    outcome = runs.finish(run, outcome)
    title = f"Quorabust {run.settings.name}: {outcome.state.replace('_', ' ')}"
    publish(title, outcome.text(outcome.next.command if outcome.next else None))
    if outcome.state in _WORTH_TELLING and run.settings.webhook_url:
        _notify(run.settings.webhook_url.get_secret_value(), title, run.settings.name, outcome)
    return outcome


def publish(title: str, summary: str) -> None:
    """Indented as code, so that no question or file name in it is rendered as Markdown."""
    create_markdown_artifact(textwrap.indent(summary, "    "), description=title)


def _notify(url: str, title: str, model: str, outcome: Outcome) -> None:
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    # The message may quote questions or files, so only our own words leave the system.
    text = title + (f" (version {outcome.version})" if outcome.version else "")
    text += f". Run: {outcome.next}" if outcome.next else "."
    payload = {"text": text, "model": model, "state": outcome.state, "version": outcome.version}
    try:
        block = CustomWebhookNotificationBlock(
            name="quorabust", url=url, json_data=payload, headers=None, cookies=None
        )
        block.notify(text, title)
    except Exception as error:  # its text would show the URL, which is a secret
        report(f"The webhook was not delivered ({type(error).__name__}).")
