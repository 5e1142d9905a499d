"""A new map and threshold for an old scorer: by hand, or because the traffic moved."""

from prefect import flow

from quorabust.core.settings import Objective
from quorabust.pipeline.contenders import Contenders
from quorabust.pipeline.run import Run
from quorabust.results.outcome import Outcome
from quorabust.tasks.lifecycle import Names, finish, recorded
from quorabust.tasks.stages import (
    admit,
    audit,
    calibrate,
    evaluate,
    freeze,
    ingest,
    monitor,
    promote,
    refit_contenders,
    weigh,
)


@flow(name="quorabust-recalibrate", persist_result=False)
def recalibrate(
    name: str | None = None,
    version: int | None = None,
    labels: Names | None = None,
    label_policy: str | None = None,
    columns: dict[str, str] | None = None,
    by: str | None = None,
    objective: Objective | None = None,
) -> Outcome:
    """Refit a version for today's query mix and label policy, with any new labels."""
    with recorded(
        "recalibrate", by, name=name, input={"columns": columns}, decision={"objective": objective}
    ) as run:
        if not labels:
            return finish(run, _refit(run, refit_contenders(run, version)))
        # Taken first, so that they are there for `run` if this version can't be refitted.
        admitted = admit(run, audit(run, ingest(run, labels, is_sheet=True)), label_policy)
        return finish(run, _refit(run, refit_contenders(run, version)).after(admitted.news))


@flow(name="quorabust-check", persist_result=False)
def check(
    traffic: Names,
    name: str | None = None,
    columns: dict[str, str] | None = None,
    by: str | None = None,
    label_policy: str | None = None,
) -> Outcome:
    """Hold the version in service against traffic and any labels on it, and refit if need be."""
    with recorded("check", by, name=name, input={"columns": columns}) as run:
        found = monitor(run, traffic, label_policy)
        if not found.needs_refit:
            return finish(run, found.outcome)
        refit = _refit(run, refit_contenders(run, found.outcome.version))
        return finish(run, found.after_refit(refit))


def _refit(run: Run, contenders: Contenders) -> Outcome:
    weighting = weigh(run, freeze(run))
    if isinstance(weighting, Outcome):
        return weighting
    return promote(run, evaluate(run, weighting, calibrate(run, weighting, contenders)))
