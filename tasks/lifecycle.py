"""The start and end of a flow: its settings, its turn, its summary and its alerts."""

import tempfile
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import httpx
from prefect.artifacts import create_markdown_artifact
from prefect.context import FlowRunContext
from prefect.settings import temporary_settings
from pydantic import BeforeValidator

from quorabust.core.errors import InputError, Refused, Unavailable
from quorabust.core.results import harmless
from quorabust.core.settings import Settings, load_settings
from quorabust.data.frames import FRAME, is_frame
from quorabust.data.roots import Roots
from quorabust.data.sources import Source
from quorabust.pipeline import run as runs
from quorabust.pipeline.run import Run
from quorabust.registry.leases import Lease, runs_of
from quorabust.registry.wording import rule_text
from quorabust.registry.workspace import Workspace
from quorabust.results.outcome import Outcome
from quorabust.tasks.deployments import IMPATIENT, compare_notes, is_deployed
from quorabust.tasks.stages import report, stage


@dataclass
class Caller:
    """Prefect stores a flow's parameters. So a `Model`'s passwords and rows travel beside them.

    The flow leaves its `run` here, whose outcome stands even if Prefect then fails.
    """

    settings: Settings
    frames: Mapping[str, Source]
    on_end: Callable[[], None] = lambda: None
    has_begun: bool = False
    run: Run | None = None


_CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)
# A frame would pass for a list of its column names.
Names = Annotated[list[str], BeforeValidator(lambda names: [FRAME] if is_frame(names) else names)]
_start = stage(runs.start)


@contextmanager
def called_by(caller: Caller) -> Iterator[None]:
    token = _CALLER.set(caller)
    try:
        yield
    finally:
        _CALLER.reset(token)


@contextmanager
def recorded(flow: str, by: str | None, **flags: Any) -> Iterator[Run]:
    """A run that raises is recorded too."""
    caller = _CALLER.get() or Caller(load_settings(**flags), {})
    caller.has_begun = True
    settings, context = caller.settings, FlowRunContext.get()
    prefect_run_id = str(context.flow_run.id) if context and context.flow_run else None
    with runs.alerting(flow, settings) as began, (lease := take_turn(flow, settings)).kept():
        run = caller.run = _start(flow, settings, by, prefect_run_id, lease)
        run.frames, run.report = caller.frames, report
        try:
            _report_a_stricter_rule(run, settings)
            if is_deployed():
                run.roots = Roots.of(settings, "source")
                with suppress(Unavailable):
                    compare_notes([run.workspace], unnamed=load_settings().name)
            yield run
        except Refused as refusal:
            finish(run, Outcome(state="refused", message=refusal.message, next=refusal.next))
            raise
        except BaseException as error:
            runs.record_failure(run, error, began)
            raise
        finally:
            caller.on_end()


def _report_a_stricter_rule(run: Run, asked: Settings) -> None:
    if (rule := run.settings.approvals).required > asked.approvals.required:
        report(
            f"The registry's rule is {rule_text(rule)}. No setting lowers that, but an approver "
            "can: `quorabust approval-rule set`."
        )


@stage
def take_turn(flow: str, settings: Settings) -> Lease:
    workspace = Workspace(settings)
    _refuse_a_doomed_home(settings)
    if flow == "retrain":
        workspace.registry.migrate()
    workspace.require_registry()
    lease = Lease(workspace.registry, runs_of(settings.name), settings.monitoring.lease_seconds)
    lease.acquire(lambda: report(f'Waiting for another run of "{settings.name}" to end.'))
    return lease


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
    return outcome


def publish(title: str, summary: str) -> None:
    """Indented as code, so that no question or file name in it is rendered as Markdown."""
    # The work is done, with or without Prefect.
    with suppress(httpx.HTTPError, RuntimeError), temporary_settings(IMPATIENT):
        create_markdown_artifact(textwrap.indent(harmless(summary), "    "), description=title)
