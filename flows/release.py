"""Judge a version again, make it live, and score with it."""

from prefect import flow

from quorabust.core.settings import load_settings
from quorabust.tasks.calibrate import calibrate_control
from quorabust.tasks.evaluate import evaluate_again
from quorabust.tasks.field import refit_field
from quorabust.tasks.freeze import freeze
from quorabust.tasks.lifecycle import finish, recorded
from quorabust.tasks.promote import promote as apply_verdicts
from quorabust.tasks.promote import promote_approved
from quorabust.tasks.score import score
from quorabust.tasks.stage import Outcome
from quorabust.tasks.weigh import weigh
from quorabust.versions.batch import BatchSummary


@flow(name="quorabust-evaluate", persist_result=False)
def evaluate(version: int, name: str | None = None, by: str | None = None) -> Outcome:
    """Evaluate a version on today's holdout, beside what is live now."""
    with recorded("evaluate", load_settings(name=name), by) as run:
        field = refit_field(run, version)
        weighting = weigh(run, freeze(run))
        if isinstance(weighting, Outcome):
            return finish(run, weighting)
        control = calibrate_control(run, weighting, field)
        return finish(run, apply_verdicts(run, evaluate_again(run, weighting, version, control)))


@flow(name="quorabust-promote", persist_result=False)
def promote(
    version: int, name: str | None = None, by: str | None = None, reason: str | None = None
) -> Outcome:
    """Make an approved version live."""
    with recorded("promote-flow", load_settings(name=name), by) as run:
        return finish(run, promote_approved(run, version, by, reason))


@flow(name="quorabust-batch-score", persist_result=False)
def batch_score(
    sources: list[str],
    out: str,
    name: str | None = None,
    version: int | None = None,
    threshold: float | None = None,
) -> BatchSummary:
    """Score the sources with the live version, into a CSV or Parquet file."""
    return score(load_settings(name=name), sources, out, version, threshold)
