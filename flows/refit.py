"""A new map and threshold for an old scorer: by hand, or because the traffic moved."""

from prefect import flow

from quorabust.core.settings import Objective, load_settings
from quorabust.pipeline.run import Run
from quorabust.tasks.admit import admit
from quorabust.tasks.audit import audit
from quorabust.tasks.calibrate import calibrate
from quorabust.tasks.evaluate import evaluate
from quorabust.tasks.field import Field, refit_field
from quorabust.tasks.freeze import freeze
from quorabust.tasks.ingest import ingest
from quorabust.tasks.lifecycle import finish, recorded
from quorabust.tasks.monitor import monitor
from quorabust.tasks.promote import promote
from quorabust.tasks.stage import Outcome
from quorabust.tasks.weigh import weigh


@flow(name="quorabust-recalibrate", persist_result=False)
def recalibrate(
    name: str | None = None,
    version: int | None = None,
    labels: list[str] | None = None,
    label_policy: str | None = None,
    columns: dict[str, str] | None = None,
    by: str | None = None,
    objective: Objective | None = None,
) -> Outcome:
    """Refit a version for today's query mix and label policy, with any new labels."""
    settings = load_settings(
        name=name, input={"columns": columns}, decision={"objective": objective}
    )
    with recorded("recalibrate", settings, by) as run:
        if not labels:
            return finish(run, _refit(run, refit_field(run, version)))
        # Taken first, so that they are there for `run` if this version can't be refitted.
        admitted = admit(run, audit(run, ingest(run, labels, is_sheet=True)), label_policy)
        return finish(run, _refit(run, refit_field(run, version)).after(admitted.news))


@flow(name="quorabust-check", persist_result=False)
def check(
    traffic: list[str],
    name: str | None = None,
    columns: dict[str, str] | None = None,
    by: str | None = None,
    label_policy: str | None = None,
) -> Outcome:
    """Hold the version in service against traffic and any labels on it, and refit if need be."""
    with recorded("check", load_settings(name=name, input={"columns": columns}), by) as run:
        found = monitor(run, traffic, label_policy)
        if found.outcome:
            return finish(run, found.outcome)
        refit = _refit(run, refit_field(run, found.version))
        return finish(run, found.after_refit(refit))


def _refit(run: Run, field: Field) -> Outcome:
    weighting = weigh(run, freeze(run))
    if isinstance(weighting, Outcome):
        return weighting
    return promote(run, evaluate(run, weighting, calibrate(run, weighting, field)))
