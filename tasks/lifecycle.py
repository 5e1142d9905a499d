"""The start and end of a run: its record, its summary and its notification."""

import platform
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from prefect.context import FlowRunContext

import quorabust
from quorabust.core.errors import InputError, QuorabustError, Refused
from quorabust.core.settings import Settings
from quorabust.pipeline.run import Run
from quorabust.presentation import outcome_text
from quorabust.registry import schema as t
from quorabust.registry import views
from quorabust.registry.frozen import kind_of, kind_to_train
from quorabust.registry.records import add, add_once, signature
from quorabust.registry.workspace import Workspace
from quorabust.tasks.stage import Outcome, publish, report, stage
from quorabust.upkeep.collect import claim_store

_PACKAGES = (
    *("numpy", "polars", "prefect", "rapidfuzz", "scipy", "sqlalchemy"),
    *("xgboost", "xgboost-cpu", "onnxruntime", "tokenizers", "torch", "transformers"),
)
_WORTH_TELLING = ("awaiting_approval", "refused", "needs_labels")


@contextmanager
def recorded(flow: str, settings: Settings, by: str | None) -> Iterator[Run]:
    """A run that raises is recorded too, if the registry can still be reached."""
    context = FlowRunContext.get()
    prefect_run_id = str(context.flow_run.id) if context and context.flow_run else None
    run = start(flow, settings, by, prefect_run_id)
    waiting = f'Waiting for another run of "{settings.name}" to end.'
    try:
        with run.workspace.registry.turn(settings.name, on_wait=lambda: report(waiting)):
            yield run
    except Refused as refusal:
        finish(run, Outcome(state="refused", message=refusal.message, next=refusal.next_command))
        raise
    except Exception as error:
        message = error.message if isinstance(error, QuorabustError) else type(error).__name__
        with suppress(QuorabustError), run.workspace.writing() as model:
            add_once(model.db, t.RunOutcome(run_id=run.id, state="failed", message=message))
        raise


@stage
def start(flow: str, settings: Settings, by: str | None, prefect_run_id: str | None) -> Run:
    workspace = Workspace(settings)
    _refuse_a_doomed_home(settings)
    if flow != "retrain":
        workspace.require_registry()
    packages = {"python": platform.python_version(), "quorabust": quorabust.__version__}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            packages[name] = version(name)
    with workspace.writing() as model:
        head = model.head
        kind = kind_of(head) if head and flow != "retrain" else kind_to_train(settings, head)
        kind.outcomes.check_goal(settings.decision)
        run = t.Run(
            model=settings.name,
            flow=flow,
            prefect_run_id=prefect_run_id,
            settings=settings.for_lineage(),
            packages=packages,
            **signature(model.db, by),
        )
        add(model.db, run)
        claim_store(model.db, workspace.store)
        return Run(run.id, settings, kind)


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
    with run.workspace.writing(outcome.rows_to_label) as model:
        details = {**outcome.details, "held": views.held_deliveries(model)}
        outcome = outcome.model_copy(update={"details": details})
        record = t.RunOutcome(
            run_id=run.id,
            state=outcome.state,
            message=outcome.message,
            version_id=model.version(outcome.version).id if outcome.version else None,
            inputs=outcome.inputs,
            rows_to_label=outcome.rows_to_label,
        )
        add_once(model.db, record)
    title = f"Quorabust {run.settings.name}: {outcome.state.replace('_', ' ')}"
    publish(title, outcome_text(outcome.as_json()))
    if outcome.state in _WORTH_TELLING and run.settings.webhook_url:
        _notify(run.settings.webhook_url.get_secret_value(), title, run.settings.name, outcome)
    return outcome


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
