"""A run: what every stage is handed, and the record of its start and its end."""

import logging
import platform
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from quorabust.core import __version__
from quorabust.core.errors import QuorabustError
from quorabust.core.settings import Settings
from quorabust.data.sources import Source
from quorabust.kinds.kind import Kind
from quorabust.registry import schema as t
from quorabust.registry import views
from quorabust.registry.frozen import kind_of, kind_to_train
from quorabust.registry.records import add, add_once, signature
from quorabust.registry.workspace import Workspace
from quorabust.results.outcome import Outcome
from quorabust.results.status import Delivery
from quorabust.upkeep.collect import claim_store

_PACKAGES = (
    *("numpy", "polars", "prefect", "rapidfuzz", "scikit-learn", "scipy", "sqlalchemy"),
    *("xgboost", "xgboost-cpu", "onnxruntime", "tokenizers", "torch", "transformers"),
)


class Run:
    """A run's row in the registry, and its settings. Stages get this and references, never rows.

    It is no dataclass, so that Prefect doesn't look into it.
    """

    def __init__(self, id: int, settings: Settings, kind: Kind) -> None:
        self.id, self.settings, self.kind = id, settings, kind
        self.workspace = Workspace(settings)
        self.frames: Mapping[str, Source] = {}
        self.report: Callable[[str], object] = logging.getLogger("quorabust").info


def start(flow: str, settings: Settings, by: str | None, prefect_run_id: str | None = None) -> Run:
    """Call in the model's turn: the run before it may declare another external version."""
    workspace = Workspace(settings)
    packages = {"python": platform.python_version(), "quorabust": __version__}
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


def finish(run: Run, outcome: Outcome) -> Outcome:
    with run.workspace.writing(outcome.sheet) as model:
        record = t.RunOutcome(
            run_id=run.id,
            state=outcome.state,
            message=outcome.message,
            version_id=model.version(outcome.version).id if outcome.version else None,
            inputs=outcome.inputs,
            rows_to_label=outcome.sheet,
        )
        add_once(model.db, record)
        held = [Delivery(**each) for each in views.held_deliveries(model)]
    return outcome.model_copy(update={"held": held})


def record_failure(run: Run, error: Exception) -> None:
    """If the registry can still be reached."""
    message = error.message if isinstance(error, QuorabustError) else type(error).__name__
    with suppress(QuorabustError), run.workspace.writing() as model:
        add_once(model.db, t.RunOutcome(run_id=run.id, state="failed", message=message))
