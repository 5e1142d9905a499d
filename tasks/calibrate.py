"""Each scorer gets its own map and threshold, and tuning picks the winner."""

from dataclasses import asdict, dataclass, replace

import polars as pl

from quorabust.calibration.binding import Binding
from quorabust.calibration.bound import Calibration, Evidence, fit_calibration
from quorabust.data.tables import get_table, scored
from quorabust.decision.policy import DecisionPolicy
from quorabust.decision.served import choose_policy
from quorabust.digests import Digest
from quorabust.kinds.artifacts import load_scorer
from quorabust.metrics.probability import log_loss
from quorabust.metrics.ranking import roc_auc
from quorabust.promotion.quality import is_calibrated
from quorabust.registry import schema as t
from quorabust.registry.frozen import load_role
from quorabust.registry.records import add, add_once
from quorabust.serving.manifest import VersionManifest
from quorabust.serving.predictor import Predictor
from quorabust.settings import DecisionSettings
from quorabust.tasks.stage import Run, report, stage
from quorabust.tasks.train import Field


@dataclass(frozen=True)
class Contest:
    """Ids of contenders. `live_still_holds` means that the winner would add nothing."""

    winner: int
    control: int | None
    refit_of: int | None
    live_still_holds: bool


@dataclass(frozen=True)
class _Brief:
    """What every contender is fitted to."""

    weighting: t.Weighting
    calibration: pl.DataFrame
    tuning: pl.DataFrame
    goal: DecisionSettings


@stage
def calibrate(run: Run, weighting_id: int, field: Field) -> Contest:
    store = run.workspace.store
    with run.workspace.reading() as model:
        weighting = model.db.get_one(t.Weighting, weighting_id)
        goal = run.settings.decision
        if field.refit_of and not goal.model_fields_set:
            # A refit keeps its version's goal, unless the settings name one.
            earlier = model.version(field.refit_of).decision_digest
            goal = store.get_record(earlier, DecisionPolicy).goal
        rows, tuning = (load_role(store, weighting, name) for name in ("calibration", "tuning"))
        brief = _Brief(weighting, rows, tuning, goal)
        live = model.live if field.incumbent_competes else None
        live_is_current = live is not None and not model.stale(live)
        # The incumbent comes first, so that it wins a tie.
        competing = [*([live.training_key] if live else []), *field.competing]
        keys = dict.fromkeys([*competing, *([field.control] if field.control else [])])
        trainings = [model.db.get_one(t.Training, key) for key in keys]
        stopped_on = {each.key: each.split.role("tuning").artifact for each in trainings}
    contenders = {each.key: _fit(run, brief, each, stopped_on[each.key]) for each in trainings}
    winner = min((contenders[key] for key in competing), key=lambda c: c.tuning_log_loss)
    control = contenders[field.control].id if field.control else None
    if live and winner.training_key == live.training_key:
        holds = live_is_current and _still_holds(run, brief, live.digest)
        return Contest(winner.id, control, live.number, holds)
    return Contest(winner.id, control, field.refit_of, live_still_holds=False)


@stage
def calibrate_control(run: Run, weighting_id: int, field: Field) -> int | None:
    """Only the control, to stand beside a version that is evaluated as it is."""
    if field.control is None:
        return None
    return calibrate.fn(run, weighting_id, replace(field, competing=(field.control,))).winner


def _fit(run: Run, brief: _Brief, training: t.Training, stopped_on: Digest) -> t.Contender:
    store, split, rows = run.workspace.store, brief.weighting.split, brief.calibration
    scorer = load_scorer(store, training.scorer_digest)
    # The binding comes from the records that these rows were loaded through, never from
    # what is current: if that moves meanwhile, the result is stale, and says so.
    origin = Binding(training.scorer_digest, brief.weighting.query_mix, split.label_policy)
    sample, segments = scored(rows, scorer.score(rows)), rows["segment"].to_list()
    evidence = Evidence(sample, segments, split.role("calibration").hash, origin)
    calibration = fit_calibration(evidence, run.settings.calibration.method)
    probabilities = calibration(scorer.score(brief.tuning), brief.tuning["segment"].to_list())
    tuning = scored(brief.tuning, probabilities)
    decision = choose_policy(brief.goal, tuning, split.role("tuning").hash, evidence, calibration)
    manifest = VersionManifest(
        kind=run.kind.name,
        scorer=training.scorer_digest,
        calibration=store.put_record(calibration),
        decision=store.put_record(decision),
    )
    reused = brief.tuning.join(get_table(store, stopped_on, ["row"]), on="row", how="semi")
    contender = t.Contender(
        run_id=run.id,
        training_key=training.key,
        weighting_id=brief.weighting.id,
        calibration_digest=manifest.calibration,
        decision_digest=manifest.decision,
        manifest=store.put_record(manifest),
        tuning_log_loss=log_loss(tuning),
        tuning_roc_auc=roc_auc(tuning),
        tuning_also_stopped_training=decision.role == "tuning" and not reused.is_empty(),
    )
    _record(run, contender, calibration, decision)
    name = training.scorer.candidate + ("" if training.run_id == run.id else " (trained earlier)")
    report(
        f"calibrate: {name}: map {calibration.map.method}, threshold {decision.threshold:.3f}, "
        f"tuning log loss {contender.tuning_log_loss:.4f}"
    )
    if calibration.runs_against_labels:
        report(f"calibrate: {name}: its scores run against the labels; their order was kept")
    return contender


def _record(
    run: Run, contender: t.Contender, calibration: Calibration, decision: DecisionPolicy
) -> None:
    parts = (contender.calibration_digest, contender.decision_digest, contender.manifest)
    with run.workspace.writing(*parts) as model:
        map_row = t.Calibration(
            digest=contender.calibration_digest,
            method=calibration.map.method,
            segments=len(calibration.segments),
            **asdict(calibration.binding),
            **calibration.model_dump(include={"role_hash", "rows", "effective_rows"}),
        )
        decision_row = t.Decision(
            digest=contender.decision_digest,
            objective=decision.goal.rule,
            ideal_threshold=decision.goal.ideal_threshold,
            **decision.model_dump(include={"role", "role_hash"}),
            **decision.cuts.model_dump(include={"threshold", "review_from", "promise", "caveat"}),
        )
        add_once(model.db, map_row)
        add_once(model.db, decision_row)
        add(model.db, contender)


def _still_holds(run: Run, brief: _Brief, live: Digest) -> bool:
    """Judged on today's calibration rows: the holdout chooses nothing."""
    predictor = Predictor.load(run.workspace.store, live)
    calibration, settings = predictor.calibration, run.settings
    if (calibration.requested_method, predictor.decision.goal) != (
        settings.calibration.method,
        settings.decision,
    ):
        return False
    sample = scored(brief.calibration, predictor.score(brief.calibration)[1])
    return is_calibrated(sample, calibration.effective_rows, settings.gates).passed
