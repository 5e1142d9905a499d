"""A run: what every stage is handed, and the record of its start and its end."""

import logging
import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from typing import cast

from quorabust.core import __version__
from quorabust.core.digests import Digest
from quorabust.core.errors import IntegrityError, QuorabustError, Refused, TurnLost
from quorabust.core.settings import Settings
from quorabust.data.roots import Roots
from quorabust.data.sources import Source
from quorabust.kinds.kind import Kind
from quorabust.promotion.rules import adopt_rule
from quorabust.registry import schema as t
from quorabust.registry import views
from quorabust.registry.alerts import AlertState, alert_if_stale, raise_alert
from quorabust.registry.frozen import kind_of, kind_to_train
from quorabust.registry.health import SCHEDULED_FLOWS, record_crash
from quorabust.registry.leases import Lease
from quorabust.registry.life_cycle import ModelState
from quorabust.registry.records import add, add_once, signature
from quorabust.registry.workspace import Workspace
from quorabust.results.outcome import Outcome
from quorabust.results.status import Delivery
from quorabust.upkeep.collect import claim_store
from quorabust.upkeep.webhook import send_alerts, send_unrecorded
from quorabust.versions.manifest import version_artifacts

_PACKAGES = (
    *("numpy", "polars", "prefect", "rapidfuzz", "scikit-learn", "scipy", "sqlalchemy"),
    *("xgboost", "xgboost-cpu", "onnxruntime", "tokenizers", "torch", "transformers"),
)
_WORTH_TELLING = ("awaiting_approval", "refused", "needs_labels")


class Run:
    """A run's row in the registry, and its settings. Stages get this and references, never rows.

    It is no dataclass, so that Prefect doesn't look into it.
    """

    def __init__(self, id: int, flow: str, workspace: Workspace, kind: Kind) -> None:
        self.id, self.flow, self.kind = id, flow, kind
        self.workspace, self.settings = workspace, workspace.settings
        self.roots: Roots | None = None
        self.outcome: Outcome | None = None
        self.frames: Mapping[str, Source] = {}
        self.report: Callable[[str], object] = logging.getLogger("quorabust").info
        self._intact: set[Digest] = set()

    def is_damaged(self, version: t.Version) -> bool:
        """Such a version can be no rival, but must not keep its successor from being trained."""
        if version.digest not in self._intact:
            with suppress(IntegrityError):
                version_artifacts(self.workspace.store, version.digest)
                self._intact.add(version.digest)
        return version.digest not in self._intact


def start(
    flow: str,
    settings: Settings,
    by: str | None,
    prefect_run_id: str | None = None,
    lease: Lease | None = None,
) -> Run:
    """Call in the model's turn: the run before it may declare another external version."""
    workspace = Workspace(settings, lease)
    packages = {"python": platform.python_version(), "quorabust": __version__}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            packages[name] = version(name)
    with workspace.writing() as model:
        head = model.head
        kind = kind_of(head) if head and flow != "retrain" else kind_to_train(settings, head)
        kind.outcomes.check_goal(settings.decision)
        record_crash(model)
        rule = adopt_rule(model, settings.approvals, by)
        settings = settings.model_copy(update={"approvals": rule})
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
        return Run(run.id, flow, Workspace(settings, lease), kind)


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
        if outcome.state in _WORTH_TELLING:
            state = cast(AlertState, outcome.state)
            raise_alert(model, state, run.id, version=outcome.version, step=outcome.next)
        alert_if_stale(model)
    run.outcome = outcome.model_copy(update={"held": held})
    return run.outcome


def record_failure(run: Run, error: BaseException, began: datetime) -> None:
    """If the registry can still be reached."""
    message = error.message if isinstance(error, QuorabustError) else type(error).__name__
    if not isinstance(error, Exception):
        message = "It was interrupted."
    with suppress(QuorabustError), run.workspace.writing() as model:
        add_once(model.db, t.RunOutcome(run_id=run.id, state="failed", message=message))
        _alert_of_failure(model, run.flow, began)
        alert_if_stale(model)


@contextmanager
def alerting(flow: str, settings: Settings) -> Iterator[datetime]:
    """Around a whole flow, which may fail before it has a run. Yields when it began."""
    began = datetime.now(UTC)
    try:
        yield began
    except (Refused, TurnLost):  # the first is an outcome, and the second was told of as a crash
        raise
    except Exception:
        try:
            (workspace := Workspace(settings)).require_registry()
            with workspace.writing() as model:
                _alert_of_failure(model, flow, began)
        except (QuorabustError, OSError):
            send_unrecorded(settings, "failed", f"{flow} failed, and can't write to its registry")
        raise
    finally:
        send_alerts(settings, began)


def _alert_of_failure(model: ModelState, flow: str, began: datetime) -> None:
    step = model.step("status") if flow in SCHEDULED_FLOWS else None
    raise_alert(model, "failed", began.isoformat(), f"{flow} failed", step=step, flow=flow)
