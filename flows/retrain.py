"""ingest -> audit -> screen -> freeze -> train -> calibrate -> evaluate -> promote"""

from prefect import flow

from quorabust.core.settings import KindName, Objective, Pin
from quorabust.pipeline.contenders import trained_contenders, waves
from quorabust.results.outcome import Outcome
from quorabust.tasks.fan_out import train_all
from quorabust.tasks.lifecycle import Names, finish, recorded
from quorabust.tasks.stages import (
    assume_mix,
    audit,
    calibrate,
    evaluate,
    freeze,
    ingest,
    promote,
    retraining_inputs,
    screen,
    unchanged,
    weigh,
)


@flow(name="quorabust-retrain", persist_result=False)
def retrain(
    sources: Names,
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
    with recorded(
        "retrain",
        by,
        name=name,
        kind=kind,
        external={"version": external_version},
        candidates=candidates,
        seed=seed,
        decision={"objective": objective},
        audit={"strict": strict},
        input={"columns": columns, "pins": pins},
    ) as run:
        to_train = waves(run)
        audited = audit(run, ingest(run, sources))
        if held := screen(run, audited, label_policy):
            return finish(run, held)
        split = freeze(run, audited, label_policy)
        assume_mix(run, split)
        weighting = weigh(run, split)
        if isinstance(weighting, Outcome):
            return finish(run, weighting)
        inputs = retraining_inputs(run, weighting, to_train)
        if outcome := unchanged(run, inputs):
            return finish(run, outcome)
        contenders = trained_contenders(run, train_all(run, weighting, to_train))
        evaluated = evaluate(run, weighting, calibrate(run, weighting, contenders))
        return finish(run, promote(run, evaluated, inputs))
