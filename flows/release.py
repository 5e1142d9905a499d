"""Judge a version again, make it live, and score with it."""

from prefect import flow

from quorabust.core.settings import load_settings
from quorabust.pipeline.run import alerting
from quorabust.results.outcome import Outcome
from quorabust.tasks.fan_out import score
from quorabust.tasks.lifecycle import Names, finish, publish, recorded
from quorabust.tasks.stages import (
    calibrate_control,
    evaluate_again,
    freeze,
    promote_approved,
    refit_contenders,
    report,
    weigh,
)
from quorabust.tasks.stages import promote as apply_verdicts
from quorabust.versions.batch import BatchSummary


@flow(name="quorabust-evaluate", persist_result=False)
def evaluate(version: int, name: str | None = None, by: str | None = None) -> Outcome:
    """Evaluate a version on today's holdout, beside what is live now."""
    with recorded("evaluate", by, name=name) as run:
        contenders = refit_contenders(run, version)
        weighting = weigh(run, freeze(run))
        if isinstance(weighting, Outcome):
            return finish(run, weighting)
        control = calibrate_control(run, weighting, contenders)
        return finish(run, apply_verdicts(run, evaluate_again(run, weighting, version, control)))


@flow(name="quorabust-promote", persist_result=False)
def promote(
    version: int, name: str | None = None, by: str | None = None, reason: str | None = None
) -> Outcome:
    """Make an approved version live."""
    with recorded("promote-flow", by, name=name) as run:
        return finish(run, promote_approved(run, version, by, reason))


@flow(name="quorabust-batch-score", persist_result=False)
def batch_score(
    sources: Names,
    out: str,
    name: str | None = None,
    version: int | None = None,
    threshold: float | None = None,
) -> BatchSummary:
    """Score the sources with the live version, into a CSV or Parquet file."""
    settings = load_settings(name=name)
    with alerting("batch-score", settings):
        summary = score(settings, sources, out, version, threshold)
    report(str(summary))
    publish(f"Quorabust {settings.name}: scored", str(summary))
    return summary
