"""ingest -> audit -> screen -> freeze -> train -> calibrate -> evaluate -> promote"""

from prefect import flow

from quorabust.core.settings import KindName, Objective, Pin, load_settings
from quorabust.tasks.admit import screen
from quorabust.tasks.audit import audit
from quorabust.tasks.calibrate import calibrate
from quorabust.tasks.evaluate import evaluate
from quorabust.tasks.field import trained_field, waves
from quorabust.tasks.freeze import freeze
from quorabust.tasks.ingest import ingest
from quorabust.tasks.lifecycle import finish, recorded
from quorabust.tasks.mix import assume_mix
from quorabust.tasks.promote import promote, retraining_inputs, unchanged
from quorabust.tasks.stage import Outcome
from quorabust.tasks.train import train_all
from quorabust.tasks.weigh import weigh


@flow(name="quorabust-retrain", persist_result=False)
def retrain(
    sources: list[str],
    name: str | None = None,
    candidates: list[str] | None = None,
    label_policy: str | None = None,
    seed: int | None = None,
    strict: bool | None = None,
    columns: dict[str, str] | None = None,
    by: str | None = None,
    objective: Objective | None = None,
    kind: KindName | None = None,
    pins: dict[str, Pin] | None = None,
    external_version: str | None = None,
) -> Outcome:
    """Train on the sources, and leave the best version awaiting approval."""
    settings = load_settings(
        name=name,
        kind=kind,
        external={"version": external_version},
        candidates=candidates,
        seed=seed,
        decision={"objective": objective},
        audit={"strict": strict},
        input={"columns": columns, "pins": pins},
    )
    with recorded("retrain", settings, by) as run:
        to_train = waves(run)
        audited = audit(run, ingest(run, sources))
        if held := screen(run, audited, label_policy):
            return finish(run, held)
        split = freeze(run, audited, label_policy)
        assume_mix(run, split)
        weighting = weigh(run, split)
        if isinstance(weighting, Outcome):
            return finish(run, weighting)
        inputs = retraining_inputs(run, weighting)
        if outcome := unchanged(run, inputs):
            return finish(run, outcome)
        field = trained_field(run, train_all(run, weighting, to_train))
        evaluated = evaluate(run, weighting, calibrate(run, weighting, field))
        return finish(run, promote(run, evaluated, inputs))
